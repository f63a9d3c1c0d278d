"""Finding the patches that make a gate fail, by trying some of them without the others. Pure."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Self

from okstra_workers.rules.step import Node, patches_of

Packets = frozenset[str]


class Patches:
    def __init__(self, beneath: Mapping[str, Collection[str]], idle: Collection[str] = ()) -> None:
        """By packet, each after those that it was made on: their ids, and its own."""
        self._beneath = beneath
        self.packets = list(beneath)
        self.idle = list(idle)
        """The writing packets that found nothing to change."""

    @classmethod
    def of(cls, inputs: Sequence[Node]) -> Self:
        done = {node.step.packet_id: node.outcome for node in inputs if node.step.packet and node.outcome}
        order = [patch.packet_id for patch in patches_of(inputs)]
        beneath = {packet: {patch.packet_id for patch in done[packet].patches} for packet in order}
        idle = (packet for packet, outcome in done.items() if outcome.claimed_status == "no_change")
        return cls(beneath, [packet for packet in idle if packet and packet not in beneath])

    def only(self, packets: Iterable[str]) -> Packets:
        """With those that they were made on."""
        return frozenset(under for packet in packets for under in self._beneath[packet])

    def without(self, packet: str, among: Iterable[str]) -> list[str]:
        """And without those that were made on it."""
        return [other for other in among if packet not in self._beneath[other]]

    def culprits(self, is_bad: Callable[[Packets], bool]) -> list[list[str]]:
        """Groups that are bad only as a whole. All together are known to be bad, and none at all not."""
        groups, rest = [], self.packets
        while True:
            groups.append(group := self._group(rest, is_bad))
            rest = self.without(group[-1], rest)
            if not (rest and is_bad(self.only(rest))):
                return groups

    def _group(self, suspects: list[str], is_bad: Callable[[Packets], bool]) -> list[str]:
        found: list[str] = []

        def is_enough(count: int) -> bool:
            return is_bad(self.only([*suspects[:count], *found]))

        while True:
            last = bisect_left(range(1, len(suspects)), True, key=is_enough)
            found.insert(0, suspects[last])
            taken = self.only(found)
            suspects = [packet for packet in suspects[:last] if packet not in taken]
            if not suspects or is_bad(taken):
                return found
