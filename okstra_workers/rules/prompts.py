"""The text that each step's model is given. What the calls of a run share comes first, for prompt caches."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from okstra_workers.config.masking import lines_with_shapes
from okstra_workers.model import job as job_limits
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import MAX_REPLY_BYTES
from okstra_workers.model.checks import Trial, Verdict
from okstra_workers.model.pins import BASE_DIFF, WHOLE_PATCH, Setup
from okstra_workers.model.step import ReadText, baseline_of
from okstra_workers.rules.audit import test_files
from okstra_workers.rules.evidence import EvidenceList, quotations
from okstra_workers.rules.going_on import SEEDED
from okstra_workers.rules.kinds.gate import JobGate
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.revising import committed_of, earlier_work
from okstra_workers.rules.run import COMBINE_NODE, SYNTHESIS_NODE
from okstra_workers.rules.step import Node, final_packets
from okstra_workers.rules.surroundings import GoingOn, Surroundings
from okstra_workers.rules.verdicts import criteria_of
from okstra_workers.views.proof import baseline_sentence, proof_heading, proof_lines

MAX_SHOWN_REPLY_BYTES = 64 * 1024
_PATCH_BYTES_A_TOKEN = 1.5
"""So a patch takes up to about half of a model's context."""
_BINARY = re.compile(r"^GIT binary patch\n(?:(?!diff --git ).*\n)*+", re.MULTILINE)


def delimited(text: str, kind: str, **attributes: str) -> str:
    """Wrap data in a tag that is named after its digest, which the data therefore cannot hold."""
    tag = f"data-{digest_of(text)[-16:]}"
    labels = "".join(
        f" {name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in {"kind": kind, **attributes}.items()
    )
    return f"<{tag}{labels}>\n{text}\n</{tag}>"


def _opening(reply: str, room: int = MAX_SHOWN_REPLY_BYTES) -> str:
    data = reply.encode()
    if len(data) <= room:
        return reply
    return data[:room].decode(errors="ignore") + "\n[the rest is not shown]"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    data=delimited, opening=_opening, test_files=test_files, json=partial(json.dumps, ensure_ascii=False)
)
_TEMPLATES.globals.update(limits=job_limits, base_diff=BASE_DIFF, reply_mib=MAX_REPLY_BYTES // 2**20)
_TEMPLATES.filters.update(without_binaries=partial(_BINARY.sub, "[binary content]\n"))
_TEMPLATES.globals.update(
    whole_patch=WHOLE_PATCH,
    baseline_sentence=baseline_sentence,
    proof_heading=proof_heading,
    proof_lines=proof_lines,
)
_compiled = cache(_TEMPLATES.from_string)


def files_for(step: ModelStep, inputs: Sequence[Node], read: ReadText) -> dict[str, bytes]:
    """What its prompt may be unable to hold, by the path at which its checkout has it."""
    combined = next((node.outcome for node in inputs if node.step.node == COMBINE_NODE), None)
    patch = read(combined.patch).encode() if step.sees_whole_patch and combined and combined.patch else b""
    return {WHOLE_PATCH: patch} if len(patch) > MAX_SHOWN_REPLY_BYTES else {}


def _patch_room(setup: Setup, step: ModelStep) -> int:
    context = setup.models[step.model].context_tokens if step.model else 0
    return max(int(context * _PATCH_BYTES_A_TOKEN), MAX_SHOWN_REPLY_BYTES)


def _earlier_patch(step: ModelStep, earlier: GoingOn, read: ReadText) -> str:
    """For a model that has to judge it, or to make it again. Of a large one, the files must do."""
    is_judged = step.mode == "escalation" and earlier.paths
    # An attempt that was cut off has left no word of which parts it had merged.
    is_halfway = step.review and step.review.conflicts_with and not (step.refusal or earlier.unmerged)
    if step.access != "write" or not step.earlier_patch:
        return ""
    if not (is_judged or step.drops_patch or (is_halfway and earlier.paths)):
        return ""
    patch = _BINARY.sub("[binary content]\n", read(step.earlier_patch))
    return patch if len(patch.encode()) <= MAX_SHOWN_REPLY_BYTES else ""


def _baselines(setup: Setup, step: ModelStep, read: ReadText) -> dict[str, Trial]:
    """Of the gates that concern it."""
    names = [*job_limits.job_gates(setup.job), *(step.packet.gates if step.packet else ())]
    return {name: baseline for name in names if (baseline := baseline_of(setup, name, read))}


def _cited_lines(inputs: Sequence[Node], read: ReadText) -> str:
    stored = (node.outcome.evidence for node in reversed(inputs) if node.accepted_text and node.outcome)
    lists = (EvidenceList.model_validate_json(read(digest)).root for digest in stored if digest)
    return _opening(quotations(item for found in lists for item in found))


def render(
    setup: Setup,
    step: ModelStep,
    inputs: Sequence[Node],
    tools: str,
    read: ReadText,
    around: Surroundings | None = None,
) -> str:
    """`base.j2`, around the template of the step's kind. A conversation gets only its next message."""
    around = around or Surroundings()
    step, conversation = step.hearing(around.told), around.going_on.conversation
    unheard = list(enumerate(around.told, 1))[conversation.heard if conversation else 0 :]
    packets = [node for node in inputs if node.step.packet]
    outcomes = {node.step.node: node.outcome for node in inputs}
    verdict = step.review.verdict if step.review else None
    values = {
        "body": _compiled(step.template(setup)),
        "step": step,
        "job": setup.job,
        "criteria": criteria_of(setup.job),
        "decisions": setup.decisions,
        "attachments": setup.attachments,
        "has_files": bool(setup.workspace),
        "agents": setup.agents,
        "agent": setup.agents.get(step.packet.agent or "") if step.packet else None,
        "around": around,
        "earlier": around.going_on,
        "conversation": conversation,
        "told": [(number, instruction) for number, instruction in unheard if step.heeds(instruction)],
        "base": setup.workspace and setup.workspace.base,
        "onto": setup.revision and setup.revision.onto,
        "committed": committed_of(setup, read),
        "tools": f"{tools} {around.environment}".rstrip(),
        "schema": step.reply_schema(setup),
        "cites": step.checks_citations(setup) and setup.job.citations == "enforce",
        "read": read,
        "packets": packets,
        "final": [node.step.packet_id for node in final_packets(packets)],
        "combined": outcomes.get(COMBINE_NODE),
        "gates": {n.step.gate: n.outcome.gate for n in inputs if isinstance(n.step, JobGate) and n.outcome},
        "patch_room": _patch_room(setup, step) if step.sees_whole_patch else MAX_SHOWN_REPLY_BYTES,
        "own_patch_room": _patch_room(setup, step),
        "baselines": partial(_baselines, setup, step, read),
        "cited_lines": cache(partial(_cited_lines, inputs, read)),
        "synthesis": outcomes.get(SYNTHESIS_NODE),
        "advice": "".join(
            _compiled(node.step.for_verifiers).render(outcome=node.outcome, read=read)
            for node in inputs
            if node.step.for_verifiers and node.accepted_text
        ),
        "verdict": Verdict.model_validate_json(read(verdict)) if verdict else None,
    }
    values |= step.prompt_values(setup, inputs, read)
    if not conversation:
        patch = _earlier_patch(step, around.going_on, read)
        return _TEMPLATES.get_template("base.j2").render(values, earlier_patch=patch)
    first = partial(render, setup, step, inputs, tools, read, replace(around, going_on=GoingOn()))
    is_seeded = conversation.step == SEEDED
    unseen = earlier_work(setup, read).attached if is_seeded and setup.revision else []
    return _TEMPLATES.get_template("next_message.j2").render(
        values,
        attachments=[pin for pin in setup.attachments if pin.name in unseen],
        is_seeded=is_seeded,
        # A file can be read again, but not the task.
        masked_lines=lines_with_shapes(first()) if conversation.is_masked else [],
        is_same_step=conversation.step == around.step_id,
        restated=_compiled(step.restated),
        changed=[node for node in inputs if conversation.inputs.get(node.step.node) != node.mark],
    )
