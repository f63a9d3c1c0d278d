"""The operations. A front door calls these and has no rules of its own."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.fields import is_sound_text, map_in
from okstra_workers.model.job import Job, as_workspace
from okstra_workers.model.listings import (
    FileRecord,
    FleetStatus,
    Item,
    Page,
    RunQuery,
    SnapshotExcerpt,
    SpendRow,
)
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.model.receipt import (
    AttemptLog,
    AttemptRecord,
    Event,
    ProposedPlan,
    Receipt,
    Summary,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript

TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Operations(Protocol):
    """Each raises an OkstraError. Another tenant's run is NotFound, like one that does not exist."""

    def submit(self, job: Job, *, idempotency_key: str | None = None, traceparent: str | None = None) -> str:
        """The run's id. The job must have come through `parse_job` or its like."""

    def upload(self, data: bytes) -> FileRecord: ...

    def runs(self, query: RunQuery) -> Page[Summary]:
        """Newest first. A page may be short, or even empty, and still have a next one."""

    def summary(self, run_id: str) -> Summary: ...

    def receipt(self, run_id: str) -> Receipt: ...

    def overview(self, run_id: str, *, brief: bool = False) -> Receipt:
        """The receipt without its packets, their evidence and its attempts, so that its cost is flat.

        `brief` also leaves out a batch's `data`, and all of its `output` but the summary.
        """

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
        """In the plan's order. The cursor is the number of items to skip, as text.

        `search` finds those whose id, or item's values, hold each of its words, in any case.
        `failures_first` sorts by status: failed, then running and pending, then the rest.
        """

    def attempts(self, run_id: str, cursor: str | None = None, limit: int = 100) -> Page[AttemptRecord]:
        """In order of start, with a cursor like that of `packets`."""

    def evaluation(self, run_id: str) -> Evaluation:
        """What it has found so far. NotFound for a run that is no evaluation."""

    def attempt_log(self, run_id: str, attempt_id: str) -> AttemptLog: ...

    def transcript(
        self,
        run_id: str,
        attempt_id: str,
        *,
        after: int | None = None,
        before: int | None = None,
        texts: bool = False,
    ) -> Transcript:
        """A window on what a call said, ran and changed, also while it runs. By default, the latest."""

    def attempt_stream(self, run_id: str, attempt_id: str) -> Iterator[str]:
        """The call's whole stdout and stderr, in pieces. NotFound says why there is none."""

    def snapshot(self, run_id: str) -> SnapshotExcerpt:
        """NotFound if the run has none, or it is no longer kept."""

    def events(self, run_id: str, after: str | None = None, wait: float = 0) -> list[Event]:
        """One page of the events after that id. If there is none, waits a little, up to `wait`, for one."""

    def await_change(self, run_id: str, mark: str | None, wait: float) -> str | None:
        """Wait a little, up to `wait`, for a reason to look at the run's status. Returns the next `mark`."""

    def cancel(self, run_id: str) -> None: ...

    def resume(self, run_id: str, budget_usd: float | None = None) -> None: ...

    def tell(self, run_id: str, text: str, packet_id: str | None = None) -> Told: ...

    def diff(self, run_id: str) -> WorkSoFar: ...

    def answer(self, run_id: str, answers: Mapping[str, str], *, assume: bool = False) -> None: ...

    def approve(self, run_id: str, plan: ProposedPlan | None = None) -> None: ...

    def refuse(self, run_id: str) -> None: ...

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
        """Ask for the delivery of a run or a batch. It returns at once. A term that is not given is kept."""

    def approve_workflows(self, run_id: str) -> Summary:
        """Unlike `deliver`, it starts no delivery."""

    def abandon(self, attempt_id: str, reason: str) -> str:
        """The id of the attempt's run."""

    def workers(self) -> list[WorkerRecord]: ...

    def drain(self, name: str) -> list[WorkerRecord]: ...

    def accounts(self) -> list[AccountRecord]: ...

    def resume_account(self, name: str) -> list[AccountPause]:
        """Lifts the pauses of an account or of a model, and gives them."""

    def fleet(self) -> FleetStatus: ...

    def spend(self, days: int = 30) -> list[SpendRow]: ...

    def close(self) -> None: ...


def revision_of(
    run_id: str, text: str, budget_usd: float | None = None, more: Mapping[str, object] | None = None
) -> dict[str, object]:
    """The fields of the job that revises a run. It is submitted like any other."""
    if isinstance(text, str) and not text.strip():
        raise InvalidInput("The instruction is blank. Say what should change.")
    if isinstance(text, str) and not is_sound_text(text):
        raise InvalidInput("The instruction is not text: it has a NUL, or is not UTF-8. Type it again.")
    return with_budget({**(more or {}), "task": text, "revises": run_id}, budget_usd)


def evaluation_job(
    workspace: object,
    check: str | Sequence[str],
    *,
    tasks: int | Sequence[object] | None = None,
    commits: int | None = None,
    compare: Sequence[object] = (),
    tasks_only: bool = False,
    budget_usd: float | None = None,
    more: Mapping[str, object] | None = None,
) -> dict[str, object]:
    """The fields of an evaluation's job. `tasks` is how many to find, or the tasks themselves."""
    if not (tasks or tasks is None or isinstance(tasks, int)):
        raise InvalidInput("The list of tasks is empty. Give at least one, or how many to find.")
    more = more or {}
    source = map_in(more.get("workspace")) | map_in(as_workspace(workspace))
    place = source.get("repo") or os.path.realpath(str(source.get("path", "")))
    name = str(place).rstrip("/").rpartition("/")[2] if source.keys() & {"repo", "path"} else "a repository"
    terms = {
        "tasks" if isinstance(tasks, int) else "given": tasks,
        "commits": commits,
        "compare": compare or None,
        "tasksOnly": tasks_only or None,
    }
    fields = {
        "task": f"{'Find tasks in' if tasks_only else 'Compare models on'} the history of {name}",
        "access": "write",
        **more,
        "workspace": source or workspace,
        "check": check,
        "forEach": map_in(more.get("forEach")) | {"eval": {k: v for k, v in terms.items() if v is not None}},
    }
    return with_budget(fields, budget_usd)


def with_budget(fields: dict[str, object], usd: float | None) -> dict[str, object]:
    return fields if usd is None else fields | {"budget": {**map_in(fields.get("budget")), "usd": usd}}


def every_item(read: Callable[[str | None], Page[Item]]) -> Iterator[Item]:
    yield from (page := read(None)).items
    while page.next_cursor:
        yield from (page := read(page.next_cursor)).items


def every_run(operations: Operations, query: RunQuery) -> Iterator[Summary]:
    return every_item(lambda cursor: operations.runs(query.model_copy(update={"cursor": cursor})))
