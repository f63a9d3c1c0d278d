"""Someone who uses the dashboard with no browser."""

import html
import re

import httpx

from tests.support.fleet import PATIENCE


def field(reply, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', reply.text)[1])


def words(reply):
    """The page's text, on one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


class Visitor(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE, trust_env=False, verify=False)

    def sign_in(self, token, headers=None, **fields):
        form = {"form_key": field(self.get("/sign-in"), "form_key"), "token": token, **fields}
        return self.post("/sign-in", data=form, headers=headers)

    @property
    def form_key(self):
        """Every page has it, even one that refuses."""
        return field(self.get("/submit"), "form_key")

    def send_form(self, path, headers=None, **fields):
        return self.post(path, data={"form_key": self.form_key, **fields}, headers=headers)
