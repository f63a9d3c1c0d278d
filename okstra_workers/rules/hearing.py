"""Who is left to hear an instruction that an open run is given now."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from okstra_workers.model.job import Job, access_of, synthesizes
from okstra_workers.rules import lifecycle
from okstra_workers.rules.step import Node


@dataclass
class Hearers:
    open: list[str] = field(default_factory=list)
    """The packets or items that will hear it."""
    finished: list[str] = field(default_factory=list)
    """Those that it concerns, and whose model has done."""
    are_unmade: bool = False
    """Whether the run has made none of those that it concerns."""
    synthesis: bool = False
    verifiers: bool = False
    steps: list[str] = field(default_factory=list)
    """The open steps that this counts on."""

    @property
    def are_any(self) -> bool:
        return bool(self.open) or self.are_unmade or self.synthesis or self.verifiers


def hearers_of(job: Job, phase: str, nodes: Iterable[Node], packet_id: str | None) -> Hearers:
    if job.for_each:
        has_synthesis, its_phase = job.for_each.summarize, "summaries"
    else:  # Prose can neither mend a patch, nor do one packet's work again.
        has_synthesis, its_phase = (
            synthesizes(job) and access_of(job) != "write" and not packet_id,
            "synthesis",
        )
    order = ["new", *lifecycle.PHASES]
    hearers = Hearers(
        synthesis=has_synthesis and order.index(phase) < order.index(its_phase),
        verifiers=job.verify and not job.for_each,
    )
    for node in nodes:
        step, name = node.step, node.step.packet_id or ""
        if step.is_listed and packet_id in (None, name):
            is_done = step.follows_a_call or (node.outcome and node.outcome.status != "deferred")
            (hearers.finished if is_done else hearers.open).append(name)
            hearers.steps += [node.step_id] if node.step_id and not (is_done or node.outcome) else []
        elif has_synthesis and step.stage == "synthesis" and not (step.packet or node.outcome):
            hearers.synthesis = True
            hearers.steps.append(node.step_id)
    hearers.are_unmade = not (hearers.open or hearers.finished)
    return hearers
