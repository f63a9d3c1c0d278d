"""No reply stops a worker, or makes a run too large to read."""

import json

from okstra_workers.service.typed_data import TOO_DEEP
from tests.integration.worker.test_ladders import prompt
from tests.support.fleet import BARE, PATIENCE

SENTENCE = "This is a sentence of ordinary length that ends in a full stop"
MANY = " ".join(f"src/notes.txt:1-{line}" for line in range(1, 41)) + " "
MANY += " ".join(f"src/calc.txt:{line}" for line in range(1, 110_000))


def test_a_reply_that_a_nested_pattern_refuses_is_repaired(gated_fleet):
    gated_fleet.model.rules({"mode": "first", "text": f'"{SENTENCE}."'}, {"text": f'"{SENTENCE}"'})
    receipt = gated_fleet.run("a", outputSchema={"pattern": r"^(\w+\s?)*$"}, **BARE)
    assert (receipt.data, [attempt.mode for attempt in receipt.attempts]) == (SENTENCE, ["first", "repair"])


def test_a_pattern_that_never_ends_costs_one_call_and_stops_nothing_else(fleet, project):
    fleet.start_worker(limits={"lease_seconds": 3})
    fleet.model.rules(
        {"packet": "a", "shell": "echo right > src/calc.txt", "text": f'"{SENTENCE}."'},
        {"packet": "held", "wait": "go"},
    )
    held, cancelled = fleet.submit("held", **BARE), fleet.submit("held", **BARE)
    fleet.model.await_calls(2, packet="held")
    schema = {"pattern": r"^(?=\w)(\w+\s?)*$"}
    run = fleet.submit("a", workspace=project, access="write", outputSchema=schema, **BARE)
    fleet.model.await_calls(event="end", packet="a")
    cancelled.cancel()
    assert cancelled.wait(PATIENCE).status == "cancelled"

    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, len(receipt.attempts)) == ("job_invalid", 1)
    assert f"the pattern `{schema['pattern']}`" in receipt.failure.message
    assert "+right" in receipt.packets[0].patch
    fleet.model.release("go")
    assert [attempt.status for attempt in held.wait(PATIENCE).attempts] == ["completed"]  # Its lease held.


def test_too_many_citations_are_refused_and_never_cost_a_patch(gated_fleet, project):
    gated_fleet.model.rules(
        {"mode": "first", "shell": "echo right > src/calc.txt", "text": MANY}, {"text": MANY}
    )
    receipt = gated_fleet.run("a", workspace=project, access="write", **BARE)
    assert [attempt.mode for attempt in receipt.attempts] == ["first", "repair"]
    assert "more citations than the 5,000" in prompt(gated_fleet, receipt, "a")
    assert any("more citations than the 5,000" in notice for notice in receipt.notices)
    assert (receipt.changed_files, len(receipt.evidence)) == (["src/calc.txt"], 5000)


def test_a_stored_run_whose_data_is_too_deep_still_opens(gated_fleet, monkeypatch):
    gated_fleet.model.rules({"text": "[[1]]"})
    run = gated_fleet.submit("a", outputSchema={}, **BARE)
    tidy, deep = run.wait(PATIENCE).output, "[" * 256 + "]" * 256
    texts = gated_fleet.client._operations.ledger.texts
    read_all = texts.read_all

    def as_stored(digests):
        return {key: deep if text == tidy else text for key, text in read_all(digests).items()}

    monkeypatch.setattr(texts, "read_all", as_stored)
    shown = json.loads(run.receipt().model_dump_json())
    assert (shown["data"], shown["output"], shown["notices"][-1]) == (None, deep, TOO_DEEP)
