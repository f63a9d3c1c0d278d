"""The requests that the adapters share, against small servers of the test's own."""

import gzip
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest

from okstra_workers.forges import http
from okstra_workers.forges.http import Api
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from tests.support.github_api import Answer
from tests.support.github_standin import serve

TOKEN = "dummy-0123456789abcdef"
DATE = {"date": "Thu, 01 Jan 2015 00:00:00 GMT"}


@pytest.fixture
def host():
    """Starts a server that gives these answers in turn, and the last again. It keeps what it was asked."""
    with ExitStack() as stack:

        def start(*answers, tls=None):
            def answer(method, target, headers, content):
                server.asked.append((method, target, headers.get("authorization"), content))
                return answers[min(len(server.asked), len(answers)) - 1]

            server = stack.enter_context(serve(answer, tls))
            stack.callback(server.shutdown)
            server.asked, server.url = [], f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
            server.api = stack.enter_context(closing(Api(f"{server.url}/api", TOKEN, "acme/app")))
            return server

        yield start


def redirect(status, location):
    return Answer(status, b"", {"location": location})


@pytest.mark.parametrize(
    ("status", "headers", "message", "seconds"),
    [
        (429, {}, "", 60),
        (429, {"retry-after": "Thu, 01 Jan 2015 00:02:00 GMT"}, "", 120),
        (429, {"retry-after": "soon"}, "", 60),
        (429, {"retry-after": "99999999"}, "", 3660),
        (403, {"retry-after": "0"}, "", 1),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1420070500"}, "", 101),
        (403, {"x-ratelimit-remaining": "7", "x-ratelimit-reset": "1420070500"}, "secondary rate limit", 60),
        (422, {}, "was submitted too quickly", 60),
        (503, {"retry-after": "5"}, "", 5),
        (502, {}, "", None),
    ],
)
def test_a_limit_or_an_outage_is_to_be_waited_for(host, status, headers, message, seconds):
    forge = host(Answer(status, {"message": message}, DATE | headers))
    with pytest.raises(ForgeAway) as raised:
        forge.api.request("POST", "/pulls", body={}, allow=(403, 422))
    assert (raised.value.retry_after, len(forge.asked)) == (seconds, 1)


def test_a_refusal_gives_the_forges_words_without_the_token(host):
    said = {"message": f"No \x1b[2J{TOKEN}", "errors": [{"field": "base", "code": "invalid"}, "x" * 9000]}
    with pytest.raises(DeliveryRefused, match=r"403: No .*base is invalid.*single sign-on") as raised:
        host(Answer(403, said, {"x-github-sso": "required"})).api.get("/repo")
    assert TOKEN not in str(raised.value) and "\x1b" not in str(raised.value) and len(str(raised.value)) < 700


def test_a_page_that_is_no_api_is_named(host):
    with pytest.raises(DeliveryRefused, match="Check `url` and `kind`"):
        host(Answer(200, b"<html>")).api.get("/repo")


@pytest.mark.parametrize("token", ["", "two\nlines", "smart”quote"])
def test_what_cannot_be_a_token_is_refused_unseen(host, token):
    with pytest.raises(DeliveryRefused, match="Copy it again") as raised:
        Api(host().url, token, "acme/app")
    assert not token or token not in str(raised.value)


def test_a_write_follows_a_rename_on_the_same_host(host):
    forge = host(redirect(301, "/api/new"), Answer(201, {}))
    forge.api.request("POST", "/old", body={"a": 1})
    assert forge.asked[1] == ("POST", "/api/new", f"Bearer {TOKEN}", b'{"a":1}')
    with pytest.raises(DeliveryRefused, match="redirects without end"):
        host(redirect(302, "/api/loop")).api.get("/loop")


def test_the_token_never_leaves_the_forges_host(host):
    other = host(Answer(200, b"the log"))
    with pytest.raises(DeliveryRefused, match="where its token is not sent"):
        host(redirect(301, f"{other.url}/api/repo")).api.get("/repo")
    forge = host(Answer(200, [1], {"link": f'<{other.url}/api/list?page=2>; rel="next"'}), Answer(200, [2]))
    assert list(forge.api.pages("/list")) == [1, 2]
    assert (forge.asked[1][1], other.asked) == ("/api/list?page=2", [])
    assert host(redirect(302, f"{other.url}/log")).api.tail("/log", 100) == "the log"
    assert other.asked == [("GET", "/log", None, b"")]


def test_trouble_at_a_logs_storage_costs_only_the_log(host):
    storage = host(Answer(429, b"slow down"))
    assert host(redirect(302, storage.url)).api.tail("/log", 100) == ""
    assert (
        host(redirect(302, host(Answer(200, b"x", {"content-encoding": "gzip"})).url)).api.tail("/log", 9)
        == ""
    )


def test_sizes_are_capped(host, monkeypatch):
    assert host(Answer(200, b"first line\nsecond\nthird\n")).api.tail("/log", 9) == "third\n"
    with pytest.raises(DeliveryRefused, match="over 100 pages"):
        list(host(Answer(200, [1], {"link": '</api/list>; rel="next"'})).api.pages("/list"))
    packed = gzip.compress(b" " * (http.LARGEST_REPLY + 1), 1)
    with pytest.raises(DeliveryRefused, match="over 32 MiB"):
        host(Answer(200, packed, {"content-encoding": "gzip"})).api.get("/repo")
    monkeypatch.setattr(http, "REPLY_SECONDS", -1)
    with pytest.raises(ForgeAway, match="too slow"):
        host(Answer(200, [])).api.get("/repo")


def test_a_certificate_that_is_not_trusted_is_not_waited_for(host, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=forge"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    forge = host(tls=context)
    with pytest.raises(DeliveryRefused, match="SSL_CERT_FILE"):
        forge.api.get("/repo")
    assert forge.asked == []
