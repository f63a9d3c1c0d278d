"""What a job may take, in calls and dollars. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from okstra_workers.contracts.agents import AgentPin
from okstra_workers.contracts.job import Job
from okstra_workers.contracts.listings import SpendRow
from okstra_workers.contracts.settings import Settings
from okstra_workers.pipeline.staffing import reviews_plan

_ROUNDS = 3
_WITH_REPAIR = 2


class Calls(NamedTuple):
    model: str | None
    """None where the fleet chooses it."""
    least: int
    most: int


@dataclass(frozen=True)
class Estimate:
    least_calls: int
    most_calls: int
    least_usd: float | None
    most_usd: float | None
    unpriced: list[str]
    """The models that have no history."""


class _Counter:
    """The least is a run in which all is accepted at once. The most climbs every ladder."""

    def __init__(self, job: Job, settings: Settings, roster: Mapping[str, AgentPin]) -> None:
        self._job, self._settings, self._roster = job, settings, roster
        self._rounds = _ROUNDS if job.verify else 1
        self._worker = self._role("worker", None)
        self._lead = self._role("lead", self._worker)
        self._verifiers: list[str | None] = [*(job.roles.verifier or settings.roles.verifier)] or [self._lead]

    def _role(self, name: str, default: str | None) -> str | None:
        return getattr(self._job.roles, name) or getattr(self._settings.roles, name) or default

    def of_one_run(self) -> Iterator[Calls]:
        job, each_round = self._job, _WITH_REPAIR * self._rounds
        yield from self._planning()
        yield from self._packets()
        if job.synthesize:
            yield Calls(self._role("synthesis", self._lead), 1, each_round)
        if job.verify:
            yield from (Calls(model, 1, each_round) for model in self._verifiers)
        if job.verify and (critic := self._role("critic", None)):
            yield Calls(critic, int(job.synthesize), each_round)

    def of_summary(self, items: int) -> Calls:
        """At worst, a tree with a leaf for each item."""
        return Calls(self._role("synthesis", self._lead), 1, _WITH_REPAIR * (2 * items - 1))

    def _planning(self) -> Iterator[Calls]:
        job, planner = self._job, self._role("planner", self._lead)
        is_planned = not job.packets and not job.role_slots
        if is_planned:
            plans = 1 + reviews_plan(job) + (job.clarifications != "assume" and not job.for_each)
            yield Calls(planner, 1, _WITH_REPAIR * plans)
        elif job.role_slots:
            yield Calls(planner, 0, _WITH_REPAIR)
        if reviews_plan(job):
            yield Calls(self._verifiers[0], 1, _WITH_REPAIR * (1 + is_planned))

    def _packets(self) -> Iterator[Calls]:
        for packet in self._job.packets:
            yield from self._packet(packet.model, packet.agent)
        for slot in self._job.role_slots:
            sure = slot.cardinality if slot.criticality == "required" or slot.slot_id in self._roster else 0
            for model, least, most in self._packet(None, slot.slot_id):
                yield Calls(model, least * sure, most * slot.cardinality)
        if not self._job.packets and not self._job.role_slots:
            for model, least, most in self._packet(None, None):
                yield Calls(model, least, most * self._job.max_packets)

    def _packet(self, model: str | None, agent_name: str | None) -> Iterator[Calls]:
        agent = self._roster.get(agent_name or "")
        if agent and agent.members:
            yield Calls(self._lead, 2, 2 * _WITH_REPAIR * self._rounds)  # its plan and its synthesis
            for member in agent.members:
                yield from self._packet(model, member)
            return
        yield Calls(model or self._model_of(agent) or self._worker, 1, _WITH_REPAIR * self._rounds)
        yield Calls(self._lead, 0, 1)  # the escalation

    def _model_of(self, agent: AgentPin | None) -> str | None:
        wanted, models = agent and agent.model, self._settings.models
        by_id = (name for name, model in models.items() if wanted and model.model_id == wanted)
        return wanted if wanted in models else next(by_id, None)


def calls_of(job: Job, settings: Settings, roster: Mapping[str, AgentPin], items: int) -> list[Calls]:
    counter = _Counter(job, settings, roster)
    calls = [Calls(model, least * items, most * items) for model, least, most in counter.of_one_run()]
    return [*calls, counter.of_summary(items)] if job.for_each and job.for_each.summarize else calls


def estimate(calls: Sequence[Calls], history: Sequence[SpendRow]) -> Estimate:
    """Each call is priced at the mean of its model's earlier ones."""
    spent: dict[str | None, float] = {}
    made: Counter[str | None] = Counter()
    for row in history:
        if row.calls and row.usage.cost_usd is not None:
            spent[row.model] = spent.get(row.model, 0) + row.usage.cost_usd
            made[row.model] += row.calls

    def cost(counts: list[tuple[str | None, int]]) -> float | None:
        if any(count and model not in made for model, count in counts):
            return None
        return round(sum(count * spent[model] / made[model] for model, count in counts if count), 6)

    return Estimate(
        least_calls=sum(each.least for each in calls),
        most_calls=sum(each.most for each in calls),
        least_usd=cost([(each.model, each.least) for each in calls]),
        most_usd=cost([(each.model, each.most) for each in calls]),
        unpriced=sorted({each.model or "the fleet's choice" for each in calls if each.model not in made}),
    )
