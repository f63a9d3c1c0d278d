"""Markdown, patches, the graph and the timeline."""

import re
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import pytest

from okstra_workers.model.receipt import AttemptRecord, PacketRecord
from okstra_workers.views.graph import graph_html
from okstra_workers.views.markup import LONGEST_MARKDOWN, markdown_html
from okstra_workers.views.timeline import timeline_html

START = datetime(2030, 1, 1, tzinfo=UTC)
SCRIPT = '"><script>alert(1)</script>'


def elements(markup):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(markup)
    return found


def packet(name, *needs):
    return PacketRecord(packet_id=name, status="pending", objective="", needs=needs)


def attempt(start, end, worker="w", name="a"):
    return AttemptRecord(
        **dict.fromkeys(["attempt_id", "role", "model", "runtime", "packet_id"], name),
        stage="packet",
        mode="first",
        round=1,
        worker_name=worker,
        status="completed" if end else "running",
        started_at=START + timedelta(seconds=start),
        finished_at=end and START + timedelta(seconds=end),
    )


@pytest.mark.parametrize(
    "text",
    [
        SCRIPT,
        "![<script>](https://example.com/a.png)",
        "![a][b]\n\n[b]: https://example.com/a.png",
        "[a](javascript:alert(1)) [b](JaVa&#115;cript:x) <javascript:x> [c](data:text/html,x)",
        "[a](/sign-out) [b](//example.com)",
        f"```{SCRIPT}\n{SCRIPT}\n```",
        "| a |\n|--:|\n| <img src=x> |",
        "> " * 5000 + SCRIPT,
        SCRIPT + "x" * LONGEST_MARKDOWN,
    ],
    ids=lambda text: text[:20],
)
def test_markdown_gives_nothing_that_runs_or_loads(text):
    for tag, attributes in elements(markdown_html(text)):
        assert tag not in ("script", "img", "a") and set(attributes) <= {"class"}


def test_markdown_keeps_structure_and_web_links():
    found = dict(elements(markdown_html("# Title\n\n- **a** [b](https://example.com/?q=1&r=2)")))
    assert list(found) == ["div", "h3", "ul", "li", "strong", "a"]
    assert found["a"]["href"] == "https://example.com/?q=1&r=2" and "noreferrer" in found["a"]["rel"]


def test_names_stay_text_in_every_figure():
    figures = [
        graph_html([packet(SCRIPT)], link=lambda _: SCRIPT),
        graph_html([packet(f"{SCRIPT}{n}") for n in range(50)], link=lambda _: SCRIPT),
        timeline_html([attempt(0, 1, SCRIPT, SCRIPT)], START, link=lambda _: SCRIPT),
    ]
    for figure in figures:
        assert "script" not in dict(elements(figure)) and "&lt;script" in figure


def test_a_packet_is_drawn_after_all_that_it_needs():
    figure = graph_html([packet("c", "a", "b"), packet("b", "a"), packet("a")])
    lefts = {name: int(x) for x, name in re.findall(r'translate\((\d+) \d+\)"><title>(\w)', figure)}
    assert lefts["a"] < lefts["b"] < lefts["c"]
    assert dict(elements(figure))["path"]["d"].count("M") == 3


def test_a_long_chain_is_drawn_as_cells():
    figure = graph_html([packet("0"), *(packet(str(n + 1), str(n)) for n in range(2999))])
    assert figure.count('class="cell ') == 3000 and "<svg" not in figure


def test_attempts_that_overlap_get_their_own_lanes():
    figure = timeline_html([attempt(0, 5), attempt(2, 4), attempt(5, None)], START + timedelta(seconds=10))
    bars = [found for _, found in elements(figure) if found.get("class", "").startswith("bar ")]
    assert [bar["x"] for bar in bars] == ["0.00%", "20.00%", "50.00%"]
    assert [bar["width"] for bar in bars] == ["50.00%", "20.00%", "50.00%"]
    assert bars[0]["y"] == bars[2]["y"] != bars[1]["y"]
