"""The text that each step's model is given. What the calls of a run share comes first, for prompt caches."""

import json
from collections.abc import Sequence
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from okstra_workers.model import job as job_limits
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import MAX_REPLY_BYTES
from okstra_workers.model.checks import Verdict
from okstra_workers.model.pins import BASE_DIFF, Setup
from okstra_workers.model.step import ReadText
from okstra_workers.rules.audit import test_files
from okstra_workers.rules.kinds.gate import JobGate
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.run import COMBINE_NODE, SYNTHESIS_NODE
from okstra_workers.rules.step import Node, final_packets
from okstra_workers.rules.surroundings import Surroundings
from okstra_workers.rules.verdicts import criteria_of

MAX_SHOWN_REPLY_BYTES = 64 * 1024


def delimited(text: str, kind: str, **attributes: str) -> str:
    """Wrap data in a tag that is named after its digest, which the data therefore cannot hold."""
    tag = f"data-{digest_of(text)[-16:]}"
    labels = "".join(
        f" {name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in {"kind": kind, **attributes}.items()
    )
    return f"<{tag}{labels}>\n{text}\n</{tag}>"


def _opening(reply: str) -> str:
    data = reply.encode()
    if len(data) <= MAX_SHOWN_REPLY_BYTES:
        return reply
    return data[:MAX_SHOWN_REPLY_BYTES].decode(errors="ignore") + "\n[the rest is not shown]"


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
_compiled = cache(_TEMPLATES.from_string)


def render(
    setup: Setup,
    step: ModelStep,
    inputs: Sequence[Node],
    tools: str,
    read: ReadText,
    around: Surroundings | None = None,
) -> str:
    """`base.j2`, around the template of the step's kind."""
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
        "around": (around := around or Surroundings()),
        "base": setup.workspace and setup.workspace.base,
        "tools": f"{tools} {around.environment}".rstrip(),
        "schema": step.reply_schema(setup),
        "cites": step.checks_citations(setup) and setup.job.citations == "enforce",
        "read": read,
        "packets": packets,
        "final": [node.step.packet_id for node in final_packets(packets)],
        "combined": outcomes.get(COMBINE_NODE),
        "gates": {n.step.gate: n.outcome.gate for n in inputs if isinstance(n.step, JobGate) and n.outcome},
        "synthesis": outcomes.get(SYNTHESIS_NODE),
        "advice": "".join(
            _compiled(node.step.for_verifiers).render(outcome=node.outcome, read=read)
            for node in inputs
            if node.step.for_verifiers and node.accepted_text
        ),
        "verdict": Verdict.model_validate_json(read(verdict)) if verdict else None,
    }
    return _TEMPLATES.get_template("base.j2").render(values | step.prompt_values(setup, inputs, read))
