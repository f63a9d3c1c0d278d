"""The operations, done on the ledger itself, for one caller."""

import copy
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import IO, Self

from okstra_workers.config.masking import masked_within
from okstra_workers.config.settings import Settings
from okstra_workers.ledger.controls import no_such_attempt
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.ledger.uploads import Upload
from okstra_workers.ledger.webhooks import configured_secrets
from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.codes import Awaited
from okstra_workers.model.errors import Forbidden, InvalidInput, NotFound, OverLimit
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.job import Job
from okstra_workers.model.listings import (
    MAX_PAGE,
    FileRecord,
    FleetStatus,
    ModelCounters,
    Page,
    RunQuery,
    SnapshotExcerpt,
    SpendRow,
)
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.model.pins import EVERY_TENANT, Caller
from okstra_workers.model.receipt import (
    AttemptLog,
    AttemptRecord,
    Event,
    ProposedPlan,
    Receipt,
    Summary,
    WebhookDelivery,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript
from okstra_workers.model.uploads import OpenUpload, SentSnapshot
from okstra_workers.rules.advance import answered, approved, settled_test_changes
from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Change
from okstra_workers.service import policy, receipts
from okstra_workers.service.accounts import accounts_of, resume_account
from okstra_workers.service.packet_lists import packets_of
from okstra_workers.service.protocol import TRACEPARENT
from okstra_workers.service.runs import own_run, reply, resume
from okstra_workers.service.stopping import await_last_work
from okstra_workers.service.summaries import summary_of, worker_record
from okstra_workers.service.unfinished import work_so_far
from okstra_workers.views.waiting import asked_of_a_person

_MOST_RUNS_SCANNED = 1000
_MOST_DAYS = 3660
_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")


def _window(cursor: str | None, limit: int) -> range:
    if not re.fullmatch(r"[0-9]{0,9}", cursor or ""):
        raise InvalidInput("That cursor is not one that a page gave. Start again without it.")
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidInput(f"The limit must be from 1 to {MAX_PAGE}.")
    return range(int(cursor or 0), int(cursor or 0) + limit)


def _event_id(after: str | None) -> str | None:
    if after and not _EVENT_ID.fullmatch(after):
        raise InvalidInput("That is not an event's id. Give the id of the last event that you have, or none.")
    return after


def _matches(summary: Summary, query: RunQuery) -> bool:
    return (
        query.status in (None, summary.status)
        and query.tenant in (None, summary.tenant)
        and query.labels.items() <= summary.labels.items()
        and (not query.needs_person or bool(asked_of_a_person(summary)))
    )


class DirectOperations:
    def __init__(self, url: str, settings: Settings | None = None, store: StoreChoice | None = None) -> None:
        self._settings = settings or Settings(redis_url=url)
        self.ledger = Ledger(url, store or StoreChoice.of(url, self._settings))
        self._caller = Caller()

    def as_caller(self, caller: Caller) -> Self:
        view = copy.copy(self)
        view._caller = caller
        return view

    @property
    def _tenant(self) -> str | None:
        """None for a caller who sees every tenant."""
        return None if self._caller.tenant == EVERY_TENANT else self._caller.tenant

    def _own(self, run_id: str) -> str:
        return own_run(self.ledger, self._caller, run_id)

    def ping(self) -> None:
        self.ledger.database.check_format()

    def take_request(self, token_name: str, per_minute: int) -> None:
        if seconds := self.ledger.totals.take_request(token_name, per_minute):
            raise OverLimit(f"This token may make {per_minute} requests a minute. Wait {seconds} s.", seconds)

    def check_daily_spend(self) -> None:
        token, limit = self._caller.token, self._caller.daily_usd
        if token and limit and self.ledger.totals.spent_today(token) >= limit:
            message = f"This token has spent its daily_usd of {limit:g}. It is renewed at 00:00 UTC."
            raise OverLimit(message, 3600)

    def submit(
        self,
        job: Job | bytes,
        *,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
        run_id: str | None = None,
        sent: SentSnapshot | None = None,
        attended: bool = True,
    ) -> str:
        """`attended`: the submitter's own process calls this, and so could carry a delivery."""
        # Imported here, since it loads every runtime, which `status` does not need.
        from okstra_workers.service.job_reading import read_job
        from okstra_workers.service.submission import idempotency_of, submit

        job = read_job(job) if isinstance(job, bytes) else job
        policy.check_job(job, self._caller)
        pin = target = None
        if sent:
            from okstra_workers.service.sent_snapshots import sent_target, with_snapshot

            job, pin = with_snapshot(job, sent)
            target = sent_target(sent.target)
        idempotency = idempotency_of(job, self._caller, idempotency_key)
        # A repeat must find its run even if a limit has been reached since.
        if idempotency and (earlier := self.ledger.controls.earlier_run(idempotency)):
            return earlier
        self.check_daily_spend()
        if job.revises:
            await_last_work(self.ledger, self._own(job.revises))
        traceparent = traceparent if traceparent and TRACEPARENT.fullmatch(traceparent) else None
        terms = (self._caller, run_id, idempotency, traceparent)
        return submit(self.ledger, self._settings, job, *terms, sent=pin, target=target, attended=attended)

    def reject(self, run_id: str, task: str, problems_text: str) -> None:
        from okstra_workers.service.submission import reject

        reject(self.ledger, run_id, task, problems_text)

    def upload(self, data: bytes | IO[bytes]) -> FileRecord:
        return self.ledger.files.put(self._caller, data)

    def open_upload(self, job: bytes) -> OpenUpload:
        """Nothing is stored until it holds a chunk."""
        from okstra_workers.service.job_reading import read_job
        from okstra_workers.service.pinning import largest_workspace_mb

        policy.check_job(read_job(job), self._caller)
        max_mb = largest_workspace_mb(self.ledger, self._settings)
        return OpenUpload(upload_id=secrets.token_hex(16), max_workspace_mb=max_mb)

    def snapshot_upload(self, upload_id: str) -> Upload:
        return Upload.of_snapshot(self.ledger.database, self._caller, upload_id)

    def runs(self, query: RunQuery) -> Page[Summary]:
        self.ping()
        if self._tenant and query.tenant not in (None, self._tenant):
            return Page[Summary](items=[])
        query = query.model_copy(update={"tenant": self._tenant or query.tenant})
        candidates = self.ledger.totals.candidates(query)
        items: list[Summary] = []
        cursor = None
        for run_id, cursor in islice(candidates, _MOST_RUNS_SCANNED):  # noqa: B007
            try:
                summary = summary_of(self.ledger.reads.stored_summary(run_id))
            except NotFound:
                continue  # removed a moment ago
            items += [summary] if _matches(summary, query) else []
            if len(items) == query.limit:
                break
        return Page[Summary](items=items, next_cursor=cursor if next(candidates, None) else None)

    def summary(self, run_id: str) -> Summary:
        return summary_of(self.ledger.reads.stored_summary(self._own(run_id)))

    def receipt(self, run_id: str) -> Receipt:
        return receipts.receipt_of(self.ledger, self._own(run_id))

    def overview(self, run_id: str, *, brief: bool = False) -> Receipt:
        return receipts.overview_of(self.ledger, self._own(run_id), brief=brief)

    def evaluation(self, run_id: str) -> Evaluation:
        from okstra_workers.service.evaluations import read_evaluation

        return read_evaluation(self.ledger, self._own(run_id))

    def packets(
        self,
        run_id: str,
        cursor: str | None = None,
        limit: int = 100,
        *,
        status: str | None = None,
        search: str | None = None,
        failures_first: bool = False,
    ) -> PacketPage:
        return packets_of(
            self.ledger, self._own(run_id), _window(cursor, limit), status, search, failures_first
        )

    def attempts(self, run_id: str, cursor: str | None = None, limit: int = 100) -> Page[AttemptRecord]:
        return receipts.attempts_of(self.ledger, self._own(run_id), _window(cursor, limit))

    def attempt_log(self, run_id: str, attempt_id: str) -> AttemptLog:
        from okstra_workers.service.attempt_logs import attempt_log

        return attempt_log(self.ledger, self._own(run_id), attempt_id)

    def transcript(
        self,
        run_id: str,
        attempt_id: str,
        *,
        after: int | None = None,
        before: int | None = None,
        texts: bool = False,
    ) -> Transcript:
        from okstra_workers.service.transcripts import transcript

        return transcript(self.ledger, self._own(run_id), attempt_id, after=after, before=before, texts=texts)

    def attempt_stream(self, run_id: str, attempt_id: str) -> Iterator[str]:
        from okstra_workers.service.attempt_logs import attempt_stream

        return attempt_stream(self.ledger, self._own(run_id), attempt_id)

    def snapshot(self, run_id: str) -> SnapshotExcerpt:
        from okstra_workers.service.applying import excerpt_of

        return excerpt_of(self.ledger, self._own(run_id))

    def events(self, run_id: str, after: str | None = None, wait: float = 0) -> list[Event]:
        return self.events_of_many({self._own(run_id): after}, wait).get(run_id, [])

    def events_of_many(self, cursors: Mapping[str, str | None], wait: float) -> dict[str, list[Event]]:
        """For runs that the caller has already been shown to own."""
        return self.ledger.reads.events({run_id: _event_id(after) for run_id, after in cursors.items()}, wait)

    def await_change(self, run_id: str, mark: str | None, wait: float) -> str | None:
        return self.ledger.reads.await_signal(self._own(run_id), _event_id(mark) or "0", wait)

    def webhooks(self, run_id: str) -> list[WebhookDelivery]:
        return self.ledger.webhooks.of_run(self._own(run_id))

    def webhook_secret(self) -> str:
        tenant = self._caller.owner
        # Where the variable is not set, the ledger has what the workers were given.
        if (name := self._settings.webhook_secret_env.get(tenant)) and os.environ.get(name):
            self.ledger.webhooks.set_secrets(configured_secrets({tenant: name}, os.environ))
        return self.ledger.webhooks.secret(tenant)

    def cancel(self, run_id: str) -> None:
        self.ledger.controls.cancel(self._own(run_id))

    def resume(self, run_id: str, budget_usd: float | None = None) -> None:
        self._own(run_id)
        if problems := list(policy.beyond_budget(budget_usd, self._caller)):
            raise Forbidden("The run cannot have that budget.", problems)
        self.check_daily_spend()
        self.ledger.controls.renew_room(run_id, self._caller)
        resume(self.ledger, run_id, budget_usd, embedded=self._settings.redis_url is None)

    def deliver(
        self,
        run_id: str,
        *,
        follow: bool = False,
        draft: bool = False,
        base: str | None = None,
        branch: str | None = None,
        review: int | None = None,
        together: bool = False,
        force: bool = False,
        approve: bool = False,
    ) -> Summary:
        from okstra_workers.service.delivering import Delivering, Wish

        self._own(run_id)
        if follow:
            self.check_daily_spend()
        terms = {"follow": follow, "draft": draft, "base": base, "branch": branch, "together": together}
        wish = Wish(terms | {"review": review}, force, approve)
        Delivering(self.ledger, self._settings, self._caller, wish).deliver(run_id)
        return self.summary(run_id)

    def approve_workflows(self, run_id: str) -> Summary:
        from okstra_workers.service.delivering import Delivering, Wish

        wish = Wish({}, approve=True, may_ask=False)
        Delivering(self.ledger, self._settings, self._caller, wish).deliver(self._own(run_id))
        return self.summary(run_id)

    def tell(self, run_id: str, text: str, packet_id: str | None = None) -> Told:
        from okstra_workers.service.telling import tell

        return tell(self.ledger, self._own(run_id), text, packet_id)

    def diff(self, run_id: str) -> WorkSoFar:
        await_last_work(self.ledger, self._own(run_id))
        return work_so_far(self.ledger, run_id)

    def answer(self, run_id: str, answers: Mapping[str, str], *, assume: bool = False) -> None:
        given = masked_within(dict(answers))
        reply(self.ledger, self._own(run_id), {"answers": lambda run: answered(run, given, assume=assume)})

    def approve(self, run_id: str, plan: ProposedPlan | None = None) -> None:
        if plan:
            from okstra_workers.service.job_reading import check_plan

            check_plan(plan)
        decisions: dict[Awaited, Callable[[Run], Change]]
        decisions = {"approval": lambda run: approved(run, masked_within(plan))}
        if plan is None:
            decisions["test_changes"] = partial(settled_test_changes, accept=True)
        reply(self.ledger, self._own(run_id), decisions)

    def refuse(self, run_id: str) -> None:
        reply(self.ledger, self._own(run_id), {"test_changes": partial(settled_test_changes, accept=False)})

    def abandon(self, attempt_id: str, reason: str) -> str:
        if not reason.strip():
            raise InvalidInput(
                "The reason is blank. Say why the attempt is abandoned: it goes on the receipt."
            )
        run_id = self.ledger.reads.run_of_attempt(attempt_id)
        if run_id is None or not self._caller.sees(self.ledger.reads.tenant_of(run_id)):
            raise no_such_attempt(attempt_id)
        return self.ledger.controls.abandon(attempt_id, masked_within(reason))

    def workers(self) -> list[WorkerRecord]:
        records = sorted(map(worker_record, self.ledger.reads.workers(calls=True)), key=lambda w: w.name)
        if self._tenant is None:
            return records
        run_ids = {call.run_id for record in records for call in record.running}
        own = {run_id for run_id in run_ids if self.ledger.reads.tenant_of(run_id) == self._tenant}
        return [w.model_copy(update={"running": [c for c in w.running if c.run_id in own]}) for w in records]

    def drain(self, name: str) -> list[WorkerRecord]:
        live = self.workers()
        named = [worker for worker in live if name in (worker.name, worker.worker_id)]
        if not named:
            known = ", ".join(worker.name for worker in live) or "none"
            raise NotFound(f"No live worker is named '{name}'. Live workers: {known}.")
        for worker in named:
            self.ledger.controls.drain(worker.worker_id)
        return named

    def accounts(self) -> list[AccountRecord]:
        return accounts_of(self.ledger, self._settings, self._caller)

    def resume_account(self, name: str) -> list[AccountPause]:
        return resume_account(self.ledger, self._settings, self._caller, name)

    def fleet(self) -> FleetStatus:
        return self.ledger.totals.status(self.ledger.reads.workers(calls=True), self._tenant)

    def spend(self, days: int = 30) -> list[SpendRow]:
        if not 1 <= days <= _MOST_DAYS:
            raise InvalidInput(f"The number of days must be from 1 to {_MOST_DAYS}.")
        return [row for row in self.ledger.totals.spend(days) if self._caller.sees(row.tenant)]

    def counters(self) -> list[ModelCounters]:
        return self.ledger.totals.counters()

    def close(self) -> None:
        self.ledger.database.close()
