"""The synthesis joins the handoffs into the run's output. Without one, the last handoffs are the output."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Job, synthesizes
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Review
from okstra_workers.rules.model_step import ModelStep, judging_calls
from okstra_workers.rules.plans import assumptions, last_packets
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.run import DONE, SYNTHESIS_NODE, Move, Run, packet_node
from okstra_workers.rules.step import Change, Finished, final_packets
from okstra_workers.views.findings import gist_of

_PROMPT = """\
{% include "criteria.j2" %}
# Handoffs
{% include "handoffs.j2" %}
{% include "checks.j2" %}

# Your part: the synthesis

Join the handoffs into the answer to the task, for the person who asked. Keep disagreements between them, \
name unfinished work, keep their path:line citations, and claim nothing that no handoff above supports. \
Reply with the answer alone. It is refused if it is empty, is over {{ reply_mib }} MiB, or holds raw \
tool-call markup outside code{{ ", or cites a path:line that does not exist or that no packet read" if \
cites }}.
{% if schema is not none %}

The answer is one JSON value that fits this JSON Schema:
{{ schema | json }}
{% endif %}

{{ tools }}
{% if job.synthesis_brief %}

{{ job.synthesis_brief }}
{% endif %}
"""


class Synthesis(ModelStep):
    kind = stage = "synthesis"
    prompt = _PROMPT
    fails_as = FailureCode.SYNTHESIS_FAILED
    on_instructions = "Follow them in your answer, and say where the handoffs do not."
    cites = True

    def reply_schema(self, setup: Setup) -> dict[str, Any] | None:
        return setup.job.output_schema

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        if (schema := finished.setup.job.output_schema) is None:
            super().read_reply(finished, reading)
        else:
            self.keep_typed(finished, reading, schema)

    def reuse_key(self, setup: Setup, submitted: Job) -> list[Any]:
        return self.key_of_a_judgement(setup, [])


def synthesis_step(run: Run, review: Review | None) -> Synthesis:
    step = Synthesis(
        node=SYNTHESIS_NODE,
        mode="first" if run.state.round == 1 else "corrective",
        round=run.state.round,
        needs=run.checked_work,
        hold=judging_calls(run.setup),
        review=review,
        inherits="conversation",
    )
    return step.given_to(run.setup, "synthesis", run.setup.synthesis)


def begin(run: Run) -> Change | Move:
    if not synthesizes(run.setup.job):
        return _with_output(run, joined_handoffs(run), _last_data(run))
    # The last synthesis drew on handoffs that are now superseded, so only its verdict carries over.
    verdicts = run.state.verdicts
    judged = verdicts and run.verdict(len(verdicts)).decided_by == "verifiers"
    return Change(steps=[synthesis_step(run, Review(verdict=verdicts[-1]) if judged else None)])


def conclude(run: Run) -> Move:
    return _with_output(run, [run.text(SYNTHESIS_NODE)], run.outcome(SYNTHESIS_NODE).data)


def joined_handoffs(run: Run) -> Iterator[str]:
    """In pieces."""
    final = final_packets(run.packets.values())
    for node in run.reading_ahead(final):
        text, gap = run.text(node.step.node), "" if node is final[0] else "\n\n"
        yield text if len(final) == 1 else f"{gap}## {node.step.packet_id}\n\n{text.strip()}"


def _last_data(run: Run) -> str | None:
    """With no synthesis, the job's schema was given to its one last packet."""
    if run.setup.job.output_schema is None:
        return None
    (last,) = last_packets([node.step.packet for node in run.packets.values() if node.step.packet])
    return run.outcome(packet_node(last.packet_id)).data


def _with_output(run: Run, pieces: Iterable[str], data: str | None) -> Move:
    if data:
        pieces = [run.read(data)]  # it must stay JSON, so its assumptions are on the receipt alone
    elif assumed := assumptions(run.setup.decisions):
        pieces = ["".join(pieces).rstrip(), "\n\n## Assumptions\n", *(f"\n- {line}" for line in assumed)]
    gist = gist_of(json.loads(run.read(data))) if data else None
    run.update(output=run.keep_joined(pieces), data=data, gist=gist)
    return DONE
