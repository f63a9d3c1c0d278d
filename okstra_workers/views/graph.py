"""A run's graph as safe SVG, or as a grid of cells where boxes and arrows would not be legible."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from okstra_workers.model.job import depths_of
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, RoundVerdict
from okstra_workers.views.format import clipped
from okstra_workers.views.parts import PacketView

MOST_COLUMNS, MOST_ROWS, MOST_BOXES = 12, 12, 40
_WIDTH, _HEIGHT, _COLUMN, _ROW, _MARGIN = 176, 50, 224, 64, 4
_GAP = _COLUMN - _WIDTH
_SHRINKABLE_COLUMNS = 6
_SIGNS = {"completed": "✓", "passed": "✓", "failed": "✕", "running": "●", "pending": "○"}
_SIGNS |= {"solved": "✓", "unsolved": "✕"}
_FITTED = Markup(' textLength="130" lengthAdjust="spacingAndGlyphs"')
"""A long name is made to fit its box, since fonts differ in width."""
_BOX = Markup(
    '<g class="node {box.status}" transform="translate({x} {y})"><title>{box.title}</title>'
    '<rect width="{width}" height="{height}" rx="10"/><text class="sign" x="20" y="30">{sign}</text>'
    '<text class="name" x="36" y="22"{fit}>{name}</text>'
    '<text class="note" x="36" y="38">{box.note}</text></g>'
)


@dataclass(frozen=True)
class _Box:
    name: str
    status: str
    note: str
    title: str
    needs: Sequence[str]
    href: str | None = None


def graph_html(
    packets: Sequence[PacketRecord],
    attempts: Sequence[AttemptRecord] = (),
    verdicts: Sequence[RoundVerdict] = (),
    *,
    link: Callable[[int], str] | None = None,
) -> Markup:
    """`link` gives the address for the packet at a place."""
    if not packets:
        return Markup()
    boxes = {p.packet_id: _packet_box(p, link(place) if link else None) for place, p in enumerate(packets)}
    columns = _columns(boxes)
    if len(columns) > MOST_COLUMNS:
        return _cells({"": list(boxes.values())})
    if len(boxes) > MOST_BOXES or max(map(len, columns)) > MOST_ROWS:
        labels = [f"Level {depth + 1}" if len(columns) > 1 else "" for depth in range(len(columns))]
        return _cells(dict(zip(labels, columns, strict=True)))
    return _drawing([*columns, *([box] for box in _closing_boxes(boxes, attempts, verdicts))])


def _packet_box(packet: PacketRecord, href: str | None) -> _Box:
    note = " · ".join([packet.status.replace("_", " "), *PacketView(packet).marks[:1]])
    needs = f"\nNeeds {clipped(', '.join(packet.needs), 120)}" if packet.needs else ""
    status = f"{packet.status} escalated" if packet.escalated else packet.status
    return _Box(packet.packet_id, status, note, f"{packet.packet_id}: {note}{needs}", packet.needs, href)


def _closing_boxes(
    packets: Mapping[str, _Box], attempts: Sequence[AttemptRecord], verdicts: Sequence[RoundVerdict]
) -> list[_Box]:
    """The synthesis and the verdict, once the run has come that far. No packet's id has a space."""
    needed = {need for box in packets.values() for need in box.needs}
    ends = [name for name in packets if name not in needed]
    latest = {attempt.stage: attempt for attempt in attempts if attempt.round}
    stages = []
    if synthesis := latest.get("synthesis"):
        stages.append(("Synthesis ", synthesis.status, synthesis.round))
    judging = latest.get("verify")
    if judging and judging.status == "running":
        stages.append(("Verdict ", "running", judging.round))
    elif verdicts:
        stages.append(("Verdict ", verdicts[-1].status, verdicts[-1].round))
    redoing = any(box.status.startswith(("pending", "running")) for box in packets.values())
    boxes = []
    for name, status, round_number in stages:
        note = f"round {round_number} {status}"
        style = f"{'pending' if redoing else status} stage"
        boxes.append(_Box(name, style, note, f"{name.strip()}: {note}", ends))
        ends = [name]
    return boxes


def _columns(boxes: Mapping[str, _Box]) -> list[list[_Box]]:
    depths = depths_of({name: [need for need in box.needs if need in boxes] for name, box in boxes.items()})
    levels = range(1, max(depths.values()) + 1)
    return [[box for name, box in boxes.items() if depths[name] == level] for level in levels]


def _places(columns: Sequence[Sequence[_Box]]) -> dict[str, tuple[int, int]]:
    """Each box goes near the middle of those it needs, so that few edges cross."""
    tallest = max(map(len, columns))
    places: dict[str, tuple[int, int]] = {}

    def height_of_needs(box: _Box) -> float:
        heights = [places[need][1] for need in box.needs if need in places]
        return sum(heights) / len(heights) if heights else 0

    for depth, column in enumerate(columns):
        top = _MARGIN + (tallest - len(column)) * _ROW // 2
        for row, box in enumerate(sorted(column, key=height_of_needs)):
            places[box.name] = (_MARGIN + depth * _COLUMN, top + row * _ROW)
    return places


def _edge(start: tuple[int, int], end: tuple[int, int], y: int) -> str:
    """An edge that skips a column runs at the height `y`, so that it never seems to end at a box between."""
    x1, y1, x2, y2 = start[0] + _WIDTH, start[1] + _HEIGHT // 2, end[0], end[1] + _HEIGHT // 2
    if x2 - x1 == _GAP:
        return f"M{x1} {y1}{_bend(x1, y1, y2)}"
    return f"M{x1} {y1}{_bend(x1, y1, y)}H{x2 - _GAP}{_bend(x2 - _GAP, y, y2)}"


def _bend(x: int, y_from: int, y_to: int) -> str:
    return f"C{x + _GAP // 2} {y_from} {x + _GAP // 2} {y_to} {x + _GAP} {y_to}"


def _free_height(start: tuple[int, int], end: tuple[int, int], places: Mapping[str, tuple[int, int]]) -> int:
    tops = [y for x, y in places.values() if start[0] < x < end[0]]
    level = start[1] + _HEIGHT // 2
    heights = [level, *(top + (_HEIGHT + _ROW) // 2 for top in tops)]
    free = [y for y in heights if not any(top - 4 < y < top + _HEIGHT + 4 for top in tops)]
    return min(free, key=lambda y: abs(y - level))


def _drawing(columns: Sequence[Sequence[_Box]]) -> Markup:
    places = _places(columns)
    boxes = [box for column in columns for box in column]
    edges = [(places[need], places[box.name]) for box in boxes for need in box.needs if need in places]
    paths = "".join(_edge(start, end, _free_height(start, end, places)) for start, end in edges)
    width = 2 * _MARGIN + (len(columns) - 1) * _COLUMN + _WIDTH
    height = 2 * _MARGIN + max(map(len, columns)) * _ROW
    fit = "shrinks" if len(columns) <= _SHRINKABLE_COLUMNS else "scrolls"
    return Markup(
        '<div class="graph {4}"><svg width="{0}" height="{1}" viewBox="0 0 {0} {1}" role="group" '
        'aria-label="Graph of packets"><path class="edges" d="{2}"/>{3}</svg></div>'
    ).format(width, height, paths, Markup().join(_node(box, *places[box.name]) for box in boxes), fit)


def _node(box: _Box, x: int, y: int) -> Markup:
    sign = _SIGNS.get(box.status.split()[0], "-")
    name = clipped(box.name, 18)
    fit = _FITTED if len(name) > 15 else ""
    node = _BOX.format(box=box, x=x, y=y, width=_WIDTH, height=_HEIGHT, sign=sign, name=name, fit=fit)
    return Markup('<a href="{}">{}</a>').format(box.href, node) if box.href else node


def _cell(box: _Box) -> Markup:
    # Hundreds of tab stops would trap a keyboard, and the list of packets has the same links.
    link = Markup(' href="{}" tabindex="-1"').format(box.href) if box.href else ""
    return Markup('<a class="cell {}" title="{}"{}></a>').format(box.status, box.title, link)


def _cells(groups: Mapping[str, Sequence[_Box]]) -> Markup:
    row = Markup('<div class="level"><span>{}</span><div class="cells">{}</div></div>')
    rows = (row.format(label, Markup().join(map(_cell, boxes))) for label, boxes in groups.items())
    return Markup('<div class="graph compact">{}</div>').format(Markup().join(rows))
