"""A batch's items from CSV or TSV, as spreadsheets save them. Raises Unreadable.

Some rows, such as totals and units, are no items, and would each be paid for as one. A word alone proves
nothing: `sum`, `m` and `name` are good values. The rest of the table must bear it out.
"""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from okstra_workers.jobs.tree import MAX_JOB_BYTES, Unreadable
from okstra_workers.model.faults import quoted

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'\A"?sep=(.)"?[,;\t ]*(?=\n)', re.I)
_MOST_TITLE_ROWS = 50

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

NumberedItem = tuple[int, dict[str, str]]
"""With the line that it starts on."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    def at(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


class _Reading(NamedTuple):
    """The file as one separator splits it."""

    rows: list[Row]
    """From the header on."""
    fault: Unreadable | None

    def merit(self, names: Collection[str]) -> tuple[object, ...]:
        if not self.rows:
            return ()
        fits = all(len(row.filled) <= len(self.rows[0].filled) for row in self.rows)
        return *_likeness(self.rows[0], names), self.fault is None, fits


def table_items(text: str, names: Collection[str]) -> list[NumberedItem]:
    """`names` are those that the job uses. They tell the header from a title, and the separator."""
    declared = _DECLARED.match(text)
    lines = [f"{line}\n" for line in _DECLARED.sub("", text).split("\n")]
    readings = [_read(lines, separator, names) for separator in (declared[1] if declared else _SEPARATORS)]
    best = max(readings, key=lambda reading: reading.merit(names))
    if best.fault:
        raise best.fault
    if not best.rows:
        return []
    header, *rows = best.rows
    columns = _columns(header, rows)
    return [(row.line, _item(row, columns, names)) for row in _item_rows(header, rows, columns)]


def _likeness(row: Row, names: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header. A name in another case counts, so that the error can say so."""
    cells = {cell.casefold() for cell in row.filled}
    width = max(index for index, cell in enumerate(row.cells) if cell.strip())
    return sum(name.casefold() in cells for name in names), width


def _read(lines: list[str], separator: str, names: Collection[str]) -> _Reading:
    rows, fault = _rows(lines, separator)
    top = rows[:_MOST_TITLE_ROWS]
    header = max(top, key=lambda row: _likeness(row, names), default=None)
    if header and not _likeness(header, names)[0]:
        # With no name to go by, only a lone cell above a wider table is taken for a title.
        header = next((row for row in top if len(row.filled) > 1), top[0])
    return _Reading(rows[rows.index(header) :] if header else [], fault)


def _rows(lines: list[str], separator: str) -> tuple[list[Row], Unreadable | None]:
    """Those before a fault are kept."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_JOB_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, start = [], 0
    try:
        for cells in reader:
            typed = "".join(lines[start : reader.line_num])
            if (row := Row(start + 1, [_trimmed(cell, typed) for cell in cells])).filled:
                rows.append(row)
            start = reader.line_num
    except csv.Error:
        message = 'a quote is not closed, or text follows it; inside quotes, write a quote as ""'
        return rows, Unreadable(message, start + 1)
    return rows, None


def _trimmed(cell: str, typed: str) -> str:
    """Space around a value is padding, unless it is inside quotes."""
    bare = cell.strip()
    return cell if bare != cell and '"' + cell.replace('"', '""') + '"' in typed else bare


def _columns(header: Row, rows: list[Row]) -> dict[int, str]:
    for name, count in Counter(header.filled).items():
        if count > 1:
            raise Unreadable(f"{count} columns are named {quoted(name)}; rename or remove one", header.line)
    columns = {index: cell.strip() for index, cell in enumerate(header.cells) if cell.strip()}
    is_numbered = all(row.cells[0].isdigit() for row in rows)  # as data frames are saved
    for row in rows:
        for index, cell in enumerate(row.cells):
            if cell.strip() and index not in columns and not (index == 0 and is_numbered):
                raise Unreadable(
                    f"{quoted(cell)} is in column {index + 1}, which the header on line {header.line} does "
                    "not name; name the column, or put quotes around a value that holds the separator",
                    row.line,
                )
    return columns


def _item(row: Row, columns: dict[int, str], names: Collection[str]) -> dict[str, str]:
    cut = [name for index, name in columns.items() if index >= len(row.cells)]
    # Some programs leave out the empty cells at a row's end. A lone cell is more often a note.
    if cut and (len(row.cells) == 1 or any(name in names for name in cut)):
        message = f"ends before the column {quoted(cut[0])}; complete the row, or remove it if it is no item"
        raise Unreadable(message, row.line)
    return {name: row.cells[index] if index < len(row.cells) else "" for index, name in columns.items()}


def _item_rows(header: Row, rows: list[Row], columns: Collection[int]) -> list[Row]:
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
