"""The tools. Their docstrings and descriptions are what an agent reads."""

import os
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from okstra_workers.client import Client, Run
from okstra_workers.jobs.reading import parse_local_job
from okstra_workers.mcp.hosts import Host
from okstra_workers.mcp.replies import (
    AccountList,
    Part,
    RunList,
    RunState,
    TextPage,
    diff_page,
    evaluation_page,
    page_of,
    running_calls,
    state_of,
    transcript_page,
)
from okstra_workers.model.codes import Access
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.eval_terms import MAX_CANDIDATES, MAX_TASKS
from okstra_workers.model.fields import map_in
from okstra_workers.model.job import eval_of
from okstra_workers.model.listings import RunStatus
from okstra_workers.model.receipt import Summary
from okstra_workers.service.protocol import evaluation_job, with_budget
from okstra_workers.views.follower import Follower, Stop
from okstra_workers.views.run import SummaryView

_LONGEST_POLL_SECONDS = 20

RunId = Annotated[str, Field(description="As submit or list_runs gave it.")]
Budget = Annotated[float | None, Field(gt=0, description="The most that the run may cost, in USD.")]
IdempotencyKey = Annotated[
    str | None, Field(description="The same call with the same key gives the same run.")
]
MoreFields = Annotated[
    dict[str, Any] | None,
    Field(
        description="Any other fields of a job, such as criteria (texts that the result must meet), "
        "packets ([{packetId, objective, doneWhen, needs}]; absent: a model plans them), check (shell lines "
        "that must exit 0, such as the tests), setup (shell lines that install what they need; absent: "
        "chosen), gates, labels, outputSchema, attachments ([{path}]) or workspace ({repo, ref, base})."
    ),
]


def _folder(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (Path's may raise)


class Tools:
    def __init__(self, host: Host) -> None:
        self._host = host

    def submit(
        self,
        *,
        task: Annotated[str, Field(description="What to do, in full: the models do not see your context.")],
        workspace: Annotated[
            str | None,
            Field(
                pattern=r"^[^\x00]+$",
                description="A folder's absolute path. Absent: the models see no files.",
            ),
        ] = None,
        access: Annotated[
            Access | None, Field(description="Absent: read with a workspace. write gives a patch.")
        ] = None,
        budget_usd: Budget = None,
        candidates: Annotated[
            int | None,
            Field(
                ge=1,
                le=MAX_CANDIDATES,
                description="With access=write: how many tries a packet gets, each from a clean start. They "
                "stop at the first that the checks and the verifier accept.",
            ),
        ] = None,
        candidates_at_once: Annotated[
            bool, Field(description="Run those tries at once, which is faster and pays for them all.")
        ] = False,
        deliver: Annotated[
            dict[str, Any] | bool | None,
            Field(
                description="true opens a pull request once the run has passed; it needs access=write. Or "
                "{follow, draft, base, branch}, or {review: NUMBER} to post findings on a pull request. "
                "Others see it, so only where your user has asked for it."
            ),
        ] = None,
        job: MoreFields = None,
        idempotency_key: IdempotencyKey = None,
    ) -> RunState:
        """Start a run: models split the task into packets, do them in parallel, and verify the result.

        It returns at once; call poll next. A run takes minutes and costs money. The models work on a copy
        of the workspace, so your files never change.
        """
        terms = {"access": access, "candidates": candidates, "candidatesAtOnce": candidates_at_once}
        fields = {**(job or {}), "task": task, **{name: value for name, value in terms.items() if value}}
        if workspace is not None:
            fields["workspace"] = {**map_in(fields.get("workspace")), "path": _folder(workspace)}
        fields = with_budget(fields, budget_usd)
        if deliver is not None:
            fields["deliver"] = deliver
        return self._submit(fields, idempotency_key)

    def evaluate(
        self,
        *,
        workspace: Annotated[
            str, Field(pattern=r"^[^\x00]+$", description="The absolute path of a git repository.")
        ],
        check: Annotated[str, Field(description="The shell line that runs its tests.")],
        tasks: Annotated[
            int | None, Field(ge=1, le=MAX_TASKS, description="How many tasks to find. Absent: 20.")
        ] = None,
        compare: Annotated[
            list[dict[str, Any]] | None,
            Field(
                description="Contenders, with names of configured models: {name, worker, lead, verifier, "
                "candidates} for the whole pipeline, or {worker, alone: true} for one call. Absent: the "
                "configured roles, and their lead alone."
            ),
        ] = None,
        tasks_only: Annotated[bool, Field(description="Only find the tasks, which calls no model.")] = False,
        budget_usd: Budget = None,
        job: Annotated[
            dict[str, Any] | None, Field(description="Any other fields of a job, such as setup.")
        ] = None,
        idempotency_key: IdempotencyKey = None,
    ) -> RunState:
        """Compare choices of models on fixes from a repository's history, judged by each fix's own tests.

        It returns at once; call poll next, then read with part=evaluation. It makes a run for each task and
        contender, which costs money, so only where your user has asked for it.
        """
        fields = evaluation_job(
            {"path": _folder(workspace)},
            check,
            tasks=tasks,
            compare=compare or (),
            tasks_only=tasks_only,
            budget_usd=budget_usd,
            more=job,
        )
        return self._submit(fields, idempotency_key)

    def _submit(self, fields: dict[str, Any], idempotency_key: str | None) -> RunState:
        job = parse_local_job(fields)
        needs_models = not ((terms := eval_of(job)) and terms.tasks_only)
        run = self._host.start(
            lambda client: client.submit(job, idempotency_key=idempotency_key), needs_models=needs_models
        )
        return state_of(run.summary())

    def poll(
        self,
        run_id: RunId,
        wait_seconds: Annotated[
            float, Field(ge=0, description=f"More than {_LONGEST_POLL_SECONDS} counts as that.")
        ] = 10,
    ) -> RunState:
        """Get a run's status, each running call's latest action, and what to do next.

        Returns early when the run ends or needs you.
        """
        follower = Follower(
            self._host.client()._operations,
            self._run(run_id).run_id,
            min(wait_seconds, _LONGEST_POLL_SECONDS),
            outage_seconds=0,
            over_limit_seconds=0,
            is_served=lambda: not self._host.why_unserved(run_id),
            carries=lambda: self._host.deliveries.carries(run_id),
        )
        *_, summary = follower.follow(follower.status)
        unserved = self._host.why_unserved(run_id) if follower.stop is Stop.UNSERVED else None
        return self._state(summary, unserved).model_copy(update={"running": running_calls(summary)})

    def read(
        self,
        run_id: RunId,
        part: Part = "output",
        packet_id: Annotated[str | None, Field(description="For a handoff, or one packet's patch.")] = None,
        offset: Annotated[int, Field(ge=0, description="The next_offset of the page before.")] = 0,
        limit: Annotated[int, Field(ge=1, le=40_000, description="In characters.")] = 12_000,
        attempt_id: Annotated[str | None, Field(description="For a transcript, as poll gave it.")] = None,
    ) -> TextPage:
        """Read one page of a part of a run, also in mid-run.

        output is the result. summary is a short account of the run: its packets, issues, gates and cost.
        packets lists the packets' ids and states, and handoff is what one of them returned.
        verdicts holds the verifier's checks and issues. patch is the changes, for `git apply`.
        diff is the same, or of a run that is open, failed or cancelled, its unfinished work so far.
        questions, plan and test_changes are what a waiting run wants settled. notices are caveats.
        evaluation is an evaluation's result so far, and tasks are the commits that it uses.
        transcript is the latest that one call said, ran and changed, also while it runs.
        """
        operations = self._host.client()._operations
        if part == "transcript" and attempt_id and not (packet_id or offset):
            return transcript_page(
                operations.summary(run_id), operations.transcript(run_id, attempt_id), limit
            )
        if part == "transcript" or attempt_id:
            raise InvalidInput(
                "part=transcript needs an attempt_id, which poll gives, and takes no packet_id or offset. "
                "No other part takes an attempt_id."
            )
        if part == "diff" and packet_id is None:
            return diff_page(operations.summary(run_id), operations.diff(run_id), offset, limit)
        if part in ("evaluation", "tasks") and packet_id is None:
            return evaluation_page(operations.evaluation(run_id), part, offset, limit)
        has_packets = packet_id is not None or part in ("packets", "summary")
        receipt = operations.receipt(run_id) if has_packets else operations.overview(run_id)
        return page_of(receipt, part, packet_id, offset, limit)

    def list_runs(
        self,
        status: RunStatus | None = None,
        labels: Annotated[dict[str, str] | None, Field(description="A run must have all of them.")] = None,
        limit: Annotated[int, Field(ge=1, le=50)] = 10,
        needs_person: Annotated[bool, Field(description="Only those that wait for your user.")] = False,
    ) -> RunList:
        """List the newest runs, newest first."""
        summaries = self._host.client().runs(limit, status=status, labels=labels, needs_person=needs_person)
        return RunList(runs=[self._state(each, self._host.why_unserved(each.run_id)) for each in summaries])

    def cancel(self, run_id: RunId) -> RunState:
        """Stop a run and its calls. Finished calls are kept for resume.

        Of a run that has ended, it stops a pending delivery and the following of its pull request.
        """
        run = self._run(run_id)
        if SummaryView(run.summary()).can_cancel:
            run.cancel()
        return self._state(run.summary())

    def resume(self, run_id: RunId, budget_usd: Budget = None) -> RunState:
        """Continue a cancelled or failed run without repeating its finished calls. Call poll next.

        After budget_exceeded, give a larger budget_usd. Without one, a default budget is granted again.
        """
        return self._go_on(run_id, lambda run: run.resume(budget_usd))

    def tell(
        self,
        run_id: RunId,
        text: Annotated[str, Field(description="The instruction, in full.")],
        packet_id: Annotated[str | None, Field(description="The one packet that it is for.")] = None,
    ) -> RunState:
        """Give a run that has not ended a further instruction. For one that has, call revise.

        Running calls stop, and go on from their work with it. Later calls and the verifier get it too.
        """
        run = self._run(run_id)
        told = run.tell(text, packet_id=packet_id)
        state = state_of(run.summary(), self._host.why_unserved(run_id))
        return state.model_copy(update={"next_step": f"{told.message} {state.next_step}"})

    def revise(
        self,
        run_id: RunId,
        text: Annotated[str, Field(description="What should change, in full.")],
        budget_usd: Budget = None,
        idempotency_key: IdempotencyKey = None,
    ) -> RunState:
        """Start a run that continues an ended one with a further instruction. Poll the new run_id next.

        It costs less than a new submit: it redoes only what the instruction concerns, checks the work again,
        and gives the whole patch.
        """

        def begin(client: Client) -> Run:
            return client.run(run_id).revise(text, budget_usd=budget_usd, idempotency_key=idempotency_key)

        return state_of(self._host.start(begin).summary())

    def deliver(
        self,
        run_id: RunId,
        *,
        follow: Annotated[
            bool,
            Field(description="Revise it for red checks, review comments and conflicts. That costs money."),
        ] = False,
        draft: bool = False,
        base: Annotated[str | None, Field(description="The branch to merge into.")] = None,
        branch: Annotated[str | None, Field(description="The branch to make.")] = None,
        review: Annotated[
            int | None, Field(ge=1, description="Post the findings on this pull request instead.")
        ] = None,
        together: Annotated[
            bool, Field(description="A batch's items of one repository share a pull request.")
        ] = False,
        force: Annotated[bool, Field(description="Deliver a run that did not pass, as a draft.")] = False,
    ) -> RunState:
        """Push a run's patch to a branch, and open or update its pull request. Call poll next, for its url.

        Others see it, so only where your user has asked for it. Repeating it gives the same pull request.
        """
        run = self._run(run_id)
        summary = run.deliver(
            follow=follow,
            draft=draft,
            base=base,
            branch=branch,
            review=review,
            together=together,
            force=force,
        )
        self._host.deliver(run)
        return self._state(summary, self._host.why_unserved(run_id))

    def accounts(self) -> AccountList:
        """Show each account's use, how much of its plan is left, and what a limit has paused until when."""
        return AccountList(accounts=self._host.client().accounts())

    def answer(
        self,
        run_id: RunId,
        answers: Annotated[
            dict[str, str] | None,
            Field(
                description="By question id: an option's number from 1, or words. "
                "A number in double quotes is words."
            ),
        ] = None,
        assume: Annotated[bool, Field(description="Take the recommendation where none is given.")] = False,
        approve: Annotated[
            bool, Field(description="Approve the plan, or accept the changes to tests.")
        ] = False,
        refuse: Annotated[
            bool, Field(description="Refuse the changes to tests: the work is redone.")
        ] = False,
    ) -> RunState:
        """Answer a waiting run's questions, approve its plan, or settle its changes to tests. Call poll next.

        Where the choice is your user's, ask them first.
        """
        if bool(answers or assume) + approve + refuse != 1:
            raise InvalidInput("Give answers or assume for questions, or else one of approve and refuse.")
        if approve or refuse:
            return self._go_on(run_id, Run.approve if approve else Run.refuse)
        return self._go_on(run_id, lambda run: run.answer(answers or {}, assume=assume))

    def _state(self, summary: Summary, unserved: str | None = None) -> RunState:
        return state_of(summary, unserved, carried=self._host.deliveries.carries(summary.run_id))

    def _run(self, run_id: str) -> Run:
        return self._host.client().run(run_id)

    def _go_on(self, run_id: str, act: Callable[[Run], None]) -> RunState:
        run = self._run(run_id)

        def begin(_: Client) -> Run:
            act(run)
            return run

        return state_of(self._host.start(begin, run).summary())
