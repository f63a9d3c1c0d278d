"""What a program printed for a terminal, as the text that a person saw there."""

import re
from collections.abc import Sequence

from okstra_workers.model.codes import PROGRAM
from okstra_workers.views.cells import as_text

_ID = r"(\S+)"
_SEQUENCES = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+(?:[@-~]|$)"  # colours and moves, also where a cut has taken their end
    r"|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[()][0-9A-B]|\x1b[78=>M]",
    re.MULTILINE,
)


def without_colours(text: str) -> str:
    """A line that was written over stays, as a line of its own. Other controls are spelt out."""
    return as_text(re.sub(r"\r++\n?", "\n", _SEQUENCES.sub("", text)))


def way_to_all_of(run_id: str, attempt_id: str) -> str:
    return f"For all of its output: {PROGRAM} logs {run_id} --attempt {attempt_id}"


def attempt_named_by(message: str) -> Sequence[str]:
    """The run and the attempt, where it ends in the way to all of an output. A page links to that."""
    found = re.search(rf"\n{way_to_all_of(_ID, _ID)}\Z", message)
    return found.groups() if found else ()


def lacks_its_middle(output: str) -> bool:
    return re.search(r"\n\[[\d,]+ bytes left out\]\n", output) is not None
