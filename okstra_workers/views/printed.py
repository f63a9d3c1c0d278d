"""What a program printed for a terminal, as the text that a person saw there."""

import re

from okstra_workers.views.cells import as_text

_SEQUENCES = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+(?:[@-~]|$)"  # colours and moves, also where a cut has taken their end
    r"|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[()][0-9A-B]|\x1b[78=>M]",
    re.MULTILINE,
)


def without_colours(text: str) -> str:
    """A line that was written over stays, as a line of its own. Other controls are spelt out."""
    return as_text(re.sub(r"\r++\n?", "\n", _SEQUENCES.sub("", text)))


def lacks_its_middle(output: str) -> bool:
    return re.search(r"\n\[[\d,]+ bytes left out\]\n", output) is not None
