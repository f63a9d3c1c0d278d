"""Showing, before any call, that an imported slot gets the grants it requires and none that it forbids."""

from collections.abc import Collection, Iterator

from okstra_workers.jobs.work_orders import agent_named
from okstra_workers.model.codes import ACCESS_ORDER
from okstra_workers.model.errors import Problem
from okstra_workers.model.faults import quoted
from okstra_workers.model.job import Demand, Job, Packet
from okstra_workers.model.pins import ModelPin, Setup
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.kinds.member import Member
from okstra_workers.rules.kinds.team_plan import TeamPlan, first_step
from okstra_workers.rules.model_step import ModelStep


def demand_problems(job: Job, setup: Setup, own_models: Collection[str]) -> list[Problem]:
    """`own_models` are those whose settings the submitter has."""
    problems = [
        Problem(_place(demand, step), message)
        for demand in (job.imported.demands if job.imported else [])
        for step in _possible_steps(job, setup, demand)
        for message in _objections(setup, step, demand, own_models)
    ]
    return list(dict.fromkeys(problems))


def forbids_shell(setup: Setup, step: ModelStep) -> bool:
    """With a whole shell, a slot could not be shown to lack what it forbids."""
    packet_id = step.team if isinstance(step, Member) else step.packet_id
    if not (setup.job.imported and packet_id) or step.shell_commands:
        return False
    return any(
        packet_id in demand.packet_ids or demand.slot_id in (packet_id, packet_id.rpartition(":")[0])
        for demand in setup.job.imported.demands
        if demand.forbidden
    )


def _place(demand: Demand, step: ModelStep) -> str:
    agent = step.packet.agent if step.packet else None
    return f"slot '{demand.slot_id}'" + (f", if done by '{agent}'" if agent else "")


def _possible_steps(job: Job, setup: Setup, demand: Demand) -> Iterator[ModelStep]:
    """Where the lead is to choose, any agent may come to do the slot."""
    packets = [packet for packet in job.packets if packet.packet_id in demand.packet_ids]
    for slot in (slot for slot in job.role_slots if slot.slot_id == demand.slot_id):
        named = agent_named(slot, setup.agents)
        agents = [named] if named else list(setup.agents)
        packets += [Packet(packet_id=slot.slot_id, objective=slot.task, agent=agent) for agent in agents]
    for packet in packets:
        yield first_step(setup, packet)
        for member in setup.agents[packet.agent].members if packet.agent else []:
            own = {"agent": member, "access": access_for(setup, packet)}
            yield first_step(setup, packet.model_copy(update=own))


def _covers(grant: str, name: str) -> bool:
    """A server's grant covers its tools, and a command's covers its longer forms."""
    grant, name = grant.casefold(), name.casefold()
    return name == grant or name.startswith((f"{grant}.", f"{grant} "))


def _possible_models(setup: Setup, step: ModelStep, model: str) -> list[str]:
    """They are given the step's own grants, and one that cannot give them is never called."""
    others = [setup.models[model].fallback, setup.lead, setup.models[setup.lead].fallback]
    return list(dict.fromkeys([model, *(name for name in others if name and not step.lacking(setup, name))]))


def _doubt(pin: ModelPin, step: ModelStep) -> str | None:
    has_whole_shell = pin.runtime == "codex" and step.access != "none"
    return (
        "codex reads through a shell that can run any program"
        if has_whole_shell
        else pin.unproven.get(step.access)
    )


def _objections(setup: Setup, step: ModelStep, demand: Demand, own_models: Collection[str]) -> Iterator[str]:
    model = step.model
    accesses = ACCESS_ORDER[1 : ACCESS_ORDER.index(step.access) + 1]
    given = [*step.mcp_grants, *step.shell_commands, *accesses]
    for name in [] if isinstance(step, TeamPlan) else demand.required:
        if not any(_covers(grant, name) for grant in given):
            yield (
                f"requires {quoted(name)}, and model '{model}' has no grant of that name with {step.access} "
                f"access (it has: {', '.join(given) or 'none'}); grant it under [models.{model}]"
            )
    for possible in _possible_models(setup, step, model):
        pin = setup.models[possible]
        who = f"model '{possible}'" + ("" if possible == model else ", which may take over,")
        if possible not in own_models:
            yield f"{who} is known only to the fleet, so its grants cannot be shown; configure it here too"
        elif demand.forbidden and (doubt := _doubt(pin, step)):
            yield (
                f"forbids {', '.join(map(quoted, demand.forbidden))}, and {who} cannot be shown "
                f"to lack that: {doubt}; use a runtime that proves its tools"
            )
        for name in demand.forbidden:
            if held := [g for g in [*given, *pin.grants] if _covers(g, name) or _covers(name, g)]:
                yield f"forbids {quoted(name)}, and {who} would have {quoted(held[0])}; take that away"
