"""Jobs from plain Celery producers. Nobody may be waiting for a reply, so a refusal becomes a failed run."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from okstra_workers.ledger.database import is_run_id
from okstra_workers.model.errors import InvalidInput, OkstraError, Problem, Unreachable
from okstra_workers.model.job import Job
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.job_reading import read_job
from okstra_workers.service.policy import repos_of

# A URL, or host:path as for scp. Git takes all else for a folder.
_REMOTE_REPO = re.compile(r"(?!file:)[\w.@+-]+:.+", re.IGNORECASE)
_ONE_ARGUMENT = 'It takes one argument, the job: send_task("okstra.submit", args=[{"task": "..."}]).'

log = logging.getLogger(__name__)


def checked_run_id(task_id: object) -> str:
    if isinstance(task_id, str) and is_run_id(task_id):
        return task_id
    # A built-in class, which a producer without this package can raise again.
    raise ValueError(
        f"The task id {task_id!r:.140} cannot be a run's id, so no run was made. "
        "Use up to 128 letters, digits and ._-, and start with no . or -."
    )


def _paths_in(job: Job) -> Iterator[Problem]:
    if job.workspace and job.workspace.path:
        yield Problem("workspace.path", "would be a worker's path; give `repo`, or the `digest` of an upload")
    for place, repo in repos_of(job):
        if not _REMOTE_REPO.fullmatch(repo):
            yield Problem(place, "would be a worker's path; give the URL of a git server")
    for index, attachment in enumerate(job.attachments):
        if attachment.path:
            yield Problem(f"attachments[{index}].path", "would be a worker's path; give an upload's `digest`")


def _job_of(given: Sequence[Any], names: Sequence[str]) -> Job:
    if len(given) != 1 or set(names) - {"job"}:
        raise InvalidInput(f"okstra.submit was given the wrong arguments. {_ONE_ARGUMENT}")
    [data] = given
    job = read_job(data.encode(errors="replace") if isinstance(data, str) else data)
    if problems := list(_paths_in(job)):
        raise InvalidInput("The job is not valid:", problems)
    return job


def _task_in(given: Sequence[Any]) -> str:
    task = given[0].get("task") if given and isinstance(given[0], dict) else None
    return task if isinstance(task, str) else ""


def accept_job(
    operations: DirectOperations,
    run_id: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    traceparent: object,
) -> None:
    """Safe to repeat: an id makes one run."""
    given = [*args, *kwargs.values()]
    try:
        parent = traceparent if isinstance(traceparent, str) else None
        operations.submit(_job_of(given, list(kwargs)), run_id=run_id, traceparent=parent, attended=False)
        log.info("Took run %s from a Celery producer", run_id)
        return
    except Unreachable:
        raise
    except OkstraError as error:
        reasons = str(error)
    except Exception as error:
        log.exception("The job of run %s could not be taken", run_id)
        reasons = f"The worker could not take the job ({type(error).__name__}). Its log has the cause."
    operations.reject(run_id, _task_in(given), reasons)
    log.warning("Refused the job of run %s. `okstra-workers status %s` says why", run_id, run_id)
