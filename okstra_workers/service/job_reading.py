"""Reading a job for somebody else, as a server does. No job can then hold it up, or bring it down."""

from okstra_workers.jobs.reading import parse_job, parse_job_bytes
from okstra_workers.model.bounded import Overrun
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Job
from okstra_workers.process.checkers import bounded

_SECONDS, _SECONDS_A_MIB = 10, 3
_MOST_PROBLEMS = 1000


def read_job(given: object) -> Job:
    """From YAML or JSON as bytes, or from plain data."""
    size = len(given if isinstance(given, bytes) else repr(given))
    seconds = _SECONDS + _SECONDS_A_MIB * (size >> 20)
    try:
        return bounded(seconds, _parsed, given)
    except Overrun as overrun:
        message = (
            f"checking it took over {seconds} s of processor time, or too much memory; "
            f"make {overrun.subject or 'its schemas and lists'} smaller, or split the job"
        )
        raise InvalidInput("The job is not valid:", [Problem("", message)]) from None


def _parsed(given: object) -> Job:
    try:
        return parse_job_bytes(given) if isinstance(given, bytes) else parse_job(given)
    except InvalidInput as invalid:
        if (more := len(invalid.problems) - _MOST_PROBLEMS) <= 0:
            raise
        shown = [*invalid.problems[:_MOST_PROBLEMS], Problem("", f"and {more:,} more problems")]
        raise InvalidInput(invalid.summary, shown) from None
