"""Finding the patches that make a gate fail, by trying some of them without the others."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Self

from okstra_workers.gates.comparing import failing
from okstra_workers.model.checks import Trial
from okstra_workers.model.errors import PatchConflict
from okstra_workers.rules.step import Node, patches_of

MOST_SEARCH_RUNS = 32

Packets = frozenset[str]


class Patches:
    def __init__(
        self,
        beneath: Mapping[str, Collection[str]],
        idle: Collection[str] = (),
        paths: Mapping[str, set[str]] | None = None,
    ) -> None:
        """By packet, each after those that it was made on: their ids, and its own."""
        self._beneath = beneath
        self.packets = list(beneath)
        self.paths = paths or {}
        """By packet, those that its own patch touches."""
        self.idle = list(idle)
        """The writing packets that found nothing to change."""

    @classmethod
    def of(cls, inputs: Sequence[Node]) -> Self:
        done = {node.step.packet_id: node.outcome for node in inputs if node.step.packet and node.outcome}
        order = [patch.packet_id for patch in patches_of(inputs)]
        beneath = {packet: {patch.packet_id for patch in done[packet].patches} for packet in order}
        idle = (packet for packet, outcome in done.items() if outcome.claimed_status == "no_change")
        paths = {
            node.step.packet_id or "": {p for own in node.own_patches for p in own.paths} for node in inputs
        }
        return cls(beneath, [packet for packet in idle if packet and packet not in beneath], paths)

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
                break
        # A patch may be bad only for lack of one that was left out.
        enough = (g for g in groups if not is_bad(self.only(self.without(g[-1], self.packets))))
        return list(islice(enough, 1)) or groups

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


class _GivenUp(Exception):
    pass


class Search:
    def __init__(
        self,
        patches: Patches,
        baseline: Trial,
        run: Callable[[Packets], Trial],
        is_green: Callable[[Trial], bool],
    ) -> None:
        @cache
        def run_once(packets: Packets) -> Trial:
            if run_once.cache_info().currsize >= MOST_SEARCH_RUNS:
                raise _GivenUp
            return run(packets) if packets else baseline

        self._patches, self._run, self._is_green = patches, run_once, is_green
        self._was_green = is_green(baseline)

    def culprits(
        self,
        broken: set[str],
        still_failing: set[str],
        fixed: set[str],
        test_files: set[str],
        *,
        may_guess: bool,
    ) -> list[list[str]]:
        """Empty where it cannot be told. See `_unhelpful` for `may_guess`."""

        def is_bad(packets: Packets) -> bool:
            return (
                bool(failing(self._run(packets), broken))
                if broken
                else not self._is_green(self._run(packets))
            )

        patches = self._patches
        if not patches.packets or len(patches.packets) + len(patches.idle) < 2:
            return []
        is_caused = bool(broken) or (self._was_green and not still_failing)
        try:
            groups = patches.culprits(is_bad) if is_caused else []
            others = self._under_test(groups, test_files)
            if not (is_caused and (self._was_green or not still_failing)):
                if not (unhelpful := self._unhelpful(fixed, may_guess)):
                    return []
                others += [*unhelpful, *self._under_test([unhelpful], test_files)]
        except (_GivenUp, PatchConflict):
            return []
        named = {packet for group in groups for packet in group}
        return [*groups, *([packet] for packet in dict.fromkeys(others) if packet not in named)]

    def _under_test(self, groups: list[list[str]], test_files: set[str]) -> list[str]:
        """A packet that only brought tests may be right about another's source."""
        paths = self._patches.paths
        sources = [packet for packet in self._patches.packets if paths.get(packet, set()) - test_files]
        testers = (group for group in groups if test_files and set(group).isdisjoint(sources))
        beneath = ([packet for packet in sources if packet in self._patches.only(group)] for group in testers)
        return [packet for found in beneath for packet in found or sources]

    def _unhelpful(self, fixed: set[str], may_guess: bool) -> list[str]:
        """For a gate that was red before: the packet without which it is green.

        Failing that, those that fix no test. That is a guess, since another may have done half of its part.
        """
        patches, idle = self._patches, list[str]()
        if len(patches.packets) > MOST_SEARCH_RUNS:
            return []
        for packet in reversed(patches.packets):
            trial = self._run(frozenset(patches.without(packet, patches.packets)))
            if self._is_green(trial):
                return [packet]
            if fixed <= trial.named("passed"):
                idle.insert(0, packet)
        return [*idle, *patches.idle] if may_guess and fixed else []
