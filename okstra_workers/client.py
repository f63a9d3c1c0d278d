"""The Python client."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self, TypeAlias

from pydantic import ValidationError

from okstra_workers.config.settings import Settings
from okstra_workers.config.urls import is_api
from okstra_workers.delivery.own_courier import OwnCourier
from okstra_workers.jobs.reading import load_job, parse_local_job
from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.codes import TOKEN_VARIABLE
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.job import Job
from okstra_workers.model.listings import MAX_PAGE, RunQuery
from okstra_workers.model.receipt import (
    AttemptLog,
    Event,
    PacketRecord,
    ProposedPlan,
    Receipt,
    Summary,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript
from okstra_workers.service.protocol import (
    TRACEPARENT,
    Operations,
    evaluation_job,
    every_item,
    every_run,
    revision_of,
)
from okstra_workers.views.follower import Follower

JobSource: TypeAlias = Job | Mapping[str, object] | str | os.PathLike[str]


class Run:
    """A handle on one run, as `Client.submit` and `Client.run` give it."""

    def __init__(self, operations: Operations, run_id: str, asked: set[str]) -> None:
        self.run_id = run_id
        self._operations = operations
        self._asked = asked

    def __repr__(self) -> str:
        return f"Run({self.run_id!r})"

    def summary(self) -> Summary:
        return self._operations.summary(self.run_id)

    def receipt(self) -> Receipt:
        """The whole record, also in mid-run."""
        return self._operations.receipt(self.run_id)

    def packets(
        self,
        *,
        status: str | None = None,
        search: str | None = None,
        failures_first: bool = False,
        limit: int | None = None,
    ) -> list[PacketRecord]:
        """Its packets, or a batch's items: all, or those that `status` and `search` find."""
        wanted = partial(
            self._operations.packets, status=status, search=search, failures_first=failures_first
        )
        if limit is not None and limit < 1:
            raise InvalidInput("The limit must be 1 or more. Leave it out to get all.")
        size = min(limit or MAX_PAGE, MAX_PAGE)
        return list(islice(every_item(lambda cursor: wanted(self.run_id, cursor, size)), limit))

    def evaluation(self) -> Evaluation:
        """What an evaluation has found, also in mid-run. Raises NotFound for any other run."""
        return self._operations.evaluation(self.run_id)

    def attempt_log(self, attempt_id: str) -> AttemptLog:
        return self._operations.attempt_log(self.run_id, attempt_id)

    def transcript(
        self, attempt_id: str, *, after: int | None = None, before: int | None = None, texts: bool = False
    ) -> Transcript:
        """A window on what a call said, ran and changed, also while it runs. By default, the latest."""
        return self._operations.transcript(self.run_id, attempt_id, after=after, before=before, texts=texts)

    def attempt_stream(self, attempt_id: str) -> str:
        """The call's whole stdout and stderr. Raises NotFound, with the reason, if they are not there."""
        return "".join(self._operations.attempt_stream(self.run_id, attempt_id))

    def wait(self, timeout: float | None = None) -> Receipt:
        """The receipt, once the run has ended, in any status. Raises TimeoutError after `timeout` seconds.

        It also waits for a pending delivery, and carries one that this client asked for and no worker may.
        It waits through an outage of up to two minutes, and then raises Unreachable.
        """
        with self._courier() as courier:
            follower = Follower(self._operations, self.run_id, timeout, carries=courier.take_up)
            return next(follower.follow(follower.end))

    def events(self, after: str | None = None) -> Iterator[Event]:
        """Each event after the one with that id, for as long as `wait` would wait."""
        with self._courier() as courier:
            follower = Follower(self._operations, self.run_id, after=after, carries=courier.take_up)
            yield from follower.follow(follower.events)

    def read_events(self, after: str | None = None, wait: float = 0) -> list[Event]:
        """One page of the events after that id. If there is none, waits a little, up to `wait`, for one."""
        return self._operations.events(self.run_id, after, wait)

    def cancel(self) -> None:
        self._operations.cancel(self.run_id)

    def resume(self, budget_usd: float | None = None) -> None:
        self._operations.resume(self.run_id, budget_usd)

    def tell(self, text: str, *, packet_id: str | None = None) -> Told:
        """Give an open run a further instruction. Running calls stop, and go on with it."""
        return self._operations.tell(self.run_id, text, packet_id)

    def diff(self) -> WorkSoFar:
        """The patch, or of a run that is open, failed or cancelled, the work so far."""
        return self._operations.diff(self.run_id)

    def revise(
        self,
        text: str,
        *,
        budget_usd: float | None = None,
        job: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
    ) -> "Run":
        """Start a run that continues this ended one. `job` has any other fields that a revision may set."""
        fields = revision_of(self.run_id, text, budget_usd, job)
        return _submit(self._operations, parse_local_job(fields), idempotency_key, self._asked)

    def answer(self, answers: Mapping[str, str], *, assume: bool = False) -> None:
        """Answer the planner's questions by id, with an option's number or in words.

        A number in double quotes is words: `'"2"'` is the answer 2, and not the second option.
        """
        self._operations.answer(self.run_id, answers, assume=assume)

    def approve(self, plan: ProposedPlan | None = None) -> None:
        """Approve the proposed plan, or an edited one in its place. Or accept a patch's changes to tests."""
        self._operations.approve(self.run_id, plan)

    def refuse(self) -> None:
        """Refuse a patch's changes to tests. The work is done again, with the tests as they were."""
        self._operations.refuse(self.run_id)

    def deliver(
        self,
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
        """Ask for a pull request, or for a review on one. It returns at once: call `wait` next.

        `force` delivers a run that did not pass, as a draft. `approve` lets it change CI workflows.
        """
        self._asked.add(self.run_id)
        return self._operations.deliver(
            self.run_id,
            follow=follow,
            draft=draft,
            base=base,
            branch=branch,
            review=review,
            together=together,
            force=force,
            approve=approve,
        )

    def _courier(self) -> OwnCourier:
        """Another's delivery may need credentials that this process lacks, and would then fail."""
        return OwnCourier(self._operations, self.run_id, may_carry=self.run_id in self._asked)


class Client:
    """A fleet, by its Redis's URL or its API's. Threads may share one.

    The token is for the API. Absent: OKSTRA_WORKERS_TOKEN. `settings` is private.
    """

    def __init__(self, url: str, token: str | None = None, *, settings: Settings | None = None) -> None:
        self._url = url
        self._is_remote = is_api(url)
        self._token = os.environ.get(TOKEN_VARIABLE) if token is None else token
        self._settings = settings
        self._opened: Operations | None = None
        self._opening = threading.Lock()
        self._asked: set[str] = set()
        """The runs whose delivery this client has asked for."""

    def submit(self, job: JobSource, *, idempotency_key: str | None = None) -> Run:
        """Start a Job, a mapping of its fields, or the job file at a path."""
        checked = load_job(Path(job)) if isinstance(job, str | os.PathLike) else parse_local_job(job)
        return _submit(self._operations, checked, idempotency_key, self._asked)

    def evaluate(
        self,
        workspace: str | os.PathLike[str] | Mapping[str, object],
        check: str | Sequence[str],
        *,
        tasks: int | Sequence[Mapping[str, object]] | None = None,
        commits: int | None = None,
        compare: Sequence[Mapping[str, object]] = (),
        tasks_only: bool = False,
        budget_usd: float | None = None,
        job: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Start comparing models on fixes from a repository's history. `Run.evaluation` has the result.

        `tasks` is how many to find, or the tasks themselves. `job` has any other fields, such as `setup`.
        """
        fields = evaluation_job(
            workspace,
            check,
            tasks=tasks,
            commits=commits,
            compare=compare,
            tasks_only=tasks_only,
            budget_usd=budget_usd,
            more=job,
        )
        return self.submit(fields, idempotency_key=idempotency_key)

    def run(self, run_id: str) -> Run:
        """An earlier run, or NotFound."""
        return Run(self._operations, self._operations.summary(run_id).run_id, self._asked)

    def runs(
        self,
        limit: int = 20,
        *,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        needs_person: bool = False,
    ) -> list[Summary]:
        """The newest runs with that status and all those labels, or of them those that need a person."""
        query = _query(
            status=status, labels=labels or {}, needs_person=needs_person, limit=min(limit, MAX_PAGE)
        )
        return list(islice(every_run(self._operations, query), limit))

    def workers(self) -> list[WorkerRecord]:
        return self._operations.workers()

    def drain(self, name: str) -> list[WorkerRecord]:
        """Have the workers with that name or id finish their running calls, take no new ones, and exit."""
        return self._operations.drain(name)

    def accounts(self) -> list[AccountRecord]:
        return self._operations.accounts()

    def resume_account(self, name: str) -> list[AccountPause]:
        """Lift the pauses of the account or the model with that name. Gives those that were in force."""
        return self._operations.resume_account(name)

    def close(self) -> None:
        with self._opening:
            if self._opened:
                self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def _operations(self) -> Operations:
        """Opened at first use, which for an AsyncClient is off the loop."""
        with self._opening:
            self._opened = self._opened or self._open()
            return self._opened

    def _open(self) -> Operations:
        if self._is_remote:
            from okstra_workers.service.remote import RemoteOperations

            return RemoteOperations(self._url, self._token, self._settings)
        from okstra_workers.service.direct import DirectOperations

        try:
            settings = self._settings or Settings(redis_url=self._url)
        except ValidationError as error:  # Its text repeats the URL, with any password.
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InvalidInput(f"Redis's URL is not valid: {reason}.") from None
        return DirectOperations(self._url, settings)


def _submit(operations: Operations, job: Job, idempotency_key: str | None, asked: set[str]) -> Run:
    run_id = operations.submit(job, idempotency_key=idempotency_key, traceparent=_traceparent())
    if job.deliver or job.revises:
        asked.add(run_id)
    return Run(operations, run_id, asked)


def _query(**fields: object) -> RunQuery:
    try:
        return RunQuery.model_validate(fields)
    except ValidationError as error:
        problems = [Problem(".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()]
        raise InvalidInput("The runs cannot be listed:", problems) from None


def _traceparent() -> str | None:
    """A program that has not imported OpenTelemetry has no span, and need not pay for the import."""
    if trace := sys.modules.get("opentelemetry.trace"):
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    inherited = os.environ.get("TRACEPARENT", "").strip()
    return inherited if TRACEPARENT.fullmatch(inherited) else None
