"""The operations that every front door shares."""

import math
import time
from collections.abc import Mapping
from types import TracebackType
from typing import Self

from okstra_workers.contracts.codes import ENDED_STATUSES
from okstra_workers.contracts.errors import InvalidInput, NotFound, Unreachable
from okstra_workers.contracts.job import Job
from okstra_workers.contracts.listings import MAX_PAGE, RunQuery
from okstra_workers.contracts.receipt import AttemptLog, Event, ProposedPlan, Receipt, Summary, WorkerRecord
from okstra_workers.contracts.settings import Settings
from okstra_workers.operations.direct import DirectOperations
from okstra_workers.reports.receipts import attempt_log, receipt_of
from okstra_workers.reports.summaries import summary_of, worker_record

_OUTAGE_SECONDS = 120
_RECONNECT_SECONDS = 0.25


class Run:
    """A handle on one run."""

    def __init__(self, client: "Client", run_id: str) -> None:
        self.run_id = run_id
        self._client = client
        self._ledger = client._ledger

    def summary(self) -> Summary:
        return summary_of(self._ledger.reads.glance(self.run_id))

    def receipt(self) -> Receipt:
        return receipt_of(self._ledger, self.run_id)

    def read_events(self, after: str | None = None, wait: float = 0) -> list[Event]:
        """One page of the events after that id. If there is none, waits up to `wait` seconds for one."""
        return self._client._operations.events(self.run_id, after, wait)

    def attempt_log(self, attempt_id: str) -> AttemptLog:
        return attempt_log(self._ledger, self.run_id, attempt_id)

    def wait(self, timeout: float | None = None) -> Receipt:
        """The receipt, once the run has ended. Raises TimeoutError after `timeout` seconds.

        It waits through an outage of up to two minutes, and then raises Unreachable.
        """
        answered = time.monotonic()
        deadline = answered + (math.inf if timeout is None else timeout)
        signal = "0"
        while True:
            try:
                if (status := self._ledger.reads.glance(self.run_id).run.status) in ENDED_STATUSES:
                    return self.receipt()
                answered = time.monotonic()
                if answered >= deadline:
                    raise TimeoutError(f"Run {self.run_id} is still {status} after {timeout:g} s.")
                signal = self._ledger.reads.await_signal(self.run_id, signal, deadline - answered)
            except Unreachable:
                if time.monotonic() >= min(deadline, answered + _OUTAGE_SECONDS):
                    raise
                time.sleep(_RECONNECT_SECONDS)

    def cancel(self) -> None:
        self._ledger.controls.cancel(self.run_id)

    def resume(self, budget_usd: float | None = None) -> None:
        from okstra_workers.engine.runs import resume

        resume(self._ledger, self.run_id, budget_usd, embedded=self._client._embedded)

    def answer(self, answers: Mapping[str, str], *, assume: bool = False) -> None:
        """Answer the planner's questions by id, with an option's number or in words."""
        from okstra_workers.engine.runs import answer

        answer(self._ledger, self.run_id, answers, assume=assume)

    def approve(self, plan: ProposedPlan | None = None) -> None:
        """Approve the proposed plan, or an edited one in its place."""
        from okstra_workers.engine.runs import approve

        approve(self._ledger, self.run_id, plan)


class Client:
    def __init__(self, url: str, *, settings: Settings | None = None) -> None:
        self._operations = DirectOperations(url, settings)
        self._ledger = self._operations.ledger
        self._settings = settings or Settings(redis_url=url)
        self._embedded = self._settings.redis_url is None

    def submit(self, job: Job, *, idempotency_key: str | None = None) -> Run:
        return Run(self, self._operations.submit(job, idempotency_key=idempotency_key))

    def run(self, run_id: str) -> Run:
        self._ledger.store.check_format()
        self._ledger.reads.glance(run_id)
        return Run(self, run_id)

    def runs(self, limit: int = 20) -> list[Summary]:
        """The newest runs, newest first."""
        return self._operations.runs(RunQuery(limit=min(limit, MAX_PAGE))).items

    def workers(self) -> list[WorkerRecord]:
        records = map(worker_record, self._ledger.reads.workers(calls=True))
        return sorted(records, key=lambda worker: worker.name)

    def abandon(self, attempt_id: str, reason: str) -> Run:
        """Stop one running attempt. Its step is retried."""
        if not reason.strip():
            raise InvalidInput(
                "The reason is blank. Say why the attempt is abandoned: it goes on the receipt."
            )
        return Run(self, self._ledger.controls.abandon(attempt_id, reason))

    def drain(self, name: str) -> list[WorkerRecord]:
        """Have the workers with that name or id finish their running calls, take no new ones, and exit."""
        live = self.workers()
        named = [worker for worker in live if name in (worker.name, worker.worker_id)]
        if not named:
            known = ", ".join(worker.name for worker in live) or "none"
            raise NotFound(f"No live worker is named '{name}'. Live workers: {known}.")
        for worker in named:
            self._ledger.controls.drain(worker.worker_id)
        return named

    def close(self) -> None:
        self._ledger.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None
    ) -> None:
        self.close()
