import re

import pytest
from markdown_it import MarkdownIt

from okstra_workers.views.inert import CUT, inert, inert_code, inert_phrase, inert_plain
from okstra_workers.views.pull_request import is_ours
from okstra_workers.views.signals import BREAK
from tests.support.hostile_texts import Page, attacks, mixed

render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
ATTACKS = attacks("alice", "acme/app", "http://127.0.0.1/acme/app")
COMMANDS = [
    *["/merge", "/approve", "/kind bug", "/ok-to-test", ".deploy", "bors r+", "bors merge", "r? someone"],
    *["@dependabot merge", "@dependabot", "@claude", "@Mergifyio queue", "@some-bot", "@helper do it", "@2h"],
    *["[skip ci]", "[ci skip]", "[no ci]", "[skip actions]", "[actions skip]", "[SKIP-CI]", "***NO_CI***"],
    *["Co-authored-by:", "signed-off-by :", "Okstra-Run:", "skip-checks:", "BREAKING CHANGE:", "Release-As:"],
    *["atlantis apply", "ok to test", "Fixes ENG-12", "#major", "Fixes #1", "a/b#1", "GH-1", "!1", "#000001"],
    *["https://example.invalid/a/b/pull/1", "<!-- okstra-workers -->"],
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_broken_in_the_raw_text_and_reads_the_same(command):
    for place in ("{}", "Done.\n{}\n", "```\n{}\n```", "`{}`", "> {}"):
        for made in (inert(place.format(command)), inert_plain(place.format(command))):
            assert command not in made
            assert command in made.replace(BREAK, "")
    assert command not in inert_code(command) + inert_phrase(command)


@pytest.mark.parametrize(
    "text",
    [
        "Write to ada@example.invalid, or use actions/checkout@v4 and left-pad@1.3.0.",
        "/usr/bin/env is read by src/app.py:12, see https://example.invalid/docs#L12 and and/or.",
        "Use `@property` on `List<String>`, `items[skip]` or `@types/node`. It costs $5 & more.",
        "- one\n  - **two**\n\n| a | b |\n|---|---|\n| `c` | d |",
        "It fixes UTF-8 names, 日本語 and 👩\u200d💻.",
        'See:\n\n```python\n@property\n@app.route("/merge")\n@bot.command()\ndef f(a, b):\n'
        "    return a @ b, a@b, x[0](1)  # <b> &amp;\n```\n\nDone.",
        "See:\n\n```css\n@media print { a { color: #112233; background: #1a2b3c } }\n```\n\nDone.",
        'See:\n\n```html\n<a href="#close" @click="go">\n</a>\n"/health",\n```\n\nDone.',
        'See:\n\n```sh\n#!/bin/sh\n/bin/ls "$@" <!-- x -->\nruns-on: x\n```\n\nDone.',
    ],
)
def test_ordinary_text_and_code_stay_as_they_are(text):
    assert inert(text) == text


def test_a_link_shows_its_address_and_an_image_is_not_loaded():
    text = "[docs](https://example.invalid/a), ![x](https://example.invalid/x.png), [`a.py`](/b/a.py:3)"
    assert inert(text) == "docs (https://example.invalid/a), x (https://example.invalid/x.png), `a.py`"


def test_a_fence_is_closed_and_is_neither_drawn_nor_offered_as_a_commit():
    assert inert("- a\n  ~~~suggestion\n  b ```\n    c") == "- a\n\n````\nb ```\n  c\n````\n"


def test_secrets_and_the_places_of_our_machines_are_left_out():
    checkout = (
        "/Users/ada/Library/Application Support/okstra-workers/workspaces/scratch/tmpab_12345/workspace"
    )
    text = f"In {checkout}/src/a.py, run in {checkout} by /home/ada/bin/go with ghp_{'a1' * 15}."
    assert inert(text) == "In src/a.py, run in . by ~/bin/go with ***."


@pytest.mark.parametrize("longest", [0, 30, 200, 5000])
def test_a_cut_text_fits_and_leaves_nothing_open(longest):
    made = inert("Start\n```\n" + "#1 @a b\n" * 2000, longest)
    assert len(made) <= longest
    assert made.endswith(CUT) or not longest
    assert render(f"{made}\n\nEnd").endswith("<p>End</p>\n")


def test_no_mixture_of_marks_acts_or_breaks_out():
    for seed in range(1500):
        text = mixed(seed, ATTACKS)
        for made in (inert(text), f"- Ours: {inert_phrase(text)}", f"Ours: {inert_code(text)}"):
            html = render(f"{made}\n\nEnd")
            assert not Page(html).faults("alice"), (seed, text, made)
            assert html.endswith("<p>End</p>\n"), (seed, text, made)
        for made in (inert(text), inert_plain(text)):
            assert not re.search(r"(?:[#!]|GH-|/issues/)[0-9]+(?![a-f0-9])|\s@2h", made), (
                seed,
                text,
                made,
            )
            assert not is_ours(made)
