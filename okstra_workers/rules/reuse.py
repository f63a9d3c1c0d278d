"""Taking over an earlier run's accepted results, where all that they were made from is unchanged.

A step's key is a digest of what it is asked and of the keys of the steps that it needs. So a packet that is
edited changes the key of all that is downstream, and of nothing else.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from okstra_workers.model.base import Document, digest_of
from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.chunks import digest_of_list
from okstra_workers.model.job_fields import counted_for
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Outcome
from okstra_workers.rules.kinds.item import ItemStep
from okstra_workers.rules.kinds.plan_review import REVIEW_NODE
from okstra_workers.rules.kinds.vote import VoteStep
from okstra_workers.rules.pages import unmade_nodes
from okstra_workers.rules.run import PLAN_NODE, SYNTHESIS_NODE, Run, packet_node
from okstra_workers.rules.step import Change, Step


class Reusable(Document):
    """What an earlier run offers."""

    outcomes: dict[str, Outcome] = {}
    """By key."""
    items: dict[str, str] = {}
    """For a batch: by an item's values, the run that did it."""
    unknown_programs: list[str] = []
    """The models whose command and options it did not record. They count as unchanged."""

    @property
    def texts(self) -> list[str]:
        """What the new run must keep alive."""
        outcomes = self.outcomes.values()
        return sorted({d for o in outcomes for d in (o.text, o.data, o.patch, o.seen, o.evidence) if d})


def item_key(values: Mapping[str, str]) -> str:
    return digest_of(json.dumps(values, sort_keys=True))


def _instructions(step: Step, told: Sequence[Instruction]) -> list[list[str | None]]:
    """Those that it may have followed. One for a single packet reaches what judges that packet too."""

    def reaches(packet_id: str | None) -> bool:
        if packet_id is None:
            return True
        if step.packet_id is None:
            return step.node not in (PLAN_NODE, REVIEW_NODE)
        return f"{packet_id}/".startswith(f"{step.packet_id}/")  # or one of its team's members

    return [[each.packet_id, each.text] for each in told if reaches(each.packet_id)]


def _keys(setup: Setup, run: Run, all_steps: Iterable[Step]) -> dict[str, str]:
    """By node, each after those that it needs. Gates and the combining of patches are always done again."""
    by_node = {step.node: step for step in all_steps}
    asked = {
        name: [*terms, *_instructions(step, run.told)]
        for name, step in by_node.items()
        if (terms := step.reuse_key(setup, run.request.job))
    }
    needs = {name: [need for need in by_node[name].needs if need in asked] for name in asked}
    attachments = [(pin.name, pin.digest) for pin in setup.attachments]
    files = [setup.workspace and setup.workspace.digest, attachments]
    files += [setup.workspace.base] if setup.workspace and setup.workspace.base else []
    shared = digest_of(json.dumps([*counted_for(setup.job, "everything").values(), files]))
    keys: dict[str, str] = {}
    for name in TopologicalSorter(needs).static_order():
        parts = [shared, asked[name], sorted(keys[need] for need in needs[name])]
        keys[name] = digest_of(json.dumps(parts, sort_keys=True))
    return keys


def _with_digest(setup: Setup, digest: str) -> Setup:
    assert setup.workspace
    return setup.model_copy(update={"workspace": setup.workspace.model_copy(update={"digest": digest})})


def _rejected(run: Run) -> set[str]:
    """What the last verdict found fault with was accepted by code, but is no result to build on."""
    rejected = {PLAN_NODE} if any(d.how == "answered" for d in run.setup.decisions) else set()
    if run.state.plan_verdicts and not run.state.plan_passed:
        rejected |= {PLAN_NODE, REVIEW_NODE}
    last = run.verdict(len(run.state.verdicts)) if run.state.verdicts else None
    if last and last.status == "failed":
        named = map(packet_node, last.failed_packet_ids)
        rejected |= {SYNTHESIS_NODE, *(name for name in named if name in run.nodes)}
    return rejected


def reusable_of(run: Run, run_id: str) -> Reusable:
    passed = bool(run.state.verdicts) and run.verdict(len(run.state.verdicts)).status == "passed"
    votes = {node.step.node for node in run.of_this_round(VoteStep)} if passed else set()
    nodes = {name: node for name, node in run.nodes.items() if not name.startswith("vote:") or name in votes}
    if run.unmade and run.request.reusable:
        nodes |= {node.step.node: node for node in unmade_nodes(run.unmade, run.read)}
    pin = run.setup.workspace
    # Format 1 named a snapshot by its whole archive.
    setup = _with_digest(run.setup, digest_of_list(pin.chunks)) if pin and pin.chunks else run.setup
    keys, rejected = _keys(setup, run, (node.step for node in nodes.values())), _rejected(run)
    outcomes = {
        key: outcome.taken_from(run_id)
        for name, key in keys.items()
        if (outcome := nodes[name].outcome) and nodes[name].accepted_text and name not in rejected
    }
    items = {
        item_key(n.step.item.values): n.outcome.run_id
        for n in nodes.values()
        if isinstance(n.step, ItemStep) and n.outcome
    }
    return Reusable(
        outcomes=outcomes,
        items={key: item_run for key, item_run in items.items() if item_run},
        unknown_programs=[name for name, pin in run.setup.models.items() if pin.program is None],
    )


def take_over(run: Run, change: Change) -> Change:
    """Give the change's new steps the outcomes that they can have for nothing."""
    fresh = {step.node: step for step in change.steps if step.mode == "first" and step.round == 1}
    if not (fresh and run.request.reusable):
        return change
    earlier = Reusable.model_validate_json(run.read(run.request.reusable))
    current = {name: node.step for name, node in run.nodes.items()} | fresh
    reused = {name for name, node in run.nodes.items() if node.outcome and node.outcome.reused} - set(fresh)
    models = {
        name: pin.model_copy(update={"program": None}) if name in earlier.unknown_programs else pin
        for name, pin in run.setup.models.items()
    }
    setup = run.setup.model_copy(update={"models": models})
    keys, presets = _keys(setup, run, current.values()), {}
    if (pin := setup.workspace) and pin.archive_digest and earlier.outcomes.keys().isdisjoint(keys.values()):
        keys = _keys(_with_digest(setup, pin.archive_digest), run, current.values())
    for name, key in keys.items():
        built_on_reused = all(need in reused or need not in keys for need in current[name].needs)
        if name in fresh and built_on_reused and key in earlier.outcomes:
            presets[name] = earlier.outcomes[key]
            reused.add(name)
    chord = [name for name in change.chord if name not in presets]
    return replace(change, presets={**change.presets, **presets}, chord=chord)
