"""Pictures each page of the dashboard, light and dark, wide and narrow. Run it with `make gallery`.

It fails where a page scrolls sideways or does not load.
"""

import argparse
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.gallery import scenes
from tests.support.browser import chromium
from tests.support.fleet import ROOT

FOLDER = ROOT / "build/gallery"
README_PICTURE = ROOT / "docs/guides/dashboard.png"
WIDTHS = {"wide": 1280, "narrow": 390}
OPEN_ALL = "document.querySelectorAll('details:not(.confirm)').forEach(each => each.open = true)"


def faults_of(page, name, address):
    """Takes the page's pictures."""
    for size, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 800})
        if (status := page.goto(address).status) != (404 if name == "not-found" else 200):
            yield f"{name} gave {status}"
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=FOLDER / f"{name}-{size}-{scheme}.png", full_page=True)
        page.evaluate(OPEN_ALL)
        if (needed := page.evaluate("document.documentElement.scrollWidth")) > width:
            page.screenshot(path=FOLDER / f"{name}-{size}-overflow.png", full_page=True)
            yield f"{name} scrolls sideways: it needs {needed} pixels of {width}"


def renew_picture(page, address):
    """From the top of a run's page to the end of its diff."""
    page.set_viewport_size({"width": 1100, "height": 800})
    page.goto(address)
    patch = page.locator("#patch").bounding_box()
    clip = {"x": 0, "y": 0, "width": 1100, "height": patch["y"] + patch["height"] + 12}
    page.screenshot(path=README_PICTURE, full_page=True, clip=clip)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gallery", description=__doc__)
    parser.add_argument("--readme", action="store_true", help="also renew the README's picture")
    parser.add_argument("--serve", action="store_true", help="take no pictures, and serve until Ctrl-C")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gallery")))
        api, repo = scenes.start(stack, folder)
        pages = scenes.play(api, repo, folder)
        if arguments.serve:
            print(*(f"{name} {api.url}{address}" for name, address in pages.items()), sep="\n")
            print(f"Sign in with {api.token('root')}", flush=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
            return
        shutil.rmtree(FOLDER, ignore_errors=True)
        browser = stack.enter_context(chromium())
        page = browser.new_page(base_url=api.url, reduced_motion="reduce")
        faults = list(faults_of(page, "sign-in", "/sign-in"))
        page.get_by_label("Token").fill(api.token("root"))
        page.keyboard.press("Enter")
        page.wait_for_url("/")
        for name, address in pages.items():
            faults += faults_of(page, name, address)
        if arguments.readme:
            renew_picture(page, pages["run-fix"])
    print(f"The pictures are in {FOLDER.relative_to(ROOT)}.")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
