"""Reading a job for somebody else, as a server does. No job can then hold it up, or bring it down."""

from collections.abc import Callable
from typing import Any

from okstra_workers.jobs.checks import plan_faults
from okstra_workers.jobs.lists import read_lists
from okstra_workers.jobs.reading import parse_job, parse_job_bytes
from okstra_workers.jobs.tree import Unreadable, plain
from okstra_workers.model.bounded import Answer, Overrun
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import Fault
from okstra_workers.model.job import Job
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.process.checkers import bounded

_SECONDS, _SECONDS_A_MIB = 10, 10
_MOST_PROBLEMS = 1000
_BAD_JOB, _BAD_PLAN = "The job is not valid:", "The edited plan cannot be used."


def read_job(given: object) -> Job:
    """From YAML or JSON as bytes, or from plain data."""
    if isinstance(given, bytes):
        return _in_time(_BAD_JOB, parse_job_bytes, given, len(given))
    fields = _plain(_BAD_JOB, given)
    return _in_time(_BAD_JOB, parse_job, fields, len(repr(fields)))


def check_plan(plan: ProposedPlan) -> None:
    """What can be told of an edited plan without its run."""
    fields = _plain(_BAD_PLAN, {"packets": plan.packets})
    _in_time(_BAD_PLAN, _check_packets, fields, len(repr(fields)))


def _plain(summary: str, given: object) -> Any:
    try:
        return plain(given)
    except Unreadable as error:
        raise InvalidInput(summary, [Problem("", error.message)]) from None


def _check_packets(fields: dict[str, Any]) -> None:
    if faults := [*read_lists(fields), *plan_faults(fields)]:
        raise InvalidInput(_BAD_PLAN, map(Fault.problem, faults))


def _in_time(summary: str, check: Callable[[Any], Answer], given: object, size: int) -> Answer:
    seconds = _SECONDS + (_SECONDS_A_MIB * size >> 20)
    try:
        answer: Answer = bounded(seconds, _with_few_problems, check, given)
        return answer
    except Overrun as overrun:
        message = (
            f"checking it took over {seconds} s of processor time, or too much memory; "
            f"make {overrun.subject or 'its lists and globs'} smaller, or split the job"
        )
        raise InvalidInput(summary, [Problem("", message)]) from None


def _with_few_problems(check: Callable[[Any], Answer], given: object) -> Answer:
    try:
        return check(given)
    except InvalidInput as invalid:
        if (more := len(invalid.problems) - _MOST_PROBLEMS) <= 0:
            raise
        shown = [*invalid.problems[:_MOST_PROBLEMS], Problem("", f"and {more:,} more problems")]
        raise InvalidInput(invalid.summary, shown) from None
