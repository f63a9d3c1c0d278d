"""The Celery tasks. Those that the fleet sends carry ids only. All hand over to the node at once."""

import logging
from contextlib import suppress
from typing import Any

from celery import Celery, Task
from celery.exceptions import Ignore, Reject

from okstra_workers.config.logs import log_fields
from okstra_workers.model.errors import LedgerFull, Unreachable
from okstra_workers.worker.celery import internals
from okstra_workers.worker.celery.dispatch import ADJUDICATE_TASK, STEP_TASK, VOTE_TASK
from okstra_workers.worker.node import Node
from okstra_workers.worker.producers import accept_job, checked_run_id

SUBMIT_TASK = "okstra.submit"
_STORE_PAUSE_SECONDS = 3

log = logging.getLogger(__name__)


class AttemptFailed(Exception):
    """Shows a failed call as a failure in Flower. It holds the error class alone, never a model's words."""


def register_tasks(app: Celery, node: Node) -> None:
    counting: Any = internals.ChordBackend(app.backend)
    unacked = internals.UnackedRequest

    @app.task(name=STEP_TASK, shared=False, ignore_result=True, throws=(AttemptFailed,), Request=unacked)
    def step(run_id: str, attempt_id: str) -> str:
        ended = node.attempts.make(run_id, attempt_id)
        if ended.error_class:
            raise AttemptFailed(ended.error_class)
        return "completed" if ended.claimed else "not claimed"

    @app.task(name=VOTE_TASK, shared=False, bind=True, backend=counting)
    def vote(task: "Task[Any, Any]", run_id: str, attempt_id: str) -> str:
        """A chord's header. It counts only once the ledger holds the vote's final outcome."""
        ended = node.attempts.make(run_id, attempt_id)
        if ended.final and not ended.error_class:
            return "completed"
        if ended.final:
            internals.count_in_chord(task)
        if ended.claimed:
            failure = AttemptFailed(ended.error_class or "bad_structured_output")
            with suppress(Exception):  # the event is for Flower alone, and the broker may be away
                task.send_event("task-failed", exception=repr(failure), traceback="", retry=False)
        raise Ignore

    @app.task(name=ADJUDICATE_TASK, shared=False, ignore_result=True)
    def adjudicate(run_id: str) -> None:
        with suppress(Unreachable):  # the sweeper will do it
            node.coordinator.adjudicate(run_id)

    # Acknowledged late: until the run is in the ledger, the message is the only copy of the job.
    @app.task(
        name=SUBMIT_TASK,
        shared=False,
        bind=True,
        acks_late=True,
        throws=(ValueError,),
        Request=internals.RedactedRequest,
    )
    def submit(task: "Task[Any, Any]", /, *args: Any, **kwargs: Any) -> str:
        try:
            run_id = checked_run_id(task.request.id)
        except ValueError as refusal:
            log.warning("%s", refusal)
            raise
        traceparent = (task.request.headers or {}).get("traceparent")
        try:
            with log_fields(runId=run_id):
                node.outages.retry(lambda: accept_job(node.operations, run_id, args, kwargs, traceparent))
        except (Unreachable, LedgerFull):  # left for another worker, or for later
            node.outages.store.works.wait(_STORE_PAUSE_SECONDS)
            raise Reject(requeue=True) from None
        return run_id
