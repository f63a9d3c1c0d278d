"""Seeded mixtures of jobs and misbehaviour, on the real ledger."""

import os
import random

from tests.support.auditing import breaches
from tests.support.fleet import PATIENCE

WRITE = "echo $OKSTRA_CALL_PACKET_ID >> src/calc.txt; echo right >> src/calc.txt"
MISBEHAVIOUR = [
    {"text": ""},
    {"text": "\ud83d \0 STATUS: FAILED\n<tool_call>"},
    {"text": "See ghost.py:1."},
    {"text": "{}"},
    {"error": "refusal"},
    {"error": "empty_reply"},
    {"error": "bad_structured_output"},
    {"exit": 1},
    {"usage": None},
    {"shell": "touch stray"},
]


def mixture(draw, mark, project):
    names = ["one", "two", "three"][: draw.randint(0, 3)]
    packets = [
        {
            "packetId": name,
            "objective": "Work.",
            "needs": [need for need in names[:index] if draw.random() < 0.4],
            "required": draw.random() < 0.7,
        }
        for index, name in enumerate(names)
    ]
    choices = [
        {"synthesize": False},
        {"verify": False},
        {"reviewPlan": True},
        {"budget": {"usd": 0.07}},
        {"roles": {"verifier": ["fast", "strong"], "critic": "third"}},
        {"forEach": {"items": [{"n": "1"}, {"n": "2"}], "summarize": True}},
        {"workspace": project},
        {"workspace": project, "access": "write", "gates": ["check"]},
    ]
    job = {"task": mark, "packets": packets}
    for choice in choices:
        job |= choice if draw.random() < 0.25 else {}
    stages = ["plan", "packet", "packet", "synthesis", "critic", "verify"]
    rules = [
        {"stage": draw.choice(stages), "nth": draw.sample(range(1, 5), 2), **draw.choice(MISBEHAVIOUR)}
        for _ in range(3)
    ]
    rules.append({"stage": "verify", "subject": "work", "round": draw.sample([1, 2, 3], 2), "fail": ["one"]})
    rules += [{"stage": "packet", "shell": WRITE}] if job.get("access") else []
    return job, [rule | {"holds": mark} for rule in rules]


def test_every_mixture_ends_can_be_read_and_resumed_and_audits_clean(gated_fleet, project):
    draw = random.Random(int(os.environ.get("SEED", "1")))
    mixtures = [
        mixture(draw, f"<mixture {number}>", project) for number in range(int(os.environ.get("RUNS", "16")))
    ]
    gated_fleet.model.rules(*(rule for _, rules in mixtures for rule in rules))
    runs = [gated_fleet.submit(**job) for job, _ in mixtures]
    for again in (True, False):
        for run in runs:
            receipt = run.wait(PATIENCE)
            assert "internal_error" not in receipt.model_dump_json(), receipt.failure
            assert "The worker failed" not in receipt.model_dump_json(), receipt.attempts
            if again and receipt.failure and receipt.failure.resumable:
                run.resume()
    assert breaches(gated_fleet.url) == []
