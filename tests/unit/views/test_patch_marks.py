"""The marks that the browser's tests do not reach."""

import pytest

from okstra_workers.model.receipt import CandidateRecord, Failure, GateRecord, RoundVerdict
from okstra_workers.views.patch_marks import mark_of, mark_of_try
from tests.support.records import packet, receipt


def failed(code, **fields):
    return receipt(status="failed", failure=Failure(code=code, message="", resumable=False), **fields)


def gates(*statuses):
    usual = {"name": "lint", "round": 1, "packet_id": "a", "sandboxed": True, "output": ""}
    return [GateRecord(status=status, **usual) for status in statuses]


REFUSED = [RoundVerdict(status="failed", round=1, decided_by="person")]


@pytest.mark.parametrize(
    ("run", "word", "why"),
    [
        (failed("packet_failed", gates=gates("failed")), "rejected", "Gate 'lint' rejected"),
        (failed("packet_failed", gates=gates("failed", "passed")), "unfinished", "The run failed"),
        (failed("verification_failed", verdicts=REFUSED), "rejected", "A person rejected it."),
        (failed("escalation_exhausted"), "rejected", "The run's checks rejected it."),
        (failed("budget_exceeded", verdicts=REFUSED, gates=gates("failed")), "unfinished", "The run failed"),
    ],
)
def test_only_a_patch_that_was_judged_is_rejected(run, word, why):
    assert mark_of(run).word == word and mark_of(run).why.startswith(why)


def test_only_the_chosen_try_shares_the_runs_mark():
    tries = [
        CandidateRecord(number=1, outcome="not_chosen"),
        CandidateRecord(number=2, outcome="accepted", chosen=True),
    ]
    marks = [mark_of_try(each, packet("a"), failed("verification_failed")) for each in tries]
    assert [mark.word for mark in marks] == ["not chosen", "rejected"]
