"""What was asked, the proof, typed output and a gate's output, in each front end."""

import re
from types import SimpleNamespace

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.records import StoredBudget
from okstra_workers.model.errors import NotFound
from okstra_workers.model.outcome import Asked
from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.receipt import GateRecord
from okstra_workers.model.steering import WorkSoFar
from okstra_workers.service.asked import asked_of
from okstra_workers.service.gate_output import gate_output
from okstra_workers.views.ending import ending
from okstra_workers.views.findings import gist_of
from okstra_workers.views.glance import points_of
from okstra_workers.views.printed import without_colours
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_html, as_markdown
from okstra_workers.views.run import RunView
from okstra_workers.views.steering import left_out
from tests.support.records import END, packet, receipt
from tests.unit.views.test_front_ends import dashboard_html, text_of

PRINTED = "\x1b[31m# 1 *failed*\x1b[0m in __init__"
SEEN = "# 1 *failed* in __init__"
PATCH = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n"


def markdown(run):
    return as_markdown(report_of(RunView(run), END))


def report(run):
    return as_html(report_of(RunView(run), END))


def gate(**fields):
    usual = {"name": "t", "round": 1, "status": "failed", "exit_code": 1, "sandboxed": True}
    return GateRecord(**{**usual, "output": PRINTED, "attempt_id": "g1", **fields})


def verdict(*checks, **fields):
    rows = [{"checkId": name, "status": status, "evidence": why} for name, status, why in checks]
    return {"round": 1, "status": "failed", "checks": rows, **fields}


def findings(*severities):
    return {"findings": [{"severity": s, "summary": f"No. {n}"} for n, s in enumerate(severities)]}


@pytest.mark.parametrize(
    ("printed", "seen"),
    [
        (PRINTED, SEEN),
        ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x07\x1b(B\x1b[?25l", "link"),
        ("10%\r100%\r\ndone", "10%\n100%\ndone"),
        ("a\x1b[3\n[9 bytes left out]", "a\n[9 bytes left out]"),
        ("\u202eb\x07", "\\u202eb\\x07"),
    ],
)
def test_printed_text_loses_only_its_terminal_codes(printed, seen):
    assert without_colours(printed) == seen


@pytest.mark.parametrize("show", [dashboard_html, report, markdown, lambda run: ending(RunView(run))])
def test_a_gates_output_stays_text_wherever_it_has_gone(show):
    run = receipt(
        status="failed",
        failure={"code": "gate_unavailable", "message": PRINTED, "resumable": False},
        gates=[gate(output=f"{PRINTED}\n[9,000 bytes left out]\n" + "end\n" * 20)],
        verdicts=[verdict(("gate:t", "failed", PRINTED), decidedBy="gates", issues=[PRINTED])],
        notices=[PRINTED],
    )
    shown = show(run)
    assert SEEN in shown and not re.search(r"\x1b|31m|<em>|<strong>init", shown)
    assert re.search("/runs/r1/gates/g1|logs r1 --attempt g1", shown)


def test_where_a_gates_whole_output_is_gone_its_ends_say_so():
    def dropped(*_):
        raise NotFound("It was dropped.")

    ends = gate(output="a\n[9 bytes left out]\nz")
    given = gate_output(SimpleNamespace(attempt_stream=dropped), "r1", ends)
    assert given == f"[These are only its ends. It was dropped.]\n{ends.output}"


@pytest.mark.parametrize(
    ("data", "words", "level"),
    [
        (findings("low", "High", "critical", "low"), "4 findings (1 critical, 1 high, 2 low)", "error"),
        (findings("nit", "odd", "medium"), "3 findings (1 medium, 1 odd, 1 nit)", "warning"),
        (findings(*"abcde"), "5 findings (1 a, 1 b, 1 c, 1 d, …)", "warning"),
        ({"findings": ["It leaks."]}, "1 finding", "warning"),
        ([{"item": {"p": "a"}, "data": findings("low")}, {"data": None}], "1 finding (1 low)", "note"),
        ({"decision": "reject"}, "decision: reject", "error"),
        (findings(), "no findings", "none"),
    ],
)
def test_the_gist_of_typed_output(data, words, level):
    assert dict(gist_of(data)) == {"words": words, "level": level}


def test_only_findings_that_were_accepted_head_a_run():
    assert RunView(receipt(data=findings())).standing == "passed"
    assert RunView(receipt(data={"decision": "accept"})).standing == "passed"
    assert RunView(receipt(data=findings("high"), status="failed")).standing == "failed"
    assert RunView(receipt(data=findings("low"), status="unverified")).standing.endswith("low), unverified")


def test_a_report_and_an_ending_lead_with_the_gravest_finding():
    grave = {"severity": "high", "location": "db.py:3", "summary": "A | B", "fix": "<b>Bind</b>"}
    facts = [{"statement": "It joins.", "evidence": "db.py:3"}]
    run = receipt(output="{}", data={"findings": [*findings("low")["findings"], grave], "facts": facts})
    assert markdown(run).startswith("# 2 findings (1 high, 1 low): t\n")
    table = "| Severity | Place | Finding | Fix |\n| --- | --- | --- | --- |\n"
    assert table + "| high | db.py:3 | A \\| B | &lt;b&gt;Bind&lt;/b&gt; |\n| low |" in markdown(run)
    assert "### Facts\n\n| Statement | Evidence |" in markdown(run)
    assert "<title>2 findings (1 high, 1 low): t" in report(run) and 'class="callout failed"' in report(run)
    assert "Findings:\n  - high: db.py:3: A | B\n  - low: No. 0" in ending(RunView(run))
    assert ending(RunView(run)).endswith("passed in 1m 15s. It reports 2 findings (1 high, 1 low).")


@pytest.mark.parametrize(
    "data",
    [
        "kept",
        ["kept"],
        {"a": {"b": "kept"}},
        {"a": [{"b": {"c": ["kept"]}}]},
        [{}, {"a": "kept"}],
        ["kept", {}],
    ]
    + [{"findings": [{"summary": "s", name: "kept"}]} for name in ("item", "fix")],
)
def test_typed_output_of_any_shape_is_shown(data):
    run = receipt(output="{}", data=data)
    assert all("kept" in show(run) for show in (dashboard_html, report, markdown))


@pytest.mark.parametrize("show", [dashboard_html, report])
def test_each_condition_has_the_verifiers_word(show):
    run = receipt(
        asked=Asked(criteria=["It is fast", "It is safe"], gates={"check": "make test"}),
        packets=[packet("p", done_when=["It locks"]), packet("q", done_when=["It queues"])],
        verdicts=[verdict(("c1", "passed", "."), ("c2", "failed", "."), ("done:p", "passed", "."))],
    )
    shown = text_of(show(run))
    assert re.search("met It is fast .*not met It is safe .*met (p )?It locks .*not judged (q )?It q", shown)
    assert "make test" in shown


@pytest.mark.parametrize("show", [dashboard_html, report])
def test_a_pass_is_not_claimed_for_more_than_it_was(show):
    fields = {"asked": Asked(criteria=["It is red"]), "verdicts": [verdict(("c1", "passed", "."))]}
    assert "met or replaced It is red" in text_of(show(receipt(instruction="Make it blue.", **fields)))
    assert re.search("in round 1 .*met It is red", text_of(show(receipt(status="cancelled", **fields))))


def test_what_an_unfinished_patch_lacks_is_said_beside_it():
    work = WorkSoFar(run_id="r1", patch=PATCH, left_out=[{"packetId": "b", "reason": "It conflicts."}])
    page = dashboard_html(receipt(status="cancelled", unfinished_patch=PATCH, notices=left_out(work)))
    assert "lacks packet b" in page.partition('id="caveats"')[2].partition("</div>")[0]


HIGH = {"id": 7, "Severity": "High (exploitable)", "what": "SQL is joined."}


@pytest.mark.parametrize(
    "data",
    [
        {"Findings": [HIGH]},
        {"findings": [{"risk": "SEVERITY_HIGH", "title": "SQL is joined."}], "dismissed": [HIGH | {"id": 8}]},
        {"tasks": [{"priority": "high"}], "vulnerabilities": [HIGH]},
        {"review": {"issues": [HIGH]}},
        {"review": {"issues": [HIGH], "scope": "kept"}},
    ],
)
def test_findings_are_known_under_other_names(data):
    gist, shown = gist_of(data), markdown(receipt(output="{}", data=data))
    assert gist.level == "error" and gist.words.startswith("1 finding (")
    assert re.search(r"Severity \| Finding .*\n.*\n\| [^|]+ \| SQL is joined", shown)
    assert ("kept" in shown) == ("kept" in str(data))


def test_a_denied_severity_is_not_that_severity():
    assert [gist_of(findings(word)).level for word in ("blocking", "non-blocking")] == ["error", "warning"]


def test_a_column_s_name_adds_no_markup():
    assert r"| A\|b &lt;img&gt; |" in markdown(receipt(output="{}", data={"rows": [{"a|b <img>": 1}]}))


@pytest.mark.parametrize(
    ("stored", "default", "words"),
    [
        ({}, 100, "$100 (the default)"),
        ({"usd": 200}, 50, "$50 (the default)"),
        ({"usd": 5, "tokens": 9000, "per_packet_usd": 0.5}, None, "$5; 9,000 tokens; $0.5 for each packet"),
        ({}, None, "No limit in dollars"),
        (None, None, "The fleet's default"),
    ],
)
def test_the_budget_is_the_one_that_binds_now(stored, default, words):
    job, names = parse_job({"task": "t"}), dict.fromkeys(("worker", "lead", "planner", "synthesis"), "m")
    terms = Request(job=job) if stored is None else Setup(job=job, verifiers=[], models={}, **names)
    limits = {"budget": StoredBudget(**stored or {}), "default_budget": default and {"limit": default}}
    run = receipt(asked=asked_of(SimpleNamespace(batch=None, **limits), terms))
    assert RunView(run).budget.startswith(f"{words}. Spent: ")


def test_the_glance_counts_tests_once_and_forgets_an_outdated_failure():
    proof = {
        "before": "failed",
        "after": "passed",
        "fixed": ["a"],
        "vanished": ["b"],
        "omitted": {"fixed": 2},
    }
    gates = [gate(), *(gate(name=name, round=2, status="passed", packet_id="p") for name in "tu")]
    run = receipt(patch=PATCH, changed_files=["a"], gates=gates, proof={"t": proof, "u": proof})
    said = ["2 gates passed", "1 test gone or skipped", "3 tests fixed", "1 file changed"]
    assert [point.text for point in points_of(RunView(run))] == said
    assert points_of(RunView(receipt(patch=PATCH)))[0].text == "No gate has run on the patch"


@pytest.mark.parametrize(
    "data", [None, findings(*["low"] * 2000), {str(n) * 500: ["<" * 500] for n in range(200)}]
)
def test_the_parts_of_a_page_stay_small_and_link_to_the_rest(data):
    long, many = '<"é' * 3000, range(60)
    names = [f"{n}{long[:200]}" for n in many]
    proof = {"before": "failed", "after": "failed", "broken": names, "fixed": names, "flaky": names}
    checks = [(f"c{n}", "failed", long) for n in many]
    run = receipt(
        task=long * 20,
        asked=Asked(criteria=[long] * 32, gates={f"g{n}": long for n in range(16)}),
        output="| a | b |\n|-|-|\n" + "|\n" * 14_000 + long * 20,
        data=data,
        patch=PATCH,
        changed_tests=names,
        proof={f"g{n}": proof for n in many},
        gates=[gate(name=f"g{n}", output=long) for n in many],
        verdicts=[verdict(*checks, issues=[long] * 20, round=n + 1) for n in many],
        critique=long * 20,
        notices=[long] * 60,
        told=[{"text": long, "at": END}] * 60,
    )
    page = dashboard_html(run)
    assert len(page.encode()) < 170_000
    assert set(re.findall(r"/all/(\w+)", page)) == {"asked", "output", "proof", "checks", "about"}


def test_what_two_items_found_alike_is_listed_for_each():
    rows = [{"item": {"path": name}, "data": {"findings": ["It leaks."]}} for name in ("a.py", "b.py")]
    run = receipt(output="A table.", data=rows, packets=[packet("1", item={"path": "a.py"})])
    assert "| a.py | It leaks. |\n| b.py | It leaks. |" in markdown(run)


@pytest.mark.parametrize("show", [dashboard_html, report, markdown])
def test_no_text_can_steer_a_page_or_a_report(show):
    text = "<i>\x1b[2J\u202e"
    run = receipt(
        task=f"{text}\n{text}",
        asked=Asked(criteria=[text], gates={"t": text}),
        output="{}",
        data={"summary": text, text: [{text: text}], "findings": [{"severity": text, "summary": text}]},
        verdicts=[verdict(("c1", "failed", text), issues=[text])],
        gates=[gate(cause=text)],
        critique=text,
    )
    assert not re.search("[\x1b\u202e]" + "|<i>" * (show is not markdown), show(run))
