"""The one family of exceptions that reaches users."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    place: str
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class OkstraError(Exception):
    """Its message names the cause and the fix, and is shown without a traceback."""

    exit_code = 5


class InvalidInput(OkstraError):
    """A wrong job, configuration or argument. Carries every problem, each with its place."""

    exit_code = 2

    def __init__(self, summary: str, problems: Iterable[Problem] = ()) -> None:
        self.summary = summary
        self.problems = list(problems)
        super().__init__("\n".join([summary, *(f"  {problem}" for problem in self.problems)]))


class NotFound(InvalidInput):
    """No run, attempt or worker has that id."""


class Conflict(InvalidInput):
    """The request is well formed, but the run's state does not allow it."""


class Forbidden(InvalidInput):
    """The caller's token is missing, wrong, or does not allow this."""


class Unauthorized(Forbidden):
    """The token is missing or unknown."""


class TooLarge(InvalidInput):
    """The body is over its route's limit."""


class OverLimit(OkstraError):
    """The caller has used up its rate, or its spend for the day."""

    def __init__(self, message: str, retry_after: int = 60) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unreachable(OkstraError):
    """Redis, the store or the API does not answer."""

    exit_code = 4


class StoreUnavailable(Unreachable):
    """The store is slow, full or away."""


class ForgeAway(OkstraError):
    """A forge or a remote is down, or is limiting us. It is waited for."""

    exit_code = 4

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """In seconds, where a limit holds back every request with this token."""


class DeliveryRefused(InvalidInput):
    """It cannot be delivered until a person changes something."""


class LedgerFull(OkstraError):
    """Redis is too near its memory limit to take a new job."""


class MachineFault(OkstraError):
    """The worker's machine failed a step, which says nothing about the work."""

    def __init__(self, message: str, output: str = "") -> None:
        """`output` is all that a failed set-up printed. The message has room only for its end."""
        super().__init__(message)
        self.output = output


class WorkspaceUnavailable(OkstraError):
    """A worker could not get the workspace."""


class GateUnavailable(OkstraError):
    """A gate could not be set up or started, so it has said nothing about the work."""

    def __init__(self, message: str, output: str = "") -> None:
        """`output` is all that a failed set-up printed. The message has room only for its end."""
        super().__init__(message)
        self.output = output


class PatchConflict(OkstraError):
    """A patch does not apply on top of those before it. The numbers are places in the list of patches."""

    def __init__(self, later: int, earlier: Iterable[int], paths: Iterable[str]) -> None:
        self.later = later
        self.earlier = list(earlier)
        """Those before it that touch the same paths."""
        self.paths = list(paths)
        super().__init__(f"Two patches conflict in {', '.join(self.paths)}.")


HTTP_ANSWERS: dict[type, tuple[int, str]] = {
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not_found"),
    Conflict: (409, "conflict"),
    TooLarge: (413, "too_large"),
    InvalidInput: (422, "invalid"),
    OverLimit: (429, "over_limit"),
    Unreachable: (503, "unreachable"),
    LedgerFull: (503, "ledger_full"),
}


def http_answer(error: Exception) -> tuple[int, str] | None:
    """Its status and code. None for an error that is the server's own."""
    return next((HTTP_ANSWERS[kind] for kind in type(error).__mro__ if kind in HTTP_ANSWERS), None)
