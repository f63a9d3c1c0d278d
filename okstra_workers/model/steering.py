"""What `tell` and `diff` answer."""

from pydantic import Field

from okstra_workers.model.base import Document, empty_list

MAX_INSTRUCTION_CHARACTERS = 10_000
MAX_INSTRUCTIONS = 50
"""That one run can be told."""


class Told(Document):
    """An instruction that a run has taken, and who will hear it."""

    run_id: str
    packet_id: str | None = None
    running_calls: int = Field(default=0, description="How many calls stop now, and go on with it.")
    repeated_votes: int = Field(default=0, description="How many verifiers had voted, and are asked again.")
    finished: list[str] = empty_list(
        "The packets or items that it concerns, and that had finished without it."
    )
    message: str = Field(description="Who will hear it, and who will not.")


class LeftOut(Document):
    packet_id: str
    reason: str = Field(description="Why its changes are not in the patch, as a sentence.")


class WorkSoFar(Document):
    """A run's changes as one patch, which `git apply` takes on the files that the run was given."""

    run_id: str
    patch: str = Field(default="", description="Empty if nothing has changed.")
    finished: bool = Field(
        default=False,
        description="Whether this is the result of a run that ended as `passed` or `unverified`. "
        "Otherwise it is unfinished: it may be half written, or may have been rejected.",
    )
    rejected: bool = Field(
        default=False,
        description="Whether the run failed because a verifier, a gate or a person rejected it.",
    )
    changed_files: list[str] = empty_list()
    left_out: list[LeftOut] = empty_list("The packets whose changes conflict with the others', or are lost.")
