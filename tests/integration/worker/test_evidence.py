"""Citations and typed output in whole runs."""

import json

import pytest

from tests.integration.worker.conftest import at_rest
from tests.integration.worker.test_ladders import prompt
from tests.support.fleet import BARE

READ = [{"type": "read", "path": "src/notes.txt"}]
CITES = (
    "It is at `src/notes.txt:2-3`, served from https://example.com:8443/a.py:1 and db.internal:5432 at 10:30."
)
FINDINGS = {"type": "object", "properties": {"findings": {"type": "array"}}, "required": ["findings"]}


def states(receipt):
    return [(item.made_by, item.state) for item in receipt.evidence]


def test_what_was_read_upstream_or_in_an_earlier_attempt_may_be_cited(gated_fleet, project):
    gated_fleet.model.rules(
        {"packet": "a", "nth": 1, "events": READ, "exit": 1},
        {"packet": "other", "nth": 1, "events": READ, "text": "STATUS: FAILED"},
        {"packet": ["c", "other"], "text": CITES},
        {"stage": "synthesis", "text": CITES},
    )
    blind = {"packetId": "c", "objective": "Think.", "needs": ["b"], "access": "none"}
    receipt = gated_fleet.run("a", "b<a", blind, "other", workspace=project)
    assert (receipt.status, states(receipt)) == (
        "passed",
        [("c", "read"), ("other", "read"), ("synthesis", "read")],
    )
    assert (receipt.evidence[0].end_line, receipt.evidence[0].text) == (3, "line 2\nline 3")


def test_what_only_a_sibling_read_may_not(gated_fleet, project):
    gated_fleet.model.rules({"packet": "a", "events": READ}, {"packet": "b", "text": CITES})
    receipt = gated_fleet.run("a", "b", workspace=project)
    assert (receipt.failure.code, states(receipt)) == ("packet_failed", [("b", "unread")])
    assert "It cites src/notes.txt:2-3, but" in prompt(gated_fleet, receipt, "b")


def test_a_runtime_that_cannot_show_reads_is_checked_for_existence_alone(gated_fleet, project):
    receipt = gated_fleet.run("a", workspace=project, roles={"worker": "plain"}, **BARE)
    assert (receipt.status, states(receipt)) == ("unverified", [("a", "read_not_observed")])
    assert any("read not observed" in notice for notice in receipt.notices)


@pytest.mark.parametrize(
    ("setting", "workspace", "found"), [("warn", True, 1), ("off", True, 0), ("enforce", False, 0)]
)
def test_citations_can_warn_or_be_off_and_need_a_workspace(gated_fleet, project, setting, workspace, found):
    gated_fleet.model.rules({"packet": "a", "text": "See ghost.py:1."})
    receipt = gated_fleet.run("a", workspace=project if workspace else None, citations=setting)
    assert (receipt.status, states(receipt)) == ("passed", [("a", "missing_file")] * found)
    assert sum("ghost.py" in notice for notice in receipt.notices) == found


@pytest.mark.parametrize("synthesize", [True, False])
def test_typed_output_is_repaired_and_parsed(gated_fleet, synthesize):
    stage = {"stage": "synthesis"} if synthesize else {"packet": "b"}
    gated_fleet.model.rules(
        {**stage, "mode": "first", "text": '{"findings": 3}'},
        {**stage, "text": 'As asked [1]:\n```json\n{"findings": ["é"]}\n```'},
    )
    receipt = gated_fleet.run("a", "b<a", outputSchema=FINDINGS, synthesize=synthesize)
    assert receipt.data == json.loads(receipt.output) == {"findings": ["é"]}
    assert "$.findings: 3 is not of type 'array'" in prompt(
        gated_fleet, receipt, "synthesis" if synthesize else "b"
    )


DIFF = "--- a/src/other.py\n+++ b/src/other.py\n@@ -10,3 +10,9 @@\n"
DIFF += "--- a/src/notes.txt\n+++ b/src/notes.txt\n@@ -38,3 +38,9 @@\n"
FILES = {
    "gone.py": "one\ntwo\n",
    "util.py": "top\n",
    "src/util.py": "one\ntwo\nthree\nfour\n",
    "src/notes.txt": "line\n" * 40,
    "requirements-dev.in": "typing-extensions\n",
}


@pytest.mark.parametrize(
    ("sound", "invented"),
    [
        ("I removed gone.py:2.", "I removed gone.py:9."),
        ("The diff has src/other.py:15 and src/notes.txt:39-45.", "The diff has src/other.py:19."),
        ("It ends at src/util.py:1-5.", "It ends at src/util.py:6."),
        ("It fails in typing_extensions/core.py:9 and json/decoder.py:337.", "It fails in ghost/core.py:9."),
        ("Create `src/cache.py`, and put it at src/cache.py:1-20.", "Add a check at src/ghost.py:1."),
        ("Move it to src/cache.py:1 (new file).", "I created src/ghost.py:1."),
        ("See util.py:4.", "See util.py:7."),
    ],
)
def test_an_ordinary_citation_is_accepted_and_its_invented_twin_is_not(
    gated_fleet, change, tmp_path, sound, invented
):
    (tmp_path / "change.diff").write_text(DIFF)
    work = {"packet": "a", "shell": "rm -f gone.py", "events": [{"type": "read", "path": "src/util.py"}]}
    gated_fleet.model.rules(work | {"mode": "first", "text": f"{sound} {invented}"}, work | {"text": sound})
    receipt = at_rest(change(FILES, attachments=[str(tmp_path / "change.diff")], setup=False, **BARE))
    first, repair = receipt.attempts
    assert (first.message.count("It cites"), repair.message) == (1, None)
    assert [notice for notice in receipt.notices if "It cites" in notice] == []
