"""Every change of state. Each is one script, and is safe to repeat after a lost reply."""

import itertools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from okstra_workers.ledger.changes import blobs_of, encoded
from okstra_workers.ledger.records import (
    About,
    Advert,
    Claim,
    Grant,
    Moved,
    Progress,
    Report,
    StoredRun,
    Ticket,
    WholeRun,
    Work,
)
from okstra_workers.ledger.store import PREFIX, Blob, Store, newer_format
from okstra_workers.ledger.texts import MissingText
from okstra_workers.ledger.totals import label_index
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import Allowance, DefaultBudget
from okstra_workers.model.codes import ANSWERS, ErrorClass, Priority
from okstra_workers.model.errors import Conflict, LedgerFull, NotFound
from okstra_workers.model.pins import Request
from okstra_workers.model.receipt import RoleRecord
from okstra_workers.model.step import Result, RunState
from okstra_workers.rules.failures import side_effect
from okstra_workers.rules.step import Change

FULL_AT = 0.8
_TOKEN = f"{PREFIX}api:token"
_TASK_OPENING = 200
_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class Idempotency:
    key: str
    job_digest: str


@dataclass(frozen=True)
class Kept:
    """What a new run needs besides its request: texts to store, and stored ones to keep alive."""

    texts: Sequence[str]
    digests: Sequence[str]


@dataclass(frozen=True)
class HeartbeatReply:
    stop: Sequence[str]
    draining: bool
    asks_for_reports: bool
    workers: int
    """How many the ledger knows."""
    allowances: Mapping[str, Sequence[Allowance]]
    """By attempt, for those that were reported."""


def unknown_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run '{run_id}'. `okstra-workers status` lists the runs.")


def being_pruned(run_id: str) -> Conflict:
    return Conflict(f"Run {run_id} is being pruned. If `okstra-workers prune` was interrupted, repeat it.")


def no_such_attempt(attempt_id: str) -> NotFound:
    return NotFound(f"No attempt '{attempt_id}' is running. `okstra-workers workers` lists those that are.")


def _too_full(used: int, limit: int) -> LedgerFull:
    return LedgerFull(
        f"Redis is too full to take this job: it uses {used / 2**20:.0f} of {limit / 2**20:.0f} MiB, "
        f"and the part above {FULL_AT:.0%} is kept so that running work can finish. "
        "Raise its maxmemory, or remove old runs: `okstra-workers prune --older-than 30d`."
    )


def _key_conflict(run_id: str) -> Conflict:
    return Conflict(f"That idempotency key belongs to run {run_id}, a different job. Use a new key.")


def result_of(report: Report) -> Result:
    call = report.result
    return Result(
        text=digest_of(call.text) if call.text or call.error_class in (None, *ANSWERS) else None,
        model=report.ticket.model,
        error_class=call.error_class,
        message=call.message[:_MESSAGE_CHARACTERS],
        exhausted=call.exhausted,
        findings=digest_of(report.findings.model_dump_json()) if report.findings else None,
    )


def _allowances(answer: Any) -> list[Allowance]:
    return [Allowance.model_validate(each) for each in answer]


def _moved(answer: dict[str, Any], run_id: str, step_id: str | None = None) -> Moved:
    undecided: list[tuple[str, str | None]] = [(run_id, step_id)] if answer.get("undecided") else []
    return Moved(
        grants=[Grant.model_validate(grant) for grant in answer.get("grants", ())],
        undecided=undecided + ([(run_id, None)] if answer.get("quiet") else []),
        final=answer.get("final", False),
    )


class Controls:
    """What submitters and operators do."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def check_room(self, incoming_bytes: int = 0) -> None:
        with self._store.redis() as connection:
            memory = connection.info("memory")
        limit, used = memory["maxmemory"], memory["used_memory"]
        if limit and used + incoming_bytes > FULL_AT * limit:
            raise _too_full(used, limit)

    def submit(
        self,
        run_id: str,
        scope: str,
        request: Request,
        roles: Sequence[RoleRecord] = (),
        *,
        idempotency: Idempotency | None = None,
        change: Change | None = None,
        item_of: Work | None = None,
        kept: Kept | None = None,
    ) -> str:
        job, caller, stored = request.job, request.caller, Blob(request.model_dump_json().encode())
        answer = self._store.call(
            "submit",
            [stored, *(Blob(text.encode()) for text in (kept.texts if kept else ())), *blobs_of(change)],
            run=run_id,
            scope=scope,
            about=About(task=job.task[:_TASK_OPENING], labels=job.labels).model_dump_json(),
            state=RunState(request=stored.digest, roles=list(roles)).model_dump_json(),
            priority=get_args(Priority).index(job.priority),
            maxParallel=job.max_parallel,
            deadlineMs=job.deadline_seconds and round(job.deadline_seconds * 1000),
            chunks=[] if item_of else request.chunks,  # its batch keeps them
            # An item is work that was already accepted, and a refusal must be recorded somewhere.
            fullAt=None if item_of or change else FULL_AT,
            keeps=kept.digests if kept else [],
            batch=item_of and item_of.run_id,
            batchStep=item_of and item_of.step_id,
            tenant=caller.owner,
            token=caller.token,
            dailyUsd=caller.token and caller.daily_usd,
            callback=job.callback_url,
            indexes=[f"tenant:{caller.owner}", *(label_index(*label) for label in job.labels.items())],
            idempotencyKey=idempotency and idempotency.key,
            jobDigest=idempotency and idempotency.job_digest,
            change=change and encoded(change),
        )
        if "format" in answer:
            raise newer_format(answer["format"])
        if "pruning" in answer:
            raise being_pruned(run_id)
        if "full" in answer:
            raise _too_full(*answer["full"])
        if "missing" in answer:
            raise MissingText(answer["missing"])
        if answer.get("conflict"):
            raise _key_conflict(answer["run"])
        return str(answer["run"])

    def earlier_run(self, idempotency: Idempotency) -> str | None:
        with self._store.redis() as connection:
            stored = connection.get(f"{PREFIX}idempotency:{idempotency.key}")
        run_id, _, job_digest = (stored or b"").decode().partition(" ")
        if run_id and job_digest != idempotency.job_digest:
            raise _key_conflict(run_id)
        return run_id or None

    def cancel(self, run_id: str) -> None:
        if self._store.call("cancel", run=run_id).get("unknown"):
            raise unknown_run(run_id)

    def abandon(self, attempt_id: str, reason: str) -> str:
        answer = self._store.call("abandon", attempt=attempt_id, reason=reason[:_MESSAGE_CHARACTERS])
        if "run" not in answer:
            raise no_such_attempt(attempt_id)
        return str(answer["run"])

    def resume(
        self, whole: WholeRun, change: Change, budget_usd: float | None, default: DefaultBudget | None
    ) -> bool:
        """False if the run has changed since it was read."""
        answer = self._store.call(
            "resume",
            blobs_of(change),
            run=whole.run.id,
            version=whole.run.version,
            budgetUsd=budget_usd,
            defaultBudget=default and default.model_dump(),
            unfinished=[node.step_id for node in whole.nodes.values() if node.outcome is None],
            change=encoded(change),
        )
        return bool(answer["resumed"])

    def answer(self, run: StoredRun, change: Change) -> bool:
        """False if the run has changed since it was read."""
        fields = {"run": run.id, "version": run.version, "change": encoded(change)}
        return bool(self._store.call("answer", blobs_of(change), **fields)["taken"])

    def drain(self, worker_id: str) -> None:
        self._store.call("drain", worker=worker_id)

    def token_digest(self) -> str | None:
        """Of the API token that is made where none is configured."""
        with self._store.redis() as connection:
            found = connection.get(_TOKEN)
        return found.decode() if found else None

    def offer_token(self, digest: str, *, replace: bool) -> bool:
        """Whether this digest is now the one. Of servers that start together, one wins."""
        with self._store.redis() as connection:
            connection.set(_TOKEN, digest, nx=not replace)
        return self.token_digest() == digest


class Moves:
    """What a worker does. It admits steps of its own scope only."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope
        self._seeds = map(f"{secrets.token_hex(16)}.{{}}.".format, itertools.count())

    def _admitting(self, script: str, blobs: Sequence[Blob] = (), /, **arguments: Any) -> dict[str, Any]:
        # Scripts cannot draw random numbers, so attempt ids are derived from this seed.
        return self._store.call(script, blobs, scope=self._scope, seed=next(self._seeds), **arguments)

    def claim(self, run_id: str, attempt_id: str, worker_id: str, claimant: str) -> Claim | None:
        """None if the reservation has lapsed, or another delivery of its message has claimed it."""
        who = {"worker": worker_id, "claimant": claimant}
        if not (answer := self._store.call("claim", run=run_id, attempt=attempt_id, **who)):
            return None
        ticket, work = Ticket.model_validate(answer["ticket"]), Work.parse(answer["work"])
        return Claim(ticket, work, allowances=_allowances(answer["allowances"]))

    def record_prompt(self, ticket: Ticket, prompt: str) -> bool:
        """False if the call is no longer wanted."""
        blob, where = Blob(prompt.encode()), {"run": ticket.run, "attempt": ticket.attempt}
        return bool(self._store.call("prompt", [blob], **where, prompt=blob.digest)["wanted"])

    def finish(self, report: Report, result: Result, judged: tuple[Work, Change] | None) -> Moved | None:
        """`result` is the `result_of` the report. None if the ledger does not know the step."""
        call = report.result
        work, change = judged or (None, None)
        output = [Blob(call.text.encode())] if result.text else []
        log = [Blob(call.log.encode(), "bulk")] if call.log else []
        findings = [Blob(report.findings.model_dump_json().encode())] if report.findings else []
        answer = self._admitting(
            "finish",
            [*output, *log, *findings, *blobs_of(change)],
            ticket=report.ticket.model_dump(),
            result=result.model_dump_json(exclude_none=True),
            output=result.text,
            log=log[0].digest if log else None,
            errorClass=call.error_class,
            message=result.message,
            stopped=call.error_class in (ErrorClass.CANCELLED, ErrorClass.HANDED_BACK),
            uncalled=call.error_class == ErrorClass.PATCH_CONFLICT,
            answered=not call.error_class or call.error_class in ANSWERS,
            effect=side_effect(call.error_class),
            resetsAt=call.retry_at and round(call.retry_at * 1000),
            usage=call.usage and call.usage.model_dump(exclude_none=True),
            modelId=call.model_id,
            notices=call.notices,
            change=change and encoded(change, work.step if work else None),
            epoch=work and work.epoch,
            tries=work and work.stored_tries,
        )
        return None if answer.get("unknown") else _moved(answer, report.ticket.run, report.ticket.step)

    def undecided_step(self, run_id: str, step_id: str) -> tuple[Work, Result, int] | None:
        answer = self._store.call("undecided", scope=self._scope, run=run_id, step=step_id)
        if not answer:
            return None
        return Work.parse(answer["work"]), Result.model_validate_json(answer["result"]), answer["version"]

    def is_quiet(self, run_id: str) -> bool:
        return bool(self._store.call("undecided", scope=self._scope, run=run_id))

    def advance_step(self, work: Work, version: int, change: Change) -> Moved:
        where = {"run": work.run_id, "step": work.step_id, "epoch": work.epoch, "version": version}
        answer = self._admitting("advance", blobs_of(change), change=encoded(change, work.step), **where)
        return _moved(answer, work.run_id)

    def advance_run(self, run: StoredRun, change: Change) -> Moved:
        where = {"run": run.id, "epoch": run.epoch, "version": run.version}
        return _moved(self._admitting("advance", blobs_of(change), change=encoded(change), **where), run.id)

    def block(self, run_id: str, reason: str) -> None:
        self._store.call("block", run=run_id, reason=reason)

    def sweep(self, lease_ms: int) -> Moved:
        answer = self._admitting("sweep", leaseMs=lease_ms)
        return Moved(
            grants=[Grant.model_validate(grant) for grant in answer["grants"]],
            undecided=[(run_id, step_id or None) for run_id, step_id in answer["undecided"]],
            dead_workers=list(answer["dead"]),
        )

    def await_wake(self, seconds: float) -> bool:
        with self._store.redis() as connection:
            return connection.brpop([f"{PREFIX}scope:{self._scope}:wake"], timeout=seconds) is not None

    def heartbeat(
        self, advert: Advert, reports: Sequence[Progress], unchanged: Sequence[str] = (), *, draining: bool
    ) -> HeartbeatReply:
        """The attempts that are `unchanged` only have their leases renewed, which is far cheaper."""
        fields = {
            "worker": advert.id,
            "draining": draining,
            "reports": [report.model_dump(exclude_none=True) for report in reports],
            "unchanged": unchanged,
        }
        answer = self._store.call("heartbeat", **fields)
        if answer.get("unknown"):
            registration = advert.model_dump(exclude_none=True)
            answer = self._store.call("heartbeat", registration=registration, **fields)
        if "format" in answer:
            raise newer_format(answer["format"])
        allowances = {attempt: _allowances(each) for attempt, each in answer["allowances"]}
        return HeartbeatReply(
            list(answer["stop"]), answer.get("draining", False), answer["asks"], answer["workers"], allowances
        )

    def leave(self, worker_id: str) -> None:
        self._store.call("leave", worker=worker_id)
