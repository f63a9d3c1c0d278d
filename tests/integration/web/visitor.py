"""Someone who uses the dashboard, with a browser or with none."""

import html
import re

import httpx

from tests.support.fleet import PATIENCE


def field(reply, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', reply.text)[1])


def words(reply):
    """The page's text, on one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sign_in(page, token):
    """By keyboard, on the sign-in page."""
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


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
