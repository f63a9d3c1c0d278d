"""The text that each step's model is given. What the calls of a run share comes first, for prompt caches."""

import json
from collections.abc import MutableMapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from okstra_workers.model import job as job_limits
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import MAX_REPLY_BYTES
from okstra_workers.model.checks import Verdict
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Node, ReadText, Step
from okstra_workers.rules import steps
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.audit import test_files
from okstra_workers.rules.plans import MAX_CLARIFICATIONS, PLAN_SCHEMA, Plan, planned_job
from okstra_workers.rules.replies import checklist_for, checks_citations, output_schema
from okstra_workers.rules.run import accepted_text, final_packets
from okstra_workers.rules.summaries import room_bytes
from okstra_workers.rules.teams import TEAM_PLAN_SCHEMA
from okstra_workers.rules.verdicts import VERDICT_SCHEMA, criteria_of
from okstra_workers.rules.work_orders import CHOICES_SCHEMA, open_slots

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_SHOWN_REPLY_BYTES = 64 * 1024
_ROOM_BYTES_A_SUMMARY_WORD = 60  # so that about eight partial summaries fit one prompt


def delimited(text: str, kind: str, **attributes: str) -> str:
    """Wrap data in a tag that is named after its digest, which the data therefore cannot hold."""
    tag = f"data-{digest_of(text)[-16:]}"
    labels = "".join(f' {name}="{value}"' for name, value in {"kind": kind, **attributes}.items())
    return f"<{tag}{labels}>\n{text}\n</{tag}>"


def _opening(reply: str) -> str:
    data = reply.encode()
    if len(data) <= MAX_SHOWN_REPLY_BYTES:
        return reply
    return data[:MAX_SHOWN_REPLY_BYTES].decode(errors="ignore") + "\n[the rest is not shown]"


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    class FixedGlobals(Environment):
        def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
            return dict(self.globals)  # Jinja's own is a ChainMap, which is slow to copy for each prompt

    templates = FixedGlobals(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters.update(data=delimited, opening=_opening, test_files=test_files)
    templates.globals.update(
        limits=job_limits,
        max_questions=MAX_CLARIFICATIONS,
        reply_mib=MAX_REPLY_BYTES // 2**20,
        accepted_text=accepted_text,
        open_slots=open_slots,
    )
    return templates


def reply_schema(setup: Setup, step: Step) -> dict[str, Any] | None:
    """For the runtime's schema option, which takes only objects."""
    plan = TEAM_PLAN_SCHEMA if step.packet else CHOICES_SCHEMA if setup.job.role_slots else PLAN_SCHEMA
    schema = {"plan": plan, "verify": VERDICT_SCHEMA}.get(step.stage) or output_schema(setup, step)
    return schema if schema and schema.get("type") == "object" else None


def _template_name(setup: Setup, step: Step) -> str:
    if step.packet:
        return "team_plan" if step.stage == "plan" else "packet"
    if step.stage == "plan" and setup.job.role_slots:
        return "slots"
    return "review" if step.plan else "summary" if step.sources else step.stage


def render(setup: Setup, step: Step, inputs: Sequence[Node], tools: str, read: ReadText) -> str:
    packets = [node for node in inputs if node.step.packet]
    others = {node.step.node: node.outcome for node in inputs if not node.step.packet and node.outcome}
    plan = Plan.model_validate_json(read(step.plan)) if step.plan else None
    verdict = step.review.verdict if step.review else None
    schema = output_schema(setup, step)
    return (
        _templates()
        .get_template(f"{_template_name(setup, step)}.j2")
        .render(
            job=setup.job,
            decisions=setup.decisions,
            attachments=setup.attachments,
            has_files=bool(setup.workspace),
            step=step,
            agents=setup.agents,
            agent=setup.agents.get(step.packet.agent or "") if step.packet else None,
            team_writes=step.packet and access_for(setup, step.packet) == "write",
            summary_words=step.sources and room_bytes(setup) // _ROOM_BYTES_A_SUMMARY_WORD,
            tools=tools,
            read=read,
            criteria=criteria_of(planned_job(setup.job, plan) if plan else setup.job),
            plan=plan and plan.model_dump_json(indent=1, exclude_defaults=True),
            packets=packets,
            final=[node.step.packet.packet_id for node in final_packets(packets) if node.step.packet],
            combined=others.get(steps.COMBINE_NODE),
            gates={
                node.step.gate: others[node.step.node].gate
                for node in inputs
                if node.step.node in others and node.step.gate
            },
            synthesis=others.get(steps.SYNTHESIS_NODE),
            critique=others.get(steps.CRITIC_NODE),
            checks=checklist_for(setup, step, inputs, read).required,
            verdict=Verdict.model_validate_json(read(verdict)) if verdict else None,
            schema=None if schema is None else json.dumps(schema, ensure_ascii=False),
            cites=checks_citations(setup, step) and setup.job.citations == "enforce",
        )
    )
