"""Taking over an earlier run's accepted results, where all that they were made from is unchanged.

A step's key is a digest of what it is asked and of the keys of the steps that it needs. So a packet that is
edited changes the key of all that is downstream, and of nothing else.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from okstra_workers.model.base import Document, digest_of
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Change, Outcome, Step
from okstra_workers.rules import steps
from okstra_workers.rules.agents import access_for, model_for
from okstra_workers.rules.run import Run, accepted_text

_PLANNING_FIELDS = {
    "criteria",
    "max_packets",
    "access",
    "write_paths",
    "protected_paths",
    "synthesize",
    "output_schema",
    "role_slots",
    "edges",
}


class Precedent(Document):
    outcomes: dict[str, Outcome] = {}
    """By key."""
    items: dict[str, str] = {}
    """For a batch: by an item's values, the run that did it."""

    @property
    def texts(self) -> list[str]:
        """What the new run must keep alive."""
        outcomes = self.outcomes.values()
        return sorted({d for o in outcomes for d in (o.text, o.data, o.patch, o.seen, o.evidence) if d})


def item_key(values: Mapping[str, str]) -> str:
    return digest_of(json.dumps(values, sort_keys=True))


def _asked(setup: Setup, submitted: Job, step: Step) -> list[Any]:
    job = setup.job
    decisions = [decision.model_dump() for decision in setup.decisions]
    if packet := step.packet:
        agent = setup.agents.get(packet.agent or "")
        team = [setup.agents[name].model_dump() for name in [agent.name, *agent.members]] if agent else []
        pin = setup.models[model_for(setup, packet)]
        rules = [job.write_paths, job.protected_paths, job.citations, access_for(setup, packet)]
        return [
            packet.model_dump(exclude={"required"}),
            pin.capability,
            pin.grants,
            team,
            rules,
            decisions,
        ]
    shared = [step.stage, step.capability, step.access]
    if step.stage == "plan" or step.plan:
        terms = submitted.model_dump(include=_PLANNING_FIELDS)
        return [*shared, step.plan, terms, {name: agent.digest for name, agent in setup.agents.items()}]
    judging = [step.node.rpartition(":")[2], job.verifier_brief] if step.stage != "synthesis" else []
    return [
        *shared,
        job.criteria,
        job.synthesis_brief,
        job.output_schema,
        job.citations,
        job.gates,
        judging,
        decisions,
    ]


def _is_made_by_a_model(step: Step) -> bool:
    return not step.team and not step.item and not step.sources and (step.calls_a_model or bool(step.packet))


def _keys(setup: Setup, submitted: Job, all_steps: Iterable[Step]) -> dict[str, str]:
    """By node, each after those that it needs. Gates and the combining of patches are always done again."""
    made = {step.node: step for step in all_steps if _is_made_by_a_model(step)}
    needs = {name: [need for need in step.needs if need in made] for name, step in made.items()}
    files = [
        setup.workspace and setup.workspace.digest,
        [(pin.name, pin.digest) for pin in setup.attachments],
    ]
    shared = digest_of(json.dumps([setup.job.task, files]))
    keys: dict[str, str] = {}
    for name in TopologicalSorter(needs).static_order():
        parts = [shared, _asked(setup, submitted, made[name]), sorted(keys[need] for need in needs[name])]
        keys[name] = digest_of(json.dumps(parts, sort_keys=True))
    return keys


def _rejected(run: Run) -> set[str]:
    """What the last verdict found fault with was accepted by code, but is no result to build on."""
    rejected = {steps.PLAN_NODE} if any(d.how == "answered" for d in run.setup.decisions) else set()
    if run.state.plan_verdicts and not run.state.plan_passed:
        rejected |= {steps.PLAN_NODE, steps.REVIEW_NODE}
    last = run.verdict(len(run.state.verdicts)) if run.state.verdicts else None
    if last and last.status == "failed":
        named = map(steps.packet_node, last.failed_packet_ids)
        rejected |= {steps.SYNTHESIS_NODE, *(name for name in named if name in run.nodes)}
    return rejected


def precedent_of(run: Run, run_id: str) -> Precedent:
    passed = bool(run.state.verdicts) and run.verdict(len(run.state.verdicts)).status == "passed"
    votes = {node.step.node for node in run.votes} if passed else set()
    nodes = {name: node for name, node in run.nodes.items() if not name.startswith("vote:") or name in votes}
    keys, rejected = _keys(run.setup, run.request.job, (node.step for node in nodes.values())), _rejected(run)
    outcomes = {
        key: outcome.model_copy(update={"run_id": outcome.run_id or run_id, "reused": True, "gate": None})
        for name, key in keys.items()
        if (outcome := nodes[name].outcome) and accepted_text(nodes[name]) and name not in rejected
    }
    items = {
        item_key(n.step.item.values): n.outcome.run_id for n in nodes.values() if n.step.item and n.outcome
    }
    return Precedent(outcomes=outcomes, items={key: item_run for key, item_run in items.items() if item_run})


def take_over(run: Run, change: Change) -> Change:
    """Give the change's new steps the outcomes that they can have for nothing."""
    fresh = {step.node: step for step in change.steps if step.mode == "first" and step.round == 1}
    if not (fresh and run.request.precedent):
        return change
    setups = (text for text in change.texts if change.state and digest_of(text) == change.state.setup)
    setup = next(map(Setup.model_validate_json, setups), run.setup)
    precedent = Precedent.model_validate_json(run.read(run.request.precedent))
    current = {name: node.step for name, node in run.nodes.items()} | fresh
    reused = {name for name, node in run.nodes.items() if node.outcome and node.outcome.reused} - set(fresh)
    keys, presets = _keys(setup, run.request.job, current.values()), {}
    for name, key in keys.items():
        built_on_reused = all(need in reused or need not in keys for need in current[name].needs)
        if name in fresh and built_on_reused and key in precedent.outcomes:
            presets[name] = precedent.outcomes[key]
            reused.add(name)
    return replace(change, presets=presets, chord=[name for name in change.chord if name not in presets])
