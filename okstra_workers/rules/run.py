"""A whole run as the rules see it while none of its steps is running, and what a phase may say of it."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from okstra_workers.jobs import graph
from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.checks import GateRun
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import ForEach, job_gates, synthesizes
from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.receipt import Failure, RoundVerdict
from okstra_workers.model.step import Outcome, ReadText, RunState
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.failures import failure
from okstra_workers.rules.step import Node, Step, Unmade

PLAN_NODE = "plan"
COMBINE_NODE = "combine"
SYNTHESIS_NODE = "synthesis"
_READ_AHEAD = 32


def packet_node(packet_id: str) -> str:
    return f"packet:{packet_id}"


def gate_node(name: str) -> str:
    return f"gate:{name}"


@dataclass(frozen=True)
class Move:
    """A phase is over. The lifecycle's table says where its event leads."""

    event: str
    steps: Sequence[Step] = ()
    """Work to do again. The next phase starts with these, and does not `begin`."""
    revive: Sequence[str] = ()
    failure: Failure | None = None


DONE = Move("done")


def failed(code: FailureCode, message: str, *, final: bool = False, budget_limit: str | None = None) -> Move:
    return Move("failed", failure=failure(code, message, final=final, budget_limit=budget_limit))


class Steps(Sequence[Step]):
    """Each is built when it is read, so that a large run's are never all held at once."""

    def __init__(self, count: int, build: Callable[[int], Step]) -> None:
        self._indexes, self._build = range(count), build

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, at: int | slice) -> Any:
        found = self._indexes[at]
        return list(map(self._build, found)) if isinstance(found, range) else self._build(found)


@dataclass
class Run:
    """It serves one decision, and gathers what is to be stored and said with it."""

    state: RunState
    setup: Setup
    nodes: Mapping[str, Node]
    """In the order in which they were added."""
    read_stored: ReadText
    halt: Failure | None = None
    unmade: Unmade | None = None
    read_together: Callable[[Iterable[str | None]], Mapping[str, str]] | None = None
    """Gives those of the texts that it can, sooner than `read_stored` would one by one."""
    told: Sequence[Instruction] = ()
    texts: dict[str, str | bytes] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    events: list[tuple[str, str]] = field(default_factory=list)
    capability_names: dict[str, str] = field(default_factory=dict)
    _ahead: Mapping[str, str] = field(default_factory=dict)

    def read(self, digest: str) -> str:
        if digest in self._ahead:
            return self._ahead[digest]
        text = self.texts[digest] if digest in self.texts else self.read_stored(digest)
        return text if isinstance(text, str) else text.decode()

    def reading_ahead(self, nodes: Iterable[Node], part: Literal["text", "data"] = "text") -> Iterator[Node]:
        """The same nodes, for a loop that reads that part of each outcome. The store may be far away."""
        rest = iter(nodes)
        while some := list(islice(rest, _READ_AHEAD)):
            if self.read_together and len(some) == _READ_AHEAD:  # A small run's are mostly at hand.
                self._ahead = self.read_together(getattr(node.outcome, part, None) for node in some)
            yield from some
        self._ahead = {}

    def keep(self, text: str) -> str:
        self.texts[digest := digest_of(text)] = text
        return digest

    def keep_joined(self, pieces: Iterable[str]) -> str:
        """For a text that grows with the run. It is held once, as it will be stored."""
        text = io.BytesIO()
        text.writelines(piece.encode() for piece in pieces)
        self.texts[digest := digest_of(text.getvalue())] = text.getvalue()  # neither copies it
        return digest

    def update(self, **state: Any) -> None:
        self.state = self.state.model_copy(update=state)

    def take_up_instructions(self) -> bool:
        """For work that begins now. Says whether any has come since work last began."""
        has_news = len(self.told) > self.state.heard
        self.update(heard=len(self.told))
        return has_news

    def update_setup(self, **fields: Any) -> None:
        self.setup = self.setup.model_copy(update=fields)
        self.update(setup=self.keep(self.setup.model_dump_json()))

    @cached_property
    def request(self) -> Request:
        return Request.model_validate_json(self.read(self.state.request))

    @property
    def batch(self) -> ForEach:
        assert self.request.job.for_each, "the run is no batch"
        return self.request.job.for_each

    @cached_property
    def packets(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.step.is_listed}

    @cached_property
    def writers(self) -> list[Node]:
        """The packets that may change files."""
        packets = ((node, node.step.packet) for node in self.packets.values())
        return [node for node, packet in packets if packet and access_for(self.setup, packet) == "write"]

    @property
    def own_writers(self) -> list[Node]:
        """Without those that carry over onto a pull request's branch, which has their patches already."""
        onto = self.setup.revision and self.setup.revision.onto
        return [node for node in self.writers if not (onto and node.outcome and node.outcome.reused)]

    @property
    def gate_names(self) -> list[str]:
        """All that the patches together must pass. A later packet could undo what a packet's own gate saw."""
        done = (node.step.packet for node in self.packets.values() if node.accepted_text)
        own = (name for packet in done if packet for name in packet.gates)
        return list(dict.fromkeys([*job_gates(self.setup.job), *own]))

    @property
    def gate_runs(self) -> dict[str, GateRun]:
        nodes = {name: self.nodes.get(gate_node(name)) for name in self.gate_names}
        return {name: n.outcome.gate for name, n in nodes.items() if n and n.outcome and n.outcome.gate}

    def of_this_round(self, kind: type[Step]) -> list[Node]:
        nodes = (node for node in self.nodes.values() if isinstance(node.step, kind))
        return [node for node in nodes if node.step.round == self.state.round]

    def outcome(self, node: str) -> Outcome:
        outcome = self.nodes[node].outcome
        assert outcome, f"{node} has no outcome"
        return outcome

    def text(self, node: str) -> str:
        digest = self.nodes[node].accepted_text
        assert digest, f"{node} has no accepted result"
        return self.read(digest)

    def verdict(self, round_: int) -> RoundVerdict:
        return RoundVerdict.model_validate_json(self.read(self.state.verdicts[round_ - 1]))

    @property
    def patched_work(self) -> list[str]:
        """The nodes whose results the gates run on."""
        return [*self.packets, *([COMBINE_NODE] if self.state.combined else [])]

    @property
    def checked_work(self) -> list[str]:
        """Those that a synthesis draws on."""
        return [*self.patched_work, *map(gate_node, self.gate_runs)]

    @property
    def judged_work(self) -> list[str]:
        """Those that a verdict is about."""
        return [*self.checked_work, *([SYNTHESIS_NODE] if synthesizes(self.setup.job) else [])]

    @cached_property
    def _dependants(self) -> dict[str, list[str]]:
        return graph.dependants_in([(name, node.step.needs) for name, node in self.packets.items()])

    def downstream(self, nodes: Iterable[str]) -> set[str]:
        return graph.downstream(self._dependants, nodes)
