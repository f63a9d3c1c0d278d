"""The dashboard in a real Chromium, behind an nginx that ends TLS."""

import grp
import os
import pwd
import socket
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.integration.deployment.parts import make_certificate, running
from tests.integration.web.visitor import button, sign_in
from tests.support.fleet import ROOT, until
from tests.support.ports import free_port

# It passes on the Host header, which is all that the guide asks for.
CONFIG = """
user {user}; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp;
  fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
    location / {{ proxy_pass {url}; proxy_set_header Host $http_host; }}
  }}
}}
"""


@pytest.fixture
def proxy(api, tmp_path):
    port, (certificate, key) = free_port(), make_certificate(tmp_path, "proxy")
    user = f"{pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name}"  # For root's sake.
    (tmp_path / "nginx.conf").write_text(
        CONFIG.format(user=user, port=port, certificate=certificate, key=key, url=api.url)
    )

    def listens():
        assert process.poll() is None, (tmp_path / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [ROOT / ".tools/nginx/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    with running(command, tmp_path / "log") as process:
        until(listens, "nginx")
        yield f"https://localhost:{port}"


def test_a_run_is_submitted_and_followed_over_https(api, proxy, new_page):
    def sessions():
        return [cookie for cookie in page.context.cookies() if cookie["name"] == "okstra_session"]

    api.fleet.model.rules({"stage": "plan", "wait": "web-proxied"})
    page = new_page(proxy, ignore_https_errors=True)  # A redirect to any other origin fails the test.
    page.goto("/submit")
    sign_in(page, api.token("acme"))
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in sessions()] == [(True, True)]

    page.get_by_label("Task").fill("Through the proxy.")
    page.context.clear_cookies()
    button(page, "Submit the run").click()
    sign_in(page, api.token("acme"))
    assert [cookie["secure"] for cookie in sessions()] == [True]
    button(page, "Submit the run").click()
    expect(page.locator("#notice")).to_contain_text("The task was submitted")
    assert page.url.startswith(f"{proxy}/runs/")

    api.fleet.model.release("web-proxied")
    expect(page.locator("#status")).to_have_text("passed")
    page.reload()
    expect(page.locator("#notice")).to_have_count(0)
    button(page, "Sign out").click()
    expect(page).to_have_url(f"{proxy}/sign-in")
    assert sessions() == []
