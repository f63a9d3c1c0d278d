"""What a run needs from a person."""

from okstra_workers.model.receipt import Summary

_ASKED = {
    "answers": "Answer the planner's questions",
    "approval": "Approve the plan",
    "test_changes": "Accept or refuse the changes to tests",
}


def asked_of_a_person(run: Summary) -> str:
    """Empty if it needs none."""
    if run.waiting_reason in _ASKED:
        return _ASKED[run.waiting_reason]
    return "Approve the changes to CI workflows" if run.delivery and run.delivery.needs_approval else ""
