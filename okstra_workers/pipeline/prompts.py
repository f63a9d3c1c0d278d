"""The text that each step's model is given. What the calls of a run share comes first, for prompt caches."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from okstra_workers.contracts import job as job_limits
from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.calls import MAX_REPLY_BYTES
from okstra_workers.contracts.pins import Setup
from okstra_workers.contracts.steps import Node, ReadText, Step
from okstra_workers.contracts.verdict import Verdict
from okstra_workers.pipeline.plans import PLAN_SCHEMA
from okstra_workers.pipeline.run import accepted_text, final_packets
from okstra_workers.pipeline.steps import SYNTHESIS_NODE
from okstra_workers.pipeline.verdicts import VERDICT_SCHEMA, checklist, criteria_of

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_SHOWN_REPLY_BYTES = 64 * 1024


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

    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters.update(data=delimited, opening=_opening)
    templates.globals.update(
        limits=job_limits, reply_mib=MAX_REPLY_BYTES // 2**20, accepted_text=accepted_text
    )
    return templates


def reply_schema(step: Step) -> dict[str, Any] | None:
    return {"plan": PLAN_SCHEMA, "verify": VERDICT_SCHEMA}.get(step.stage)


def render(setup: Setup, step: Step, inputs: Sequence[Node], tools: str, read: ReadText) -> str:
    packets = [node for node in inputs if node.step.packet]
    return (
        _templates()
        .get_template(f"{step.stage}.j2")
        .render(
            job=setup.job,
            step=step,
            tools=tools,
            read=read,
            criteria=criteria_of(setup.job),
            packets=packets,
            final=[node.step.packet.packet_id for node in final_packets(packets) if node.step.packet],
            synthesis=next(
                (accepted_text(node) for node in inputs if node.step.node == SYNTHESIS_NODE), None
            ),
            checks=checklist(setup.job, inputs).required,
            verdict=Verdict.model_validate_json(read(step.review.verdict)) if step.review else None,
        )
    )
