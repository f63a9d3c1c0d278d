"""What a job with `revises` may set, and the job that it makes of the earlier run's."""

from collections.abc import Iterator
from typing import Any

from okstra_workers.jobs.deliveries import delivery_faults
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import Fault
from okstra_workers.model.job import (
    MAX_ATTACHMENTS,
    MAX_CRITERIA,
    MAX_SHELL_LINES,
    Job,
    check_names,
    configured_gates,
)

_REPLACED = (
    *("verify", "quorum", "citations", "test_changes", "known_failures", "clarifications"),
    *("callback_url", "priority", "max_parallel", "deadline_seconds"),
)
_ADDED = {"criteria": MAX_CRITERIA, "check": MAX_SHELL_LINES, "attachments": MAX_ATTACHMENTS}
_OWN = {"task", "revises", "roles", "budget", "labels", "deliver", *_REPLACED, *_ADDED}


def revision_faults(job: Job) -> Iterator[Fault]:
    for name, field in Job.model_fields.items():
        if name not in _OWN and getattr(job, name) != field.get_default(call_default_factory=True):
            message = (
                "cannot be set with revises, which keeps the earlier run's; remove it, or start a new job"
            )
            yield Fault((field.alias or name,), message)


def revised_job(earlier: Job, revision: Job) -> Job:
    """It keeps the earlier task. Raises InvalidInput where the two do not go together."""
    given = {name for name in revision.model_fields_set if getattr(revision, name) is not None}
    fields: dict[str, Any] = {name: getattr(revision, name) for name in given.intersection(_REPLACED)}
    for name in ("roles", "budget"):
        own = getattr(revision, name).model_dump(exclude_defaults=True, by_alias=False)
        fields[name] = getattr(earlier, name).model_copy(update=own)
    fields["labels"] = earlier.labels | revision.labels
    if (
        (had_terms := earlier.deliver)
        and revision.deliver
        and not (had_terms.review or revision.deliver.review)
    ):
        fields["deliver"] = had_terms.model_copy(
            update=revision.deliver.model_dump(exclude_defaults=True, by_alias=False)
        )
    elif revision.deliver:
        fields["deliver"] = revision.deliver
    for name, most in _ADDED.items():
        had = getattr(earlier, name)
        fields[name] = [*had, *(each for each in getattr(revision, name) if each not in had)]
        if len(fields[name]) > most:
            raise _refusal(
                name, f"would make {len(fields[name])} with the earlier run's; the limit is {most}"
            )
    job = earlier.model_copy(update=fields | {"revises": revision.revises, "reuse": None})
    if revision.check and not job.workspace:
        raise _refusal("check", "needs a workspace, and the earlier run has none; remove it")
    if taken := set(configured_gates(job)).intersection(check_names(len(job.check))):
        raise _refusal("check", f"would be named '{min(taken)}', as a gate of the earlier run is; remove it")
    if revision.deliver and not job.workspace:
        raise _refusal("deliver", "needs a workspace, and the earlier run has none; remove it")
    if revision.deliver and (faults := delivery_faults(job, is_item=bool(had_terms and had_terms.together))):
        raise InvalidInput("The revision is not valid:", map(Fault.problem, faults))
    return job


def _refusal(field: str, message: str) -> InvalidInput:
    return InvalidInput("The revision is not valid:", [Problem(field, message)])
