"""Every relative link in the project's Markdown leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.fleet import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_in(page):
    """As GitHub makes them: in lower case, without punctuation, and numbered where they repeat."""
    seen = Counter()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links_in(page):
    """Each relative link as it is written, with the file and the anchor that it names."""
    for part in (part for token in tokens_of(page) for part in token.children or []):
        link = part.attrs.get("href") or part.attrs.get("src")
        if link and not (url := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(url.path or page.name)).resolve(), unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, target, anchor in links_in(page)
        if not target.exists() or (anchor and not (target.suffix == ".md" and anchor in anchors_in(target)))
    ]


def test_every_link_leads_somewhere():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_the_index_lists_every_page():
    listed = {target for _, target, _ in links_in(DOCS / "README.md")}

    assert {page.resolve() for page in DOCS.rglob("*.md") if page != DOCS / "README.md"} - listed == set()


@pytest.mark.parametrize(
    ("markdown", "broken"),
    [
        ("[a](other.md#gatesname) [b](other.md#a-set-ups-cache-1) [c](#top) [d](https://example.com/x)", []),
        ("[a](gone.md) ![b](gone.png)", ["gone.md", "gone.png"]),
        ("[a](other.md#top) [b](#gatesname)", ["other.md#top", "#gatesname"]),
        ("| Head |\n|---|\n| [a](other.md#comment) |", ["other.md#comment"]),
    ],
)
def test_a_broken_link_is_caught(markdown, broken, tmp_path):
    headings = "## `[gates.NAME]`\n## A set-up's cache\n## A set-up's cache\n```sh\n# comment\n```"
    (tmp_path / "other.md").write_text(headings)
    (tmp_path / "page.md").write_text(f"# Top\n\n{markdown}")

    assert broken_links(tmp_path / "page.md") == broken
