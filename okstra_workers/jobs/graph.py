"""What makes a set of packets a graph that can run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from okstra_workers.model.faults import Fault, nearest, quoted
from okstra_workers.model.job import SYNTHESIS_ID

Packets = Sequence[tuple[str, Sequence[str]]]

# Each suggestion compares one name with every id.
_MAX_COMPARISONS = 20_000
_MAX_CYCLE_SHOWN = 24


def dependants_in(packets: Packets) -> dict[str, list[str]]:
    dependants: dict[str, list[str]] = {}
    for name, needs in packets:
        for need in needs:
            dependants.setdefault(need, []).append(name)
    return dependants


def downstream(dependants: Mapping[str, Sequence[str]], starts: Iterable[str]) -> set[str]:
    """The packets that need any of `starts`, however indirectly."""
    found: set[str] = set()
    queue = list(starts)
    while queue:
        fresh = set(dependants.get(queue.pop(), ())) - found
        found |= fresh
        queue += fresh
    return found


def graph_faults(packets: Packets) -> list[Fault]:
    """Duplicate and reserved ids, unknown needs and cycles. An empty id or need is passed over."""
    faults = []
    index_of: dict[str, int] = {}
    for index, (packet_id, _) in enumerate(packets):
        location = ("packets", index, "packetId")
        if packet_id == SYNTHESIS_ID:
            faults.append(Fault(location, f"the id {quoted(packet_id)} is reserved; choose another"))
        if packet_id and index_of.setdefault(packet_id, index) != index:
            message = f"duplicate id {quoted(packet_id)}: packets[{index_of[packet_id]}] has it too"
            faults.append(Fault(location, message))
    return [*faults, *_unknown_needs(packets, index_of), *_cycles(packets, index_of)]


def _unknown_needs(packets: Packets, index_of: dict[str, int]) -> Iterator[Fault]:
    comparisons = 0
    for index, (packet_id, needs) in enumerate(packets):
        for position, need in enumerate(needs):
            if not need or need in index_of:
                continue
            comparisons += len(index_of)
            others = (other for other in index_of if other != packet_id)
            close = nearest(need, others) if comparisons <= _MAX_COMPARISONS else None
            hint = f"; did you mean {quoted(close)}?" if close else "; no packet has that id"
            yield Fault(("packets", index, "needs", position), f"unknown packet {quoted(need)}{hint}")


def _cycles(packets: Packets, index_of: dict[str, int]) -> Iterator[Fault]:
    """Depth first, on a stack of its own. graphlib would stop at the first cycle."""
    seen: set[int] = set()
    for start in range(len(packets)):
        if start in seen:
            continue
        seen.add(start)
        trail, depth_of, pending = [start], {start: 0}, [enumerate(packets[start][1])]
        while trail:
            position, need = next(pending[-1], (-1, ""))
            target = index_of.get(need)
            if position < 0:
                del depth_of[trail.pop()]
                pending.pop()
            elif target in depth_of:
                path = _cycle_path(packets, trail, depth_of[target])
                yield Fault(("packets", trail[-1], "needs", position), f"cycle: {path}; remove one need")
            elif target is not None and target not in seen:
                seen.add(target)
                depth_of[target] = len(trail)
                trail.append(target)
                pending.append(enumerate(packets[target][1]))


def _cycle_path(packets: Packets, trail: list[int], first: int) -> str:
    length, half = len(trail) - first, _MAX_CYCLE_SHOWN // 2
    if length <= _MAX_CYCLE_SHOWN:
        names = [packets[index][0] for index in trail[first:]]
    else:
        names = [packets[index][0] for index in trail[first : first + half] + trail[-half:]]
        names.insert(half, f"({length - 2 * half:,} more)")
    return " -> ".join([*names, names[0]])
