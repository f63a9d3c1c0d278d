"""The rows of a table that are no items, and would each be paid for as one. Raises Unreadable.

A word alone proves nothing: `sum`, `m` and `name` are good values. The rest of the table must bear it out.
"""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from okstra_workers.jobs.tree import Unreadable
from okstra_workers.model.faults import quoted

_DASHES = "-\u2013\u2014"
_FIGURE = re.compile(r"[-+(]?[$€£¥]? ?\.?\d[\d.,'\s/:TZeE+-]*[%$€£¥)]?")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_ONE_UNIT = (
    r"[nµμumckMGT]?(?:m|g|s|l|B|iB|b|Hz|W|Wh|V|A|J|N|Pa)[23²³]?|[kKM]?[$€£¥]|[%#‰]|°[CF]?|USD|EUR|GBP|JPY|CHF"
    r"|h|hr|min|sec|lb|oz|ft|in|mi|t|px|pc|ppm|rpm|second|minute|hour|day|week|month|year|byte|line|unit"
    r"|count|percent|number|int|integer|float|date|[YMD][YMD./-]{5,}"
)
_UNIT = re.compile(rf"(in )?(?:{_ONE_UNIT})s?(/(?:{_ONE_UNIT}))?|{_BRACKETED.pattern}", re.I)
_NO_UNIT = re.compile(rf"[{_DASHES}]?|units?:?|text|string|{_BRACKETED.pattern}", re.I)
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?", re.I)
_SUM = re.compile(r"(sum|summe|gesamt|somme|suma|totale|totaal|итого|合计|合計|总计|합계):?", re.I)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    def at(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


def item_rows(header: Row, rows: list[Row], columns: Collection[int]) -> list[Row]:
    for row in rows:
        _refuse_markup(header, row)
    if len(rows) < 2:
        return rows
    *above, last = rows
    if _is_total(last, above, columns) or _is_note(last, above):
        message = f"{quoted(last.filled[0])} looks like a total or a note below the table; remove the row"
        raise Unreadable(f"{message} or, if it is an item, move it up", last.line)
    return rows[1:] if _holds_units(rows[0], rows[1:], columns) else rows


def _refuse_markup(header: Row, row: Row) -> None:
    # Joined files repeat the header. In one column, only the second file's byte order mark shows that.
    is_header = [cell.strip('\ufeff"') for cell in row.filled] == header.filled
    if is_header and (len(row.filled) > 1 or row.cells[0].startswith("\ufeff")):
        raise Unreadable("repeats the header; remove it or, if it is an item, use a JSON file", row.line)
    if row.filled == ["```"]:
        raise Unreadable("remove the Markdown fence (```)", row.line)
    if all(re.fullmatch(r":?-{3,}:?", cell) for cell in row.filled):
        raise Unreadable("is a rule, not an item; remove it", row.line)


def _holds_figures(rows: Sequence[Row], index: int) -> bool:
    cells = [cell for row in rows if (cell := row.at(index))]
    return 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) > len(cells)


def _holds_units(first: Row, below: Sequence[Row], columns: Collection[int]) -> bool:
    figures = [index for index in columns if _holds_figures(below, index)]
    if any(_FIGURE.fullmatch(first.at(index)) for index in figures):
        return False
    words = [first.at(index) for index in figures if first.at(index).strip(_DASHES)]
    units = [word for word in words if _UNIT.fullmatch(word) and word.lower() != "n/a"]
    others = [first.at(index) for index in columns if index not in figures]
    is_nameless = len(columns) > 1 and all(map(_NO_UNIT.fullmatch, others))
    is_dashes = not "".join(first.cells).strip(_DASHES)
    if is_nameless and units == words and (units or is_dashes):
        return True
    bracketed = [all(map(_BRACKETED.fullmatch, row.filled)) for row in (first, *below)]
    if units or (is_nameless and words) or (len(columns) > 1 and bracketed[0] and not any(bracketed[1:])):
        message = f"{quoted((units or words or first.filled)[0])} looks like a unit; remove the row"
        raise Unreadable(f"{message} or, if it is an item, move it down", first.line)
    return False


def _is_total(last: Row, above: Sequence[Row], columns: Collection[int]) -> bool:
    label = last.filled[0]
    gaps = {index for index in columns if not last.at(index) and all(row.at(index) for row in above)}
    if any(_adds_up(last, above, index) for index in columns):
        is_unlabelled = bool(gaps) and len(above) > 1 and all(map(_FIGURE.fullmatch, last.filled))
        return bool(_TOTAL.fullmatch(label) or _SUM.fullmatch(label) or is_unlabelled)
    return bool(_TOTAL.fullmatch(label) and not label.islower() and gaps)


def _adds_up(last: Row, above: Sequence[Row], index: int) -> bool:
    cells = [cell for row in (*above, last) if (cell := row.at(index))]
    if last.at(index).upper().startswith(("=SUM(", "=SUBTOTAL(")):
        return not any(cell.startswith("=") for cell in cells[:-1])
    if not last.at(index) or len(cells) < 3 or not all(map(_FIGURE.fullmatch, cells)):
        return False
    for point in ".,":
        try:
            *parts, total = (float(re.sub(rf"[^-\d{point}]", "", cell).replace(",", ".")) for cell in cells)
        except ValueError:
            continue
        # 1, 2, 3 is a numbering.
        if total and parts != [1, 2] and total not in parts and math.isclose(sum(parts), total, rel_tol=1e-3):
            return True
    return False


def _is_note(last: Row, above: Sequence[Row]) -> bool:
    """A lone cell, set apart from a wider table."""
    is_apart = last.line > above[-1].line + "".join(above[-1].cells).count("\n") + 1
    return is_apart and len(last.filled) == 1 and all(len(row.filled) > 1 for row in above)
