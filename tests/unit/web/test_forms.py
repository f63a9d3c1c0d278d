"""What is typed into the forms, and who may name a folder there."""

from types import SimpleNamespace

import pytest
from starlette.requests import Request

from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Caller
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web.amounts import usd_in
from okstra_workers.web.submitting import _caller, _workspace

AMOUNTS = {
    "$5": 5,
    " 2.50 ": 2.5,
    "2,50": 2.5,
    "0,125": 0.125,
    ".5": 0.5,
    "$1,000.50": 1000.5,
    "3 usd": 3,
    " ": None,
}


@pytest.mark.parametrize("typed", AMOUNTS)
def test_an_amount_is_read_as_it_was_meant(typed):
    assert usd_in(typed) == AMOUNTS[typed]


@pytest.mark.parametrize("typed", ["0", "0,00", "-1", "nan", "inf", "1_0", "€5", "$", "1.000,5", "9" * 400])
def test_anything_else_is_refused(typed):
    with pytest.raises(InvalidInput, match="must be a number of US dollars"):
        usd_in(typed)


def test_an_amount_with_two_readings_is_refused():
    with pytest.raises(InvalidInput, match=r"could mean 1500 or 1\.5\."):
        usd_in("$1,500")


def caller_at(folder, url="unix:///own.sock", client="127.0.0.1", **headers):
    """Of the token that was made, on a machine whose embedded server is at /own.sock."""
    (folder / "server").mkdir()
    (folder / "server/address").write_text("/own.sock")
    tokens = Authenticator(
        Settings(redis_url=url, state_dir=folder), SimpleNamespace(token_digest=lambda: "0")
    )
    given = {"host": "localhost:8000", "origin": "http://localhost:8000"} | headers
    raw = [(name.replace("_", "-").encode(), value.encode()) for name, value in given.items()]
    http = Request({"type": "http", "headers": raw, "client": (client, 1)})
    return _caller(SimpleNamespace(http=http, session=SimpleNamespace(identity=tokens.by_name("admin"))))


def test_the_user_of_up_is_trusted_at_its_machine_but_keeps_the_sandbox(tmp_path):
    caller = caller_at(tmp_path)
    assert (caller.token, caller.allowed_repos, caller.needs_gate_sandbox) == (None, None, True)


@pytest.mark.parametrize(
    "otherwise",
    [
        {"url": "redis://127.0.0.1:6379/0"},
        {"client": "192.0.2.1"},
        {"host": "fleet.example.com"},
        {"host": "["},
        {"origin": "https://fleet.example.com"},
        {"x_forwarded_for": "192.0.2.1"},
    ],
    ids=str,
)
def test_nobody_else_is(tmp_path, otherwise):
    caller = caller_at(tmp_path, **otherwise)
    assert (caller.token, caller.allowed_repos) == ("admin", [])


def test_a_repository_is_a_folder_or_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert _workspace("~", "", Caller()) == {"path": str(tmp_path)}
    assert _workspace("~", "v1", Caller()) == {"repo": tmp_path.as_uri(), "ref": "v1"}
    assert _workspace("git@example.com:a/b", "", Caller()) == {"repo": "git@example.com:a/b"}
    for repo, ref, cause in [
        ("~/none", "", "no folder"),
        ("a\0", "", "no folder"),
        ("", "v1", "needs a repo"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            _workspace(repo, ref, Caller())


def test_a_token_names_only_a_folder_that_the_server_lists():
    caller = Caller(token="ci", allowed_repos=["file:///srv/git/"])
    assert _workspace("/srv/git/app", "", caller) == {"repo": "file:///srv/git/app"}
    for repo in ("/srv/other", "/srv/git/../other", "~", "app"):
        with pytest.raises(InvalidInput, match="does not read its own folders"):
            _workspace(repo, "", caller)
