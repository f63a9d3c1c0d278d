"""The changes that a worker makes. Each is one script, and is safe to repeat after a lost reply."""

import itertools
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from okstra_workers.ledger.changes import blobs_of, encoded
from okstra_workers.ledger.checkpoints import encoded_checkpoint
from okstra_workers.ledger.database import PREFIX, Blob, Database
from okstra_workers.ledger.records import (
    Advert,
    Claim,
    Grant,
    Moved,
    Progress,
    Report,
    Saved,
    StoredRun,
    Ticket,
    Work,
)
from okstra_workers.ledger.room import CHECKPOINTS_FULL_AT, FULL_AT
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import Allowance, Usage
from okstra_workers.model.codes import ANSWERS, ErrorClass
from okstra_workers.model.step import Result
from okstra_workers.rules.failures import side_effect
from okstra_workers.rules.step import Change
from okstra_workers.store.transcript_pages import Written

MESSAGE_CHARACTERS = 2000
_GO_ELSEWHERE = (ErrorClass.MACHINE_FAULT, ErrorClass.STORE_UNAVAILABLE)
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It runs on while a machine sleeps.


@dataclass(frozen=True)
class HeartbeatReply:
    stop: Sequence[str]
    draining: bool
    asks_for_reports: bool
    workers: int
    """How many the ledger knows."""
    allowances: Mapping[str, Sequence[Allowance]]
    """By attempt, for those that were reported."""


def result_of(report: Report) -> Result:
    call = report.result
    return Result(
        text=digest_of(call.text) if call.text or call.error_class in (None, *ANSWERS) else None,
        model=report.ticket.model,
        error_class=call.error_class,
        message=call.message[:MESSAGE_CHARACTERS],
        exhausted=call.exhausted,
        findings=digest_of(report.findings.model_dump_json()) if report.findings else None,
        fault=report.fault,
        unchecked_in=report.unchecked_in,
        carried=report.carried,
        progressed=report.progressed,
    )


def _allowances(answer: Any) -> list[Allowance]:
    return [Allowance.model_validate(each) for each in answer]


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    return usage.model_dump(exclude_none=True) if usage else None


def _transcript(written: Written | None) -> tuple[list[Blob], dict[str, Any]]:
    if not written:
        return [], {}
    index = written.index
    fields = {"index": index.model_dump_json(), "total": index.total, "entries": written.entries}
    return [Blob(page, "bulk") for page in written.pages], fields


def _moved(answer: dict[str, Any], run_id: str, step_id: str | None = None) -> Moved:
    undecided: list[tuple[str, str | None]] = [(run_id, step_id)] if answer.get("undecided") else []
    return Moved(
        grants=[Grant.model_validate(grant) for grant in answer.get("grants", ())],
        undecided=undecided + ([(run_id, None)] if answer.get("quiet") else []),
        final=answer.get("final", False),
    )


class Moves:
    """What a worker does. It admits steps of its own scope only."""

    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope
        self._seeds = map(f"{secrets.token_hex(16)}.{{}}.".format, itertools.count())
        self._ahead_ms: int | None = None
        """The most that Redis's clock was ahead of the steady one, when it last answered."""

    def _admitting(self, script: str, blobs: Sequence[Blob] = (), /, **arguments: Any) -> dict[str, Any]:
        # Scripts cannot draw random numbers, so attempt ids are derived from this seed.
        return self._database.call(script, blobs, scope=self._scope, seed=next(self._seeds), **arguments)

    def _stamping(self, script: str, **arguments: Any) -> dict[str, Any]:
        """For a script that stamps the clock. `latest` lets it tell an outage from a clock set forward."""
        sent = round(time.clock_gettime(_STEADY_CLOCK) * 1000)
        answer = self._admitting(script, latest=self._ahead_ms and sent + self._ahead_ms, **arguments)
        if "now" in answer:
            self._ahead_ms = answer["now"] - sent
        return answer

    def claim(self, run_id: str, attempt_id: str, worker_id: str, claimant: str) -> Claim | None:
        """None if the reservation has lapsed, or another delivery of its message has claimed it."""
        who = {"worker": worker_id, "claimant": claimant}
        if not (answer := self._database.call("claim", run=run_id, attempt=attempt_id, **who)):
            return None
        ticket, work = Ticket.model_validate(answer["ticket"]), Work.parse(answer["work"])
        return Claim(ticket, work, allowances=_allowances(answer["allowances"]))

    def record_prompt(self, ticket: Ticket, prompt: str, continues: str | None = None) -> bool:
        """False if the call is no longer wanted."""
        blob, where = Blob(prompt.encode()), {"run": ticket.run, "attempt": ticket.attempt}
        answer = self._database.call("prompt", [blob], **where, prompt=blob.digest, continues=continues)
        return bool(answer["wanted"])

    def checkpoint(self, ticket: Ticket, saved: Saved) -> bool:
        """False, and nothing has changed, if it names something that is not stored.

        Also if a later attempt has taken over, or if Redis is too full for all but a call's last checkpoint.
        """
        record, blobs = encoded_checkpoint(saved)
        fields = {"ticket": ticket.model_dump(), "checkpoint": record}
        adding = 0 if self._database.stores.outside() else sum(len(blob.data) for blob in blobs)
        room, coming = (
            {"fullAt": CHECKPOINTS_FULL_AT, "adding": adding},
            {blob.digest: True for blob in blobs},
        )
        if not self._database.call("checkpoint", **fields, room=room, coming=coming)["stored"]:
            return False
        return bool(self._database.call("checkpoint", blobs, **fields, usage=_usage(saved.usage))["stored"])

    def show(
        self, ticket: Ticket, action: str | None, written: Written | None = None, since: int = 0
    ) -> Literal["stored", "lost", "refused"]:
        """`written` goes on from `since` entries, which the ledger may have lost.

        It is refused where the attempt is not this worker's any more, or Redis is too full.
        """
        pages, fields = _transcript(written)
        adding = 0 if not pages or self._database.stores.outside() else sum(len(page.data) for page in pages)
        who = {"run": ticket.run, "attempt": ticket.attempt, "worker": ticket.worker}
        room = {"fullAt": FULL_AT, "adding": adding}
        answer = self._database.call(
            "transcript", pages, **who, **fields, action=action, since=since, room=room
        )
        return "stored" if answer.get("stored") else "lost" if answer.get("lost") else "refused"

    def knows_step(self, ticket: Ticket) -> bool:
        """Like `finish`, it keeps others from a step that may come back. It writes nothing to the store."""
        return bool(self._database.call("placed", ticket=ticket.model_dump())["placed"])

    def finish(self, report: Report, result: Result, judged: tuple[Work, Change] | None) -> Moved | None:
        """`result` is the `result_of` the report. None if the ledger does not know the step."""
        call = report.result
        work, change = judged or (None, None)
        output = [Blob(call.text.encode())] if result.text else []
        log = [Blob(call.stream or call.log.encode(), "bulk")] if call.stream or call.log else []
        findings = [Blob(report.findings.model_dump_json().encode())] if report.findings else []
        checkpoint, saved = encoded_checkpoint(report.saved) if report.saved else (None, [])
        pages, transcript = _transcript(report.transcript)
        answer = self._admitting(
            "finish",
            [*output, *log, *pages, *findings, *saved, *blobs_of(change)],
            **transcript,
            checkpoint=checkpoint,
            savedUsage=_usage(report.saved.usage if report.saved else None),
            ticket=report.ticket.model_dump(),
            result=result.model_dump_json(exclude_none=True),
            output=result.text,
            log=log[0].digest if log else None,
            errorClass=call.error_class,
            message=result.message,
            stopped=call.error_class in (ErrorClass.CANCELLED, ErrorClass.HANDED_BACK),
            uncalled=report.uncalled or call.error_class == ErrorClass.PATCH_CONFLICT,
            shuns=bool(report.fault) or call.error_class in _GO_ELSEWHERE,
            answered=not call.error_class or call.error_class in ANSWERS,
            effect=side_effect(call.error_class),
            resetsAt=call.retry_at and round(call.retry_at * 1000),
            modelOnly=call.model_only,
            avoidedOverage=call.avoided_overage,
            planUse=[window.model_dump(exclude_none=True) for window in call.plan_use],
            sentAt=round(time.time() * 1000),
            usage=_usage(call.usage),
            modelId=call.model_id,
            notices=call.notices,
            change=change and encoded(change, work.step if work else None),
            epoch=work and work.epoch,
            tries=work and work.stored_tries,
        )
        return None if answer.get("unknown") else _moved(answer, report.ticket.run, report.ticket.step)

    def undecided_step(self, run_id: str, step_id: str) -> tuple[Work, Result, int] | None:
        answer = self._database.call("undecided", scope=self._scope, run=run_id, step=step_id)
        if not answer:
            return None
        return Work.parse(answer["work"]), Result.model_validate_json(answer["result"]), answer["version"]

    def is_quiet(self, run_id: str) -> bool:
        return bool(self._database.call("undecided", scope=self._scope, run=run_id))

    def advance_step(self, work: Work, version: int, change: Change) -> Moved:
        where = {"run": work.run_id, "step": work.step_id, "epoch": work.epoch, "version": version}
        answer = self._admitting("advance", blobs_of(change), change=encoded(change, work.step), **where)
        return _moved(answer, work.run_id)

    def advance_run(self, run: StoredRun, change: Change) -> Moved:
        where = {"run": run.id, "epoch": run.epoch, "version": run.version}
        return _moved(self._admitting("advance", blobs_of(change), change=encoded(change), **where), run.id)

    def block(self, run_id: str, reason: str) -> None:
        self._database.call("block", run=run_id, reason=reason)

    def sweep(self, lease_ms: int, *, decides: bool = True) -> Moved:
        """Without `decides`, what is undecided is left to other workers."""
        answer = self._stamping("sweep", leaseMs=lease_ms, decides=decides)
        return Moved(
            grants=[Grant.model_validate(grant) for grant in answer["grants"]],
            undecided=[(run_id, step_id or None) for run_id, step_id in answer["undecided"]],
            dead_workers=list(answer["dead"]),
        )

    def await_wake(self, seconds: float) -> bool:
        with self._database.redis() as connection:
            return connection.brpop([f"{PREFIX}scope:{self._scope}:wake"], timeout=seconds) is not None

    def heartbeat(
        self,
        advert: Advert,
        reports: Sequence[Progress],
        unchanged: Sequence[str] = (),
        *,
        draining: bool,
        spooled: Sequence[tuple[str, str]] = (),
    ) -> HeartbeatReply:
        """The attempts that are `unchanged` only have their leases renewed, which is far cheaper.

        `spooled` are the runs and attempts of results that wait to be replayed. Their steps are not claimed.
        """
        fields = {
            "worker": advert.id,
            "draining": draining,
            "reports": [report.model_dump(exclude_none=True) for report in reports],
            "unchanged": unchanged,
            "out": advert.out,
            "spooled": spooled,
            "sentAt": round(time.time() * 1000),
        }
        answer = self._stamping("heartbeat", **fields)
        if answer.get("unknown"):
            registration = advert.model_dump(exclude_none=True)
            answer = self._stamping("heartbeat", registration=registration, **fields)
        allowances = {attempt: _allowances(each) for attempt, each in answer["allowances"]}
        return HeartbeatReply(
            list(answer["stop"]), answer.get("draining", False), answer["asks"], answer["workers"], allowances
        )

    def leave(self, worker_id: str) -> None:
        self._database.call("leave", worker=worker_id)
