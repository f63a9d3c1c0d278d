"""Hostile texts that once took for ever, or all the memory. A test here that hangs has failed."""

import json

import pytest

from okstra_workers.gates import reports
from okstra_workers.gates.manifests import changes_only_the_product
from okstra_workers.jobs.batches import filled
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.checks import Changes, Findings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job
from okstra_workers.rules.citation_forms import as_citations
from okstra_workers.rules.plans import read_plan
from okstra_workers.rules.step import Change
from okstra_workers.rules.structured import InvalidReply
from okstra_workers.rules.typed import read_typed
from okstra_workers.rules.verdicts import Checklist, read_verdict
from okstra_workers.views.markup import markdown_html
from tests.support.fleet import packets
from tests.unit.rules.simulation import STAFF, Simulation
from tests.unit.rules.test_any_run import AGENTS, GOOD, TEAM_PLAN

SENTENCE = "This sentence is long enough and ends in a full stop"


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize("times", [1, 30_000])
@pytest.mark.parametrize("pattern", [r"^(\w+\s?)*$", r"^(\p{L}+ ?)+$", r"^(.*)*[a-z]$"])
def test_a_pattern_with_a_repeat_in_a_repeat_gives_its_true_answer(pattern, times):
    text = SENTENCE * times
    assert json.loads(read_typed(json.dumps(text), {"pattern": pattern})) == text
    with pytest.raises(InvalidReply, match="does not match"):
        read_typed(json.dumps(f"{text}."), {"pattern": pattern})
    with pytest.raises(InvalidReply):
        names = {"patternProperties": {pattern: {}}, "additionalProperties": False}
        read_typed(json.dumps({f"{text}.": 1}), names)


def test_unique_items_are_not_compared_in_pairs():
    items = [{"n": number} for number in range(30_000)] + [1, True, [0], [False], {}, []]
    assert json.loads(read_typed(json.dumps(items), {"uniqueItems": True})) == items
    with pytest.raises(InvalidReply, match="non-unique"):
        read_typed(json.dumps([*items, {"n": 7.0}]), {"uniqueItems": True})


@pytest.mark.parametrize("prose", ["", "Here: "])
def test_typed_output_has_a_greatest_depth(prose):
    assert read_typed(prose + nested(100), {}).count("[") == 100
    for levels in (101, 256, 100_000):
        with pytest.raises(InvalidReply, match="at most 100 levels"):
            read_typed(prose + nested(levels), {})


def test_indenting_does_not_multiply_typed_output():
    reply = "[" * 90 + ",".join("0" * 100_000) + "]" * 90
    with pytest.raises(InvalidReply, match="over 16 MiB"):
        read_typed(reply, {})


def test_a_path_is_not_written_out_for_each_of_its_lines():
    reply = json.dumps({"path": "a" * 100_000, "lines": list(range(1, 20_000))})
    assert len(as_citations(reply)) < len(reply)


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"issues": ["Wrong."] * 501}, "at most 500"),
        ({"checks": [{"checkId": "c1", "status": "failed", "evidence": ""}] * 502}, "at most 500"),
        ({"checks": [{}] * 100_000}, "over 100,000 values"),
        ({"aside": json.loads(nested(200))}, "at most 100 levels"),
    ],
)
def test_a_verdict_has_limits(more, problem):
    reply = json.dumps({"status": "failed", "failedPacketIds": ["a"], **more})
    with pytest.raises(InvalidReply, match=problem):
        read_verdict(reply, Checklist(["c1"], ["a"]))


@pytest.mark.parametrize(
    ("packet", "count", "problem"),
    [
        ({}, 5000, "give 1 to 8, not 5,000"),
        ({"needs": [f"n{number}" for number in range(50_000)]}, 1, "name only packets"),
        ({"writePaths": [f"{number}/" + "{a,b}" * 6 for number in range(5000)]}, 8, "at most 2,000 globs"),
        ({"writePaths": ["a" * 5000]}, 1, "longer than 4,096"),
    ],
)
def test_a_plan_has_limits(packet, count, problem):
    plan = [{"packetId": f"p{n}", "objective": "Go.", "doneWhen": ["Gone"], **packet} for n in range(count)]
    with pytest.raises(InvalidReply, match=problem):
        read_plan(json.dumps({"packets": plan}), Job(task="t"), {})


def test_a_refusal_keeps_few_and_short_problems():
    simulation = Simulation(Job(task="t"))
    plan = {"packets": [{"x" * 5000: 1, **dict.fromkeys(map(str, range(5000)), 1)}]}
    simulation.finish(*simulation.runnable(), json.dumps(plan))
    (repair,) = simulation.runnable()
    assert repair.step.refusal.problems[-1] == "There are 4,903 more problems."
    assert len(repair.step.stored()) < 20_000


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"protectedPaths": [f"f{number}" for number in range(2001)]}, "over 2,000 globs"),
        ({"outputSchema": {"pattern": "a|" * 200_000}}, "over 5,000 choices"),
        ({"outputSchema": {"patternProperties": {"a|" * 200_000: {}}}}, "over 5,000 choices"),
        ({"outputSchema": {"pattern": "(" * 5000 + ")" * 5000}}, "a pattern cannot be read"),
        ({"task": "{{" + " " * 100_000 + "{{b}}", "forEach": {"items": [{"a": "1"}]}}, "unknown name"),
    ],
)
def test_a_job_has_limits(fields, problem):
    with pytest.raises(InvalidInput, match=problem):
        parse_job({"task": "t", "workspace": "/w", **fields})


def test_an_item_is_measured_before_it_is_filled_in():
    with pytest.raises(InvalidInput, match="larger than 8 MiB"):
        filled(Job(task="{{a}}" * 100_000), {"a": "x" * 1_000_000})


@pytest.mark.parametrize(
    "text",
    [
        "[a]: http://" + "x" * 20_000 + "\n\n" + "[a] " * 2000,
        ("|a" * 256 + "\n" + "|-" * 256 + "\n" + "a\n" * 256) * 60,
    ],
    ids=["links", "tables"],
)
def test_markdown_that_would_swell_is_shown_plain(text):
    assert markdown_html(text) == f'<div class="prose"><pre>{text}</pre></div>'


def test_a_test_report_cannot_multiply_itself():
    assert reports.read(reports.go, b"pkg" + b"\n" * 500_000) == []
    suite = f"<testsuite name='{'s' * 500_000}'>" + "<testcase name='t'/>" * 2000 + "</testsuite>"
    assert {len(case.names[0]) for case in reports.read(reports.junit, suite.encode())} == {2000}


def test_a_manifest_with_an_endless_key_counts_as_a_change_of_settings():
    assert changes_only_the_product("pyproject.toml", "", "project.a.b = 1")
    assert not changes_only_the_product("pyproject.toml", "", "project" + ".a" * 100_000 + " = 1")


def test_a_run_of_format_1_whose_team_waits_for_its_own_members_resumes():
    team = {"packetId": "t", "objective": "Go.", "agent": "team"}
    job = Job(task="t", workspace="/", access="write", packets=packets("a", team), review_plan=False)
    simulation = Simulation(job, STAFF.model_copy(update={"agents": AGENTS}))

    def work(until):
        while not until():
            if not (runnable := simulation.runnable()):
                simulation.advance()
                continue
            step = runnable[0].step
            changes = Changes(patch=runnable[0].step_id, paths=["f"]) if step.stage != "plan" else None
            findings = Findings(changes=changes if getattr(step, "access", "write") == "write" else None)
            simulation.finish(runnable[0], TEAM_PLAN if step.stage == "plan" else GOOD, findings=findings)

    work(lambda: "combine" in simulation.nodes)
    # As that release left them: each waits for the other, and the team for its own members too.
    alone, plan = (
        simulation.nodes["packet:a"].step,
        next(s for s in simulation.steps if s.kind == "team_plan"),
    )
    stuck = [alone.but(needs=["packet:t"]), plan.but(needs=["member:1:t", "packet:a"])]
    simulation.nodes.pop("combine")
    simulation.apply(Change(steps=stuck, state=simulation.state.model_copy(update={"phase": "packets"})))
    simulation.resume()
    work(lambda: simulation.state.phase == "synthesis")
    assert [patch.packet_id for patch in simulation.nodes["packet:a"].outcome.patches] == ["t", "t", "a"]
