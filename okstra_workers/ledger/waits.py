"""The words for what ready steps wait for, on a run and in the backlog."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.ledger.database import moment
from okstra_workers.ledger.delivery_records import StoredDelivery
from okstra_workers.ledger.records import StoredRun, Wait
from okstra_workers.model.accounts import Paused, pause_subject
from okstra_workers.model.step import ANY_WORKER
from okstra_workers.views.format import utc_time

_MB = 2**20


def _room(lack: dict[str, Any], run: StoredRun) -> str:
    prune = "remove old runs: `okstra-workers prune --older-than 30d`"
    if "overQuota" in lack:
        held, most, of_redis = lack["overQuota"]
        share = " of Redis's memory" if of_redis else ""
        return (
            f"room, since tenant '{run.tenant}' holds {held / _MB:,.0f} MiB{share} and may hold "
            f"{most / _MB:,.0f}. An operator can {prune}. Or raise the token's max_stored_mb, and `resume` "
            "the run with that token"
        )
    rule = "no step starts" if lack["level"] == 1 else "this run begins nothing new"
    return (
        f"room in Redis, which is too full: above {lack['level']:.0%} of its maxmemory of "
        f"{lack['full'][1] / _MB:,.0f} MiB, {rule}. Raise its maxmemory, or {prune}. "
        "The run then goes on by itself"
    )


def _forge(delivery: StoredDelivery, run: StoredRun) -> str:
    order, note = delivery.order, delivery.progress.note
    command = f"its submitter's command, or `okstra-workers deliver {run.id}`,"
    carrier = "a worker with that forge" if order.by_fleet else command
    if delivery.progress.outages:  # The note says why, and is shown beside this.
        return f"{order.target.url} to answer, so that {carrier} can check the delivery before any call"
    return f"{carrier} to check that it can be delivered to {order.target.url}" + (
        f" ({note})" if note else ""
    )


def _awaited(wait: Wait, run: StoredRun) -> str:
    if wait.fault:
        return wait.fault
    if wait.delivery:
        return _forge(StoredDelivery(wait.delivery), run)
    if wait.lack:
        return _room(wait.lack, run)
    if wait.limit:
        until = utc_time(moment(wait.limit.ends))
        cause = f"{wait.limit.error_class}: {wait.limit.message}"
        return f"{pause_subject(wait.limit.name, wait.limit.model)}, paused until {until} ({cause})"
    return "a worker" if wait.cap == ANY_WORKER else f"a worker with {run.names[wait.cap]}"


def causes_of(waits: Sequence[Wait], run: StoredRun) -> dict[str, Any]:
    """The fields of a summary, or of a line of the backlog, that say what is awaited."""
    # With no worker, a pause is only named: the next worker may have another account, or allow overage.
    unserved = {wait.cap for wait in waits if not (wait.limit or wait.lack or wait.fault or wait.delivery)}
    resets = [wait.limit.ends for wait in waits if wait.limit and wait.cap not in unserved]
    causes = {
        "room": any(wait.lack for wait in waits),
        "account": bool(resets),
        "forge": any(wait.delivery for wait in waits) and not unserved,
    }
    paused = (Paused(account=wait.limit.name, vendor_model=wait.limit.model) for wait in waits if wait.limit)
    otherwise = (waits[0].turn if waits else None) or "worker"
    return {
        "waiting_for": "; ".join(sorted({_awaited(wait, run) for wait in waits})) or run.blocked,
        "waiting_reason": next((cause for cause, holds in causes.items() if holds), otherwise),
        "waiting_until": moment(min(resets)) if resets else None,
        "waiting_pauses": tuple(dict.fromkeys(paused)),
    }
