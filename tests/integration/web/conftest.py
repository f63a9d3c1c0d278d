from contextlib import ExitStack

import pytest

from tests.integration.web.visitor import Visitor, sign_in
from tests.support.api import Api
from tests.support.browser import chromium
from tests.support.fleet import PATIENCE


@pytest.fixture(scope="session")
def _served(_standing_fleet):
    tokens = {
        "hasty": {"scopes": ["read"], "requests_per_minute": 3},
        "slow": {"scopes": ["submit", "read", "control"], "tenant": "acme", "requests_per_minute": 3},
        "polling": {"scopes": ["read"], "requests_per_minute": 1},
        "spent": {"scopes": ["submit", "read", "control"], "tenant": "acme", "requests_per_minute": 1},
        "thrifty": {"scopes": ["submit", "read"], "max_budget_usd": 1},
        "spender": {"scopes": ["submit", "read"]},
        "outsider": {"scopes": ["submit", "read", "control"]},
        "bulk": {"scopes": ["submit", "read", "control"]},
    }
    with Api(_standing_fleet, tokens) as api:
        yield api


@pytest.fixture
def api(_served, standing_fleet):
    return _served


@pytest.fixture
def visitor(api):
    """Gives a visitor with no browser, signed in with the token of that name if there is one."""
    with ExitStack() as stack:

        def arrive(name=None):
            someone = stack.enter_context(Visitor(api.url))
            if name:
                assert someone.sign_in(api.token(name)).status_code == 303
            return someone

        yield arrive


@pytest.fixture(scope="package")
def browser():
    """Not for the session: while Playwright is open, no other test can start an event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    """Gives a page on the server at an address, in a context with those options.

    Fails on a CSP violation, a script's error or a foreign request.
    """
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    faults = []

    def keep_local(route):
        faults.append(f"foreign request: {route.request.url}")
        route.abort()

    with ExitStack() as stack:

        def open_page(url, **options):
            context = stack.enter_context(browser.new_context(base_url=url, **options))
            context.set_default_timeout(PATIENCE * 1000)
            context.route(lambda address: not address.startswith(f"{url}/"), keep_local)
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            page.faults = faults
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def page(api, new_page):
    """Signed in by keyboard as acme."""
    from playwright.sync_api import expect

    page = new_page(api.url)
    page.goto("/")
    sign_in(page, api.token("acme"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    return page
