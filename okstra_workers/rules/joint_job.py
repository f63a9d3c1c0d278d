"""One job for the items that share a pull request. A comment on it may concern any of them."""

from collections.abc import Iterable, Sequence

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import MAX_CRITERIA, MAX_SHELL_LINES, Job, access_of, configured_gates

_LINE_CHARACTERS = 16_000
_TASK_CHARACTERS = 100_000


def _union(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(each for listed in lists for each in listed))


def _globs(lists: Iterable[Sequence[str]]) -> list[str]:
    """What any of them takes out stays out."""
    return sorted(_union(lists), key=lambda glob: glob.startswith("!"))


def _write_paths(job: Job) -> list[str]:
    """The job's, or else its packets', if each that writes has some."""
    own = [packet.write_paths for packet in job.packets if (packet.access or access_of(job)) == "write"]
    return job.write_paths or (_globs(own) if all(own) else [])


def _shell_lines(lines: list[str], field: str) -> list[str]:
    """Where a job cannot hold so many, several become one."""
    if len(lines) <= MAX_SHELL_LINES:
        return lines
    joined = [""]
    for part in (f"(\n{line}\n)" for line in lines):
        if len(joined[-1]) + len(part) + len(" && ") > _LINE_CHARACTERS:
            joined.append("")
        joined[-1] += f" && {part}" if joined[-1] else part
    if len(joined) > MAX_SHELL_LINES or not all(0 < len(line) <= _LINE_CHARACTERS for line in joined):
        raise InvalidInput(f"Its items' `{field}` lines are too many for one revision.")
    return joined


def joint_job(jobs: Sequence[Job]) -> Job:
    """It has one packet, must pass every item's checks, and may change what any of them may."""
    first, tasks = jobs[0], _union([job.task] for job in jobs)
    task = f"The pull request holds the work of {len(jobs):,} items. Their tasks were:"
    for at, each in enumerate(tasks):
        if len(task) + len(each) > _TASK_CHARACTERS and at:
            task += f"\n\n{len(tasks) - at:,} more are like these."
            break
        task += f"\n\n{at + 1}. {each}"
    criteria = _union(job.criteria for job in jobs)
    if len(criteria) > MAX_CRITERIA:
        criteria = [each for each in criteria if all(each in job.criteria for job in jobs)]
    writable = list(map(_write_paths, jobs))
    fields = {
        "task": task,
        "criteria": criteria,
        "write_paths": _globs(writable) if all(writable) else [],
        "protected_paths": _union(job.protected_paths for job in jobs),
        "gates": _union(map(configured_gates, jobs)),
        "check": _shell_lines(_union(job.check for job in jobs), "check"),
        "setup": first.setup and _shell_lines(_union(job.setup or [] for job in jobs), "setup"),
        "labels": {k: v for k, v in first.labels.items() if all(job.labels.get(k) == v for job in jobs)},
        "max_packets": 1,
        **{name: [] for name in ("packets", "role_slots", "edges")},
        **dict.fromkeys(("output_schema", "synthesize", "synthesis_brief", "approve", "imported")),
    }
    return first.model_copy(update=fields)
