"""Runs and workers at a glance."""

from typing import Any

from okstra_workers.ledger.database import moment
from okstra_workers.ledger.records import StoredAttempt, StoredRun, StoredSummary, StoredWorker
from okstra_workers.ledger.waits import causes_of
from okstra_workers.model.calls import Usage
from okstra_workers.model.delivery import DeliveryCounts
from okstra_workers.model.receipt import RunningCall, Summary, WorkerRecord
from okstra_workers.rules.step import Step

_FROM_A_PERSON = {
    "answers": "answers to the planner's questions",
    "approval": "approval of the plan",
    "test_changes": "a person to accept or refuse the changes to tests",
}


def running_call(run_id: str, attempt: StoredAttempt, step: Step) -> RunningCall:
    return RunningCall(
        attempt_id=attempt.id,
        run_id=attempt.run or run_id,
        stage=step.stage,
        packet_id=step.packet_id,
        mode=step.mode,
        model=attempt.model,
        worker_name=attempt.worker_name,
        started_at=moment(attempt.started_at),
        last_progress_at=moment(attempt.progress_at) if attempt.progress_at else None,
        activity=attempt.activity,
        action=attempt.action,
        usage=attempt.usage,
    )


def _by_start(calls: list[RunningCall]) -> list[RunningCall]:
    return sorted(calls, key=lambda call: call.started_at)


def status_fields(stored: StoredSummary) -> dict[str, Any]:
    """The run's status, and what it waits for. Waiting is worked out on reading, so it is never stale."""
    run, waits = stored.run, stored.waits
    if run.person:
        return {"status": "waiting", "waiting_for": _FROM_A_PERSON[run.person], "waiting_reason": run.person}
    if not (waits or run.blocked):
        return {"status": run.status}
    stuck = run.blocked or run.unchecked or (run.status == "running" and not stored.moving)
    return causes_of(waits, run) | ({"status": "waiting"} if stuck else {"waiting_until": None})


def delivery_counts(run: StoredRun) -> DeliveryCounts | None:
    if run.deliveries is None:
        return None
    pending, by_submitter = run.deliveries.get("pending", 0), bool(run.deliveries.get("bySubmitter"))
    begun = run.packets["accepted"] + run.packets["failed"] + run.count.get("delegated", 0)
    # An item that was refused before it had a run has no delivery that could count itself.
    refused = max(0, begun - run.deliveries.get("begun", 0)) if run.delivers_by else 0
    if run.delivers_by and not run.finished_at:
        total = run.packets["total"] + (run.unmade.steps if run.unmade else 0)
        pending += max(0, total - begun) if total else 1
        by_submitter = by_submitter or run.delivers_by == "submitter"
    counts = {"pending": pending, "failed": run.deliveries.get("failed", 0) + refused}
    return DeliveryCounts.model_validate(run.deliveries | counts | {"byFleet": not by_submitter})


def run_fields(run: StoredRun) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "tenant": run.tenant,
        "epoch": run.epoch,
        "status": run.status,
        "failure": run.failure,
        "submitted_at": moment(run.submitted_at),
        "finished_at": moment(run.finished_at) if run.finished_at else None,
        "deliveries": delivery_counts(run),
    }


def running_total(run: StoredRun) -> Usage:
    cost = None if run.usage.cost_usd is None else round(run.usage.cost_usd, 9)
    unpriced = run.usage.unpriced
    if "unpriced" not in run.usage.model_fields_set:  # Format 1 does not say, but its samples show it.
        unpriced = run.tokens.get("calls", 0) > run.costs.get("calls", 0)
    total = {
        "cost_usd": cost,
        "complete": run.measured == run.calls,
        "unpriced": unpriced and cost is not None,
    }
    return run.usage.model_copy(update=total)


def summary_of(stored: StoredSummary) -> Summary:
    run = stored.run
    return Summary(
        **run_fields(run) | status_fields(stored),
        task=stored.about.task,
        labels=stored.about.labels,
        is_evaluation=stored.about.is_evaluation,
        gist=stored.state.gist,
        roles=stored.state.roles,
        usage=running_total(run),
        packets_total=run.packets["total"] + (run.unmade.steps if run.unmade else 0),
        packets_completed=run.packets["accepted"],
        packets_failed=run.packets["failed"] - run.packets.get("unrun", 0),
        round=stored.state.round,
        imported=run.imported,
        webhook_failure=run.webhook_failure,
        delivery=stored.delivery,
        running=_by_start([running_call(run.id, attempt, step) for attempt, step in stored.running]),
    )


def worker_record(worker: StoredWorker) -> WorkerRecord:
    advert = worker.advert
    return WorkerRecord(
        name=advert.name,
        worker_id=advert.id,
        host=advert.host,
        pid=advert.pid,
        slots=advert.slots,
        busy=len(worker.running),
        models=sorted(advert.pins),
        gates=sorted(advert.gates),
        benched=sorted(name for name, pin in advert.models.items() if pin.capability in worker.suspended),
        draining=worker.draining,
        out=advert.out,
        started_at=moment(advert.started_at),
        running=_by_start([running_call(*call) for call in worker.running]),
    )
