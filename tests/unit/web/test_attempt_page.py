import re
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from okstra_workers.model.calls import Usage
from okstra_workers.model.transcript import Transcript, TranscriptEntry
from okstra_workers.web import attempts
from okstra_workers.web.pages import PageRequest
from tests.support.commands import HOSTILE, SHOWN
from tests.support.records import attempt, summary

WINDOW_BYTES = 40 * 1024


def page_of(*entries, query="", call=None, **fields):
    entries = [TranscriptEntry(**entry) for entry in entries]
    window = Transcript(run_id="r1", attempt_id="a1", attempt=call or attempt(), entries=entries, **fields)
    operations = SimpleNamespace(transcript=lambda *_, **__: window, summary=lambda _: summary())
    operations.attempt_log = operations.transcript
    where = {"path_params": {"run_id": "r1", "attempt_id": "a1"}, "query_string": query.encode()}
    request = PageRequest(
        Request({"type": "http", "method": "GET", "headers": [], **where}), None, operations, {}
    )
    return attempts.attempt(request).body.decode()


@pytest.mark.parametrize(
    "entry",
    [
        {"verb": "said", "subject": "x"},
        {"verb": "said", "subject": '"' * 4000},
        {"verb": "said", "subject": "|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100},
        {"verb": "changed", "body": "+\n-\n" * 1000},
        {"verb": "used", "subject": '"', "body": '"', "ending": '"'},
    ],
)
def test_the_heaviest_window_with_a_huge_prompt_and_reply_stays_light(entry):
    entries = [entry] * (WINDOW_BYTES // (64 + sum(map(len, entry.values())) - len(entry["verb"])))
    page = page_of(*entries, prompt="\u202e" * 2**21, output='"' * 2**21, changed_files=['"' * 100] * 50)
    assert len(page.encode()) < 490_000
    assert 'a1?whole=prompt"' in page and 'a1?whole=reply"' in page


def test_the_whole_of_a_cut_text_is_given():
    assert page_of(query="whole=reply", output="x" * 20_000) == "x" * 20_000


@pytest.mark.parametrize("verb", ["said", "thought", "ran", "changed", "read", "error", "stderr"])
def test_every_text_stays_text(verb):
    text = f"<img src=x> &#x202e; {HOSTILE}"
    entry = {"verb": verb, "subject": text, "body": text, "ending": text}
    page = page_of(
        entry, prompt=text, output=text, changed_files=[text], changed_count=1, call=attempt(message=text)
    )
    assert "<img src=x" not in page and not re.search("[\x07\x1b\x9b\r\u202e]", page)
    assert page.count(SHOWN) == 7


def test_an_edit_is_a_diff_and_a_command_is_shown_once():
    command = {"verb": "ran", "subject": "pytest"}
    page = page_of(
        command | {"started": True},
        {"verb": "changed", "subject": "a.py", "body": " same\n-old\n+new\n+more\n"},
        command | {"body": "\x1b[1;31m1 failed\x1b[0m", "ending": "exit status 1"},
        command | {"started": True},
    )
    assert " same\n<del>-old\n</del><ins>+new\n+more\n</ins>" in page
    assert page.count(">pytest<") == 2 and "\n1 failed</pre>" in page
    assert '<p class="failed">exit status 1</p>' in page


def test_a_window_links_to_those_around_it():
    page = page_of(start=10, end=20, total=30, call=attempt(continues="a0"))
    links = dict(re.findall(r'<a id="(\w+)"[^>]* href="/runs/r1/attempts/([^"#]*)', page))
    assert links == {
        "first": "a1?after=0",
        "earlier": "a1?before=10",
        "later": "a1?after=20",
        "newest": "a1",
        "continues": "a0",
    }


def test_what_a_call_has_used_so_far_is_a_lower_bound():
    usage = Usage(input_tokens=1000, output_tokens=20, cost_usd=1.25, complete=False)
    page = page_of(call=attempt(usage=usage))
    assert all(figure in page for figure in ("1,020+", "20+ of them output", "$1.25+"))
