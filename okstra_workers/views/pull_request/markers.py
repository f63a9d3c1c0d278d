"""The hidden last line by which we know our own comments. Their author cannot tell: it may be a person too.

Anybody can type one. It may keep a comment from being obeyed, but proves nothing unless its author may write.
"""

import re
from urllib.parse import quote, unquote

_MARKER = re.compile(r"<!-- okstra-workers((?: [\w%.~:/-]+)*) -->")


def marked(text: str, *keys: str) -> str:
    """A key says what the text is for, so that it is not posted again after a crash."""
    spelt = "".join(" " + quote(key, safe=":/").replace("--", "-%2D") for key in keys if key)
    return f"{text.rstrip()}\n\n<!-- okstra-workers{spelt} -->"


def _marker(body: str) -> re.Match[str] | None:
    """A quoted one is indented or has a `>`, and a pasted one is followed by what the person adds."""
    return _MARKER.fullmatch(body.rstrip().rpartition("\n")[2])


def is_ours(body: str) -> bool:
    return _marker(body) is not None


def keys_in(body: str) -> set[str]:
    marker = _marker(body)
    return set(map(unquote, marker[1].split())) if marker else set()
