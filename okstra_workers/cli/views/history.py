"""One task's runs, newest first, under its latest verdict."""

from collections.abc import Callable, Sequence

from okstra_workers.cli import terminal
from okstra_workers.model.calls import total_usage
from okstra_workers.model.receipt import Receipt, Summary
from okstra_workers.views import format


def history(runs: Sequence[Summary], overview: Callable[[str], Receipt], *, cut: bool) -> str:
    """`cut` says that there may be older runs."""
    receipts = [overview(run.run_id) for run in runs]
    spent = total_usage(run.usage for run in runs)
    priced = spent.complete and all(run.usage.cost_usd is not None for run in runs)
    passed = sum(run.status == "passed" for run in runs)
    totals = (
        f"{format.counted(len(runs), 'run')}, {passed} passed, cost {format.cost(spent.cost_usd, priced)}"
    )
    _, state, _, submitted, took, cost = _row(runs[0], receipts[0])
    facts = [
        ("Task", terminal.one_line(runs[0].task, 100)),
        ("Latest run", f"{state}, submitted {submitted}, time {took}, cost {cost}"),
        *_latest_verdict(receipts),
        ("Shown", totals + (" (--limit shows any older ones)" if cut else "")),
    ]
    rows = [("Run", "Status", "Verdict", "Submitted", "Time", "Cost"), *map(_row, runs, receipts)]
    return f"{terminal.columns(facts)}\n\n{terminal.columns(rows, right=[4, 5])}"


def _verdict(receipt: Receipt) -> str:
    if not receipt.verdicts:
        return "-"
    last = receipt.verdicts[-1]
    return f"{last.status} in round {last.round}" if last.round else f"{last.status} on the plan"


def _latest_verdict(receipts: Sequence[Receipt]) -> list[tuple[str, str]]:
    judged = next((receipt for receipt in receipts if receipt.verdicts), None)
    if judged is None:
        return [("Latest verdict", "none")]
    issues = [("", terminal.one_line(issue, 100)) for issue in judged.verdicts[-1].issues[:3]]
    return [("Latest verdict", f"{_verdict(judged)} of {judged.run_id}"), *issues]


def _row(run: Summary, receipt: Receipt) -> tuple[str, ...]:
    return (
        run.run_id,
        f"failed ({run.failure.code})" if run.status == "failed" and run.failure else run.status,
        _verdict(receipt),
        format.local_time(run.submitted_at),
        format.elapsed(run.submitted_at, run.finished_at),
        format.cost(run.usage.cost_usd, run.usage.complete),
    )
