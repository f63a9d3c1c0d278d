"""A batch's items from CSV or TSV, as spreadsheets save them. Raises Unreadable."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from okstra_workers.jobs.item_rows import Row, item_rows
from okstra_workers.jobs.tree import MAX_JOB_BYTES, Unreadable
from okstra_workers.model.faults import quoted

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'\A"?sep=(.)"?[,;\t ]*(?=\n)', re.I)
_MOST_TITLE_ROWS = 50

NumberedItem = tuple[int, dict[str, str]]
"""With the line that it starts on."""


@dataclass(frozen=True)
class _Reading:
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
    return [(row.line, _item(row, columns, names)) for row in item_rows(header, rows, columns)]


def _likeness(row: Row, names: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header. A name in another case counts, so that the error can say so."""
    cells = {cell.casefold() for cell in row.filled}
    width = max(index for index, cell in enumerate(row.cells) if cell.strip())
    return sum(name.casefold() in cells for name in names), width


def _read(lines: list[str], separator: str, names: Collection[str]) -> _Reading:
    rows, fault = [], None
    try:
        for row in _rows(lines, separator):  # those before a fault are kept
            rows.append(row)
    except Unreadable as error:
        fault = error
    top = rows[:_MOST_TITLE_ROWS]
    header = max(top, key=lambda row: _likeness(row, names), default=None)
    if header and not _likeness(header, names)[0]:
        # With no name to go by, only a lone cell above a wider table is taken for a title.
        header = next((row for row in top if len(row.filled) > 1), top[0])
    return _Reading(rows[rows.index(header) :] if header else [], fault)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_JOB_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 0
    try:
        for cells in reader:
            typed = "".join(lines[start : reader.line_num])
            if (row := Row(start + 1, [_trimmed(cell, typed) for cell in cells])).filled:
                yield row
            start = reader.line_num
    except csv.Error:
        message = 'a quote is not closed, or text follows it; inside quotes, write a quote as ""'
        raise Unreadable(message, start + 1) from None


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
