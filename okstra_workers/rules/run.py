"""A whole run as the rules see it while none of its steps is running."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from okstra_workers.jobs import graph
from okstra_workers.model.base import digest_of
from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.receipt import Failure, RoundVerdict
from okstra_workers.model.step import Change, Node, PatchRef, ReadText, RunState, Step
from okstra_workers.rules import steps


@dataclass(frozen=True)
class Run:
    state: RunState
    setup: Setup
    nodes: Mapping[str, Node]
    """In the order in which they were added."""
    read: ReadText
    halt: Failure | None = None
    known_request: Request | None = None
    """Saves parsing a large job twice."""

    @cached_property
    def packets(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.step.is_listed}

    @property
    def votes(self) -> list[Node]:
        votes = (node for node in self.nodes.values() if node.step.stage == "verify" and not node.step.plan)
        return [node for node in votes if node.step.round == self.state.round]

    @property
    def patched_work(self) -> list[str]:
        """The nodes whose results the gates run on."""
        return [*self.packets, *([steps.COMBINE_NODE] if self.state.combined else [])]

    @property
    def checked_work(self) -> list[str]:
        return [*self.patched_work, *map(steps.gate_node, dict.fromkeys(self.setup.job.gates))]

    def again(self, node: Node, round_: int) -> Step:
        """A packet's step afresh, on the model that last did it."""
        fresh = {"mode": "corrective", "round": round_, "refusal": None, "review": None}
        seen = {"seen": node.outcome.seen} if node.outcome else {}
        step = steps.ungated(self.setup, node.step)
        if step.packet and step.is_managers:  # a team starts from its plan
            upstream = [need for need in step.needs if need in self.packets]
            step = steps.packet_step(self.setup, step.packet).model_copy(update={"needs": upstream})
        return step.model_copy(update=fresh | seen)

    def verdict(self, round_: int) -> RoundVerdict:
        return RoundVerdict.model_validate_json(self.read(self.state.verdicts[round_ - 1]))

    def text(self, node: str) -> str:
        digest = accepted_text(self.nodes[node])
        assert digest, f"{node} has no accepted result"
        return self.read(digest)

    def moved(self, **state: Any) -> "Run":
        return replace(self, state=self.state.model_copy(update=state))

    @cached_property
    def request(self) -> Request:
        return self.known_request or Request.model_validate_json(self.read(self.state.request))

    def with_setup(self, setup: Setup) -> "Run":
        return replace(self, setup=setup).moved(setup=digest_of(setup.model_dump_json()))

    @cached_property
    def _dependants(self) -> dict[str, list[str]]:
        return graph.dependants_in([(name, node.step.needs) for name, node in self.packets.items()])

    def downstream(self, nodes: Iterable[str]) -> set[str]:
        return graph.downstream(self._dependants, nodes)


def accepted_text(node: Node) -> str | None:
    return node.outcome.text if node.outcome and node.outcome.status == "accepted" else None


def patches_of(inputs: Iterable[Node]) -> list[PatchRef]:
    """The patches of these packets and of those upstream, each after all that it was made on."""
    packets = (node.outcome for node in inputs if node.step.packet and node.outcome)
    return list(
        {(patch.packet_id, patch.member): patch for outcome in packets for patch in outcome.patches}.values()
    )


def final_packets(packets: Iterable[Node]) -> list[Node]:
    """The completed packets that no completed packet needs. Without a synthesis they are the output."""
    completed = [node for node in packets if node.step.packet and accepted_text(node)]
    needed = {need for node in completed for need in node.step.needs}
    return [node for node in completed if node.step.node not in needed]


def extended(change: Change, **more: Iterable[Any]) -> Change:
    """`change` with items put before those in its lists."""
    lists: dict[str, Any] = {name: [*items, *getattr(change, name)] for name, items in more.items()}
    return replace(change, **lists)
