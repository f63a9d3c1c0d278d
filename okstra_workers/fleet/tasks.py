"""The Celery tasks. They carry ids only, and hand over to the node at once."""

from typing import Any

from celery import Celery, Task
from celery.exceptions import Ignore

from okstra_workers.fleet.celery_internals import count_in_chord
from okstra_workers.fleet.dispatch import ADJUDICATE_TASK, STEP_TASK, VOTE_TASK
from okstra_workers.fleet.node import Node


class AttemptFailed(Exception):
    """Shows a failed call as a failure in Flower. It holds the error class alone, never a model's words."""


def register_tasks(app: Celery, node: Node) -> None:
    @app.task(name=STEP_TASK, shared=False, ignore_result=True, throws=(AttemptFailed,))
    def step(run_id: str, attempt_id: str) -> str:
        ended = node.attempts.make(run_id, attempt_id)
        if ended.error_class:
            raise AttemptFailed(ended.error_class)
        return "completed" if ended.claimed else "not claimed"

    @app.task(name=VOTE_TASK, shared=False, bind=True)
    def vote(task: "Task[Any, Any]", run_id: str, attempt_id: str) -> str:
        """A chord's header. It counts only once the ledger holds the vote's final outcome."""
        ended = node.attempts.make(run_id, attempt_id)
        if ended.final and not ended.error_class:
            return "completed"
        if ended.final:
            count_in_chord(task)
        if ended.claimed:
            failure = AttemptFailed(ended.error_class or "bad_structured_output")
            task.send_event("task-failed", exception=repr(failure), traceback="", retry=False)
        raise Ignore

    @app.task(name=ADJUDICATE_TASK, shared=False, ignore_result=True)
    def adjudicate(run_id: str) -> None:
        node.coordinator.adjudicate(run_id)
