import json
from pathlib import Path

import jsonschema
import pytest

from okstra_workers.delivery.review_lines import meant, numbers_now, shown_in
from okstra_workers.model.receipt import CitationRecord
from okstra_workers.service import out_folder
from okstra_workers.views.findings import Finding, Place, findings_in
from okstra_workers.views.findings_seen import Sighting, unseen
from okstra_workers.views.pull_request import keys_in, reviews
from okstra_workers.views.sarif import sarif_of
from tests.support.records import receipt

SCHEMA = json.loads((Path(__file__).parents[2] / "support/sarif/sarif-schema-2.1.0.json").read_text())
CODE = """def mean(rows):
    total = sum(row.size for row in rows)
    return total / len(rows)

def find(db, name, city):
    a = db.run(f"select * from people where name = '{name}'")
    b = db.run(f"select * from places where city = '{city}'")
    return a, b
"""
EMPTY = "Division by zero when rows is empty. Return 0 for an empty list."
INJECTION = "SQL injection: a quote in the input changes the query."


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        *(
            ({"location": written}, places)
            for written, places in {
                "src/a.py:12": "src/a.py:12",
                "`./src/a.py:12-15` (in `load()`)": "src/a.py:12-15",
                "a.py:12:5": "a.py:12",
                "a.py#L3-L4": "a.py:3-4",
                "a.py:3, 9\u201311 and lib/b.js:4; Makefile:2": "a.py:3 a.py:9-11 lib/b.js:4 Makefile:2",
                "a.py, lines 3 to 5": "a.py:3-5",
                "line 7 of `a.py`": "a.py:7",
                "src\\a.ts(3,9)": "src/a.ts:3",
                "[a.py:3](/x/a.py:3)": "a.py:3",
                "app/(shop)/[id]/page.tsx:8": "app/(shop)/[id]/page.tsx:8",
                "docs/a b.md:2": "docs/a b.md:2",
                "see docs/a.md:2": "docs/a.md:2",
                "src/é.py:0": "src/é.py",
                "/s/workspaces/scratch/tmpabcd1234/workspace/a.py:3": "a.py:3",
                "README.md": "README.md",
                "N/A": "",
                "throughout": "",
            }.items()
        ),
        ({"file_path": "a b.py", "startLine": "3", "endLine": 4}, "a b.py:3-4"),
        ({"file": "a.py:3"}, "a.py:3"),
        ({"location": "a.py", "line": 3}, "a.py:3"),
        ({"locations": [{"path": "a.py", "lines": [3, 9]}, "b.py:1"]}, "a.py:3 a.py:9 b.py:1"),
        ({"location": None, "path": 7, "line": True}, ""),
    ],
)
def test_a_place_is_read_as_models_write_it(fields, expected):
    (finding,) = findings_in({"findings": [{"summary": "s", **fields}]})
    assert " ".join(map(str, finding.places)) == expected


def test_findings_are_read_from_any_schema_and_from_a_batch():
    own = {"title": "Slow", "priority": "P0", "line": 3, "howToFix": "Cache it."}
    rows = [
        {"item": {"path": "a.py"}, "data": {"findings": [own, own, "b.py:2 leaks."]}},
        {"item": {}, "data": None},
    ]
    assert findings_in(rows) == [
        Finding("Slow", (Place("a.py", 3),), "P0", "", (("How to fix", "Cache it."),)),
        Finding("b.py:2 leaks.", (Place("b.py", 2),)),
    ]
    assert [findings_in(data) for data in (None, 3, [1], {"findings": "none"})] == [None] * 4


def test_sarif_fits_the_published_schema():
    findings = [
        {"severity": "high", "location": "my docs/é.py:3-4, b.py:9", "summary": "a[0](x)", "fix": "Lock."},
        {"severity": "low", "summary": "No place.", "category": "style"},
        {"file": "a.py", "other": {"deep": [1]}},
    ]
    log = json.loads(sarif_of(receipt(data={"findings": findings})))
    jsonschema.validate(log, SCHEMA)
    first, second, third = log["runs"][0]["results"]
    assert [each["level"] for each in (first, second, third)] == ["error", "note", "warning"]
    assert first["message"]["text"] == "a\\[0\\](x)\n\nFix: Lock."
    assert first["locations"][0]["physicalLocation"]["region"] == {"startLine": 3, "endLine": 4}
    assert second["ruleId"] == "style"


def test_a_fingerprint_outlasts_a_moved_line_and_other_words():
    def prints(line, *summaries):
        cited = CitationRecord(path="a.py", line=line, end_line=line, state="read", text="x = 1", made_by="p")
        data = {"findings": [{"location": f"a.py:{line}", "summary": each} for each in summaries]}
        results = json.loads(sarif_of(receipt(data=data, evidence=[cited])))["runs"][0]["results"]
        return [each["partialFingerprints"] for each in results]

    first, second = prints(3, "One", "Two")
    assert prints(9, "One") == [first]
    assert prints(9, "Other")[0]["okstra/line/v1"] == first["okstra/line/v1"]
    assert not set(first.values()) & set(second.values())


def test_out_has_sarif_only_while_its_run_has_findings(tmp_path):
    for findings in (["a.py:1 leaks."], []):
        out_folder.save(receipt(data={"findings": findings}), tmp_path)
        log = json.loads((tmp_path / "findings.sarif").read_text())
        jsonschema.validate(log, SCHEMA)
        assert len(log["runs"][0]["results"]) == len(findings)
    out_folder.save(receipt(data={"answer": 1}), tmp_path)
    assert not (tmp_path / "findings.sarif").exists()


def seen(line, summary, code=CODE, path="a.py"):
    return Sighting(Finding(summary), path, line, tuple(code.split("\n")))


@pytest.mark.parametrize(
    "again",
    [
        seen(33, EMPTY, "import x\n" * 30 + CODE),
        seen(3, "An empty list makes mean() raise ZeroDivisionError."),
        seen(1, "mean crashes on an empty list of rows, by division by zero."),
        seen(3, EMPTY, CODE.replace("total / len", "float(total) / len")),
        seen(6, "The query is open to SQL injection through name."),
    ],
)
def test_a_finding_is_known_again_on_another_line_or_in_other_words(again):
    assert unseen([again], [seen(3, EMPTY).trace.key, seen(6, INJECTION).trace.key, "finding:damaged"]) == []


@pytest.mark.parametrize(
    "other",
    [
        seen(3, "total / len(rows) is a float, but callers index with it."),
        seen(3, "len(rows) fails when rows is a generator, which sum has emptied."),
        seen(6, "The query selects every column of people, passwords too."),
        seen(7, INJECTION),
        seen(7, INJECTION, CODE.replace("""f"select * from people where name = '{name}'\"""", "QUERY, name")),
        seen(3, EMPTY, path="b.py"),
    ],
)
def test_a_different_finding_is_not_swallowed(other):
    assert unseen([other], [seen(3, EMPTY).trace.key, seen(6, INJECTION).trace.key]) == [other]


def test_an_earlier_finding_accounts_for_one_only():
    same, close = seen(3, EMPTY), seen(3, "An empty list should return None, not zero.")
    assert unseen([close, same], [same.trace.key]) == [close]


def test_a_review_fits_and_marks_as_said_only_what_it_says():
    many = [seen(number, f"Fault {number}. " + "word " * 150) for number in range(1, 200)]
    lines = {each.finding: Place("a.py", each.line) for each in many}
    text, comments = reviews.of_findings(receipt(data={}), many, lines, repeated=0, head="h", longest=65_535)
    in_text = [key for key in keys_in(text) if key.startswith("finding:")]
    assert len(text) <= 65_535 and len(comments) == 50 and len(in_text) == text.count("Fault ")
    assert f"{149 - len(in_text)} left out for lack of room" in text


def test_a_line_is_found_in_a_diff_by_its_text():
    diff = 'diff --git "a/\\303\\251.py" "b/\\303\\251.py"\n'
    diff += "--- a\n+++ b\n@@ -1,3 +11,4 @@\n a\n-x\n+++ b\n+new\n c\n"
    ((path, shown),) = shown_in(diff).items()
    assert (path, shown[12]) == ("é.py", ("++ b", True))
    assert numbers_now(["a", "++ b", "gone", "c"], shown) == {1: 11, 2: 12, 4: 14}
    assert numbers_now(["c", "z", "c"], shown) == {}
    known = ["app/src/a.py", "app/b.py", "app/lib/b.py"]
    assert [meant(each, "app/", known) for each in ("a.py", "b.py", "b/app/src/a.py", "c.py")] == [
        *["app/src/a.py", "app/b.py", "app/src/a.py", "app/c.py"]
    ]
