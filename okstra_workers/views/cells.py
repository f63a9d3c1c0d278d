"""Anybody's text, made to stay text in a terminal, in a spreadsheet or in Markdown."""

import re
from collections.abc import Iterable, Sequence

# C0 but for tab and newline, DEL and C1, line separators, bidi controls, and lone surrogates.
CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_RUNS_OF_CONTROLS = re.compile(f"{CONTROLS.pattern}+")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# Also after whatever a spreadsheet may split at, as some locales do at semicolons, heedless of our quotes.
_FORMULA = re.compile(
    r'\A(?=[\t\r])|(?:\A|(?<=[;\t\r\n]))(?=(?:"|[^\S\t\r\n])*+[=+\-@\uff1d\uff0b\uff0d\uff20])'
)
_MARKUP = re.compile(r"[\\`*\[\]|#~$!{}]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def as_text(text: str) -> str:
    """The text with every character that could steer a terminal written as an escape, like `\\x1b`."""
    return _RUNS_OF_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Safe text that cannot pass for a line of ours, cut to `width` characters."""
    line = " ".join(as_text(text).split())
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def columns(rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Rows as aligned columns. Those numbered in `right` are aligned right."""
    from rich.cells import cell_len

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = set(right)

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in numeric else cell + padding

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)


def indented(text: str) -> str:
    return "\n".join(f"  {line}" if line else "" for line in as_text(text).split("\n"))


def bullet(text: str) -> str:
    return f"  - {one_line(text, 1000)}"


def csv_text(text: str) -> str:
    """With `'` before what would be taken for a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def markdown_text(text: object) -> str:
    """On one line, and escaped so that it adds no markup in any dialect."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split())).translate(_ENTITIES)
