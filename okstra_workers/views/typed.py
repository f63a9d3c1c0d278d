"""Typed output as a person reads it: findings in a table, the gravest first, and the rest under its names."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from okstra_workers.model.receipt import Receipt
from okstra_workers.views.blocks import Block, Cell, Heading, Items, Status, Table, Text
from okstra_workers.views.findings import TONES, Finding, gravest_first, label_of, lists_of_findings, text_of
from okstra_workers.views.sign_off import without_sign_off

_MOST_COLUMNS = 6
_MOST_DETAIL_COLUMNS = 3


def output_blocks(run: Receipt, *, is_batch: bool) -> Iterator[Block]:
    """A batch's output holds its items' data already."""
    if run.data is not None and not (is_batch and run.output):
        yield from data_blocks(run.data)
    elif run.output:
        yield from _findings(run.data)
        yield Text(without_sign_off(run.output), "prose")


def data_blocks(data: Any) -> Iterator[Block]:
    """Nothing is left out. What is too deep for a table stays JSON."""
    if not (isinstance(data, dict) and data):
        yield from _value(data)
        return
    rest = dict(data)
    if isinstance(rest.get("summary"), str):
        yield Text(rest.pop("summary"), "prose")
    for (*outer, name), findings in lists_of_findings(data).items():
        if outer:
            rest[outer[0]] = {key: each for key, each in rest[outer[0]].items() if key != name}
        if not (outer and rest[outer[0]]):
            del rest[outer[0] if outer else name]
        yield from _findings({"findings": findings}, label_of(name))
    for name, value in rest.items():
        yield Heading(label_of(name))
        yield from _value(value)


def _findings(data: Any, title: str = "Findings") -> Iterator[Block]:
    """Of a batch, those of all items together."""
    if (findings := gravest_first(data)) is not None:
        yield Heading(title)
        yield _findings_table(findings) if findings else Text("None.")


def _findings_table(findings: Sequence[Finding]) -> Table:
    labels = list(dict.fromkeys(label for each in findings for label, _ in each.details))

    def cells(finding: Finding) -> dict[str, Cell]:
        row: dict[str, Cell] = {
            "Severity": finding.severity and Status(finding.severity, TONES[finding.level]),
            "Item": finding.item,
            "Place": "\n".join(map(str, finding.places)),
            "Finding": finding.summary + f" ({finding.rule})" * bool(finding.rule),
        }
        if len(labels) > _MOST_DETAIL_COLUMNS or row.keys() & labels:
            return row | {"Details": "\n".join(f"{label}: {text}" for label, text in finding.details)}
        return row | dict.fromkeys(labels, "") | dict(finding.details)

    rows = list(map(cells, findings))
    filled = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(filled, [[row[name] for name in filled] for row in rows], kind="findings")


def _is_flat(value: Any) -> bool:
    parts = value if isinstance(value, list) else [value]
    return not any(isinstance(part, list | dict) for part in parts)


def _cell(value: Any) -> str:
    return "\n".join(map(text_of, value if isinstance(value, list) else [value]))


def _columns(value: Any) -> list[str]:
    """Empty unless it is a list of records that fit a table."""
    if not (isinstance(value, list) and all(isinstance(row, Mapping) for row in value)):
        return []
    names = list(dict.fromkeys(name for row in value for name in row))
    fits = len(names) <= _MOST_COLUMNS and all(_is_flat(cell) for row in value for cell in row.values())
    return names if fits else []


def _value(value: Any) -> Iterator[Block]:
    if value in ([], {}, ""):
        yield Text("None.")
    elif isinstance(value, list) and _is_flat(value):
        yield Items(list(map(text_of, value)))
    elif _is_flat(value):
        yield Text(text_of(value), "plain")
    elif names := _columns(value):
        rows = [[_cell(row.get(name, "")) for name in names] for row in value]
        yield Table(list(map(label_of, names)), rows, kind="records")
    elif isinstance(value, dict) and all(map(_is_flat, value.values())):
        yield Table(("Name", "Value"), [(name, _cell(each)) for name, each in value.items()])
    else:
        yield Text(json.dumps(value, indent=2, ensure_ascii=False), "code")
