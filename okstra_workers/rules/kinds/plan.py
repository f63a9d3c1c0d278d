"""The plan: the planner splits the task into packets, or fills a work order's open slots."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Outcome, ReadText, Review
from okstra_workers.rules import plans, work_orders
from okstra_workers.rules.kinds.revision import has_earlier_packets
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.run import DONE, PLAN_NODE, Move, Run, failed
from okstra_workers.rules.step import Change, Finished, Node

_PROMPT = """\
{% include "criteria.j2" %}
{% include "baselines.j2" %}
# Your part: the plan

Split the task into packets. A separate model does each one, and sees only the task, its packet, and the \
handoffs of the packets that it needs. Packets run at once unless `needs` orders them. One packet is a good \
plan for a small or sequential task. Do not do the work yourself, and add no packet to merge or verify the \
others.

{{ tools }}

Reply with one JSON object of at most {{ reply_mib }} MiB, and nothing else:

{"packets": [{"packetId": "...", "objective": "...", "doneWhen": ["..."], "needs": []}], "criteria": [], \
"synthesisBrief": "..."}

- 1 to {{ job.max_packets }} packets.
- `packetId`: unique, 1 to 128 of letters, digits and ._:/@- and not "synthesis".
- `doneWhen`: 1 to {{ limits.MAX_DONE_WHEN }} conditions, each checkable from the packet's handoff alone.
- `needs`: ids of other packets, with no cycle.
- A packet may also have `expectedOutput`, `inputs` (texts), `required` (false lets the run go on without \
it) and `access`, which is "{{ limits.access_of(job) }}" unless you lower it. It has no field beyond those \
named here{{ " but `writePaths` (globs)" if limits.access_of(job) == "write" }}.
{% if limits.access_of(job) == "write" %}
- A packet with "write" must change files: give "read" to one that only investigates. Order by `needs` \
those that change the same lines.
{% if job.write_paths %}
- Only these may change: {{ job.write_paths | join(", ") }}
{% endif %}
{% if job.check %}
- All patches together must pass: {{ job.check | json }}
{% endif %}
{% if job.protected_paths %}
- These may not change: {{ job.protected_paths | join(", ") }}
{% endif %}
{% endif %}
{% if agents %}
- A packet may name one of these specialists as its `agent`, where one fits:
{% for agent in agents.values() %}
  - {{ agent.name }}{{ " (a team)" if agent.members }}{{ " (access " ~ agent.access ~ ")" if agent.access \
}}: {{ agent.description | truncate(500) | replace("\\n", " ") }}
{% endfor %}
{% endif %}
{% if job.output_schema is not none and not limits.synthesizes(job) %}
- Exactly one packet must be last, needed by no other: its handoff is the output.
{% endif %}
- `criteria` is optional: at most {{ limits.MAX_CRITERIA - criteria | length }}, added to those above.
- `synthesisBrief` is optional: how to join the handoffs.
{% if not decisions %}
- `clarifications` is optional: at most {{ max_questions }} questions for the person, only where the task \
is ambiguous and a wrong guess would waste the work. Each is {"id": "q1", "question": "...", "options": \
[{"answer": "...", "rationale": "...", "scopeEffect": "...", "addedWork": "...", "changesDirection": false, \
"recommended": true}]}, with two or more options and exactly one recommended, or with no options to ask for \
a fact. Plan as if your recommendations were taken.
{% endif %}
"""

_PROMPT_FOR_SLOTS = """\
{% include "criteria.j2" %}
# Your part: staff the work order

Choose from the roster the agent that best fits each open slot. One agent may fill several. Leave a slot \
empty where no agent can do its task: the run fails if that slot is required, and goes on without it if it \
is optional. Do not do the work yourself.

The roster:
{% for agent in agents.values() %}
- {{ agent.name }}{{ " (a team)" if agent.members }}{{ " (access " ~ agent.access ~ ")" if agent.access }}: \
{{ agent.description | truncate(500) | replace("\\n", " ") }}
{% endfor %}

The open slots:
{% for slot in open %}

{{ (slot.title ~ ": " ~ slot.task) | data("slot", id=slot.slot_id, criticality=slot.criticality) }}
{% endfor %}

{{ tools }}

Reply with one JSON object of at most {{ reply_mib }} MiB, and nothing else:

{"slots": [{"slotId": "{{ open[0].slot_id }}", "agent": "...", "reason": "..."}]}

- Give one entry for each of these slots, and no other: {{ open | map(attribute="slot_id") | join(", ") }}
- `agent` is a name on the roster, or null to leave the slot empty.
- `reason` says why that agent fits, or why none does.
"""


class PlanStep(ModelStep):
    kind = stage = "plan"
    fails_as = FailureCode.PLAN_FAILED
    restated = (
        '{% include "decisions.j2" %}{{ "Plan by these answers, and ask nothing more." if decisions }}\n'
    )
    on_instructions = "Plan for them too."

    def template(self, setup: Setup) -> str:
        return _PROMPT_FOR_SLOTS if setup.job.role_slots else _PROMPT

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        return {
            "max_questions": plans.MAX_CLARIFICATIONS,
            "open": work_orders.open_slots(setup.job, setup.agents),
        }

    def reply_schema(self, setup: Setup) -> dict[str, Any]:
        return work_orders.CHOICES_SCHEMA if setup.job.role_slots else plans.PLAN_SCHEMA

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        setup, reply = finished.setup, finished.reply
        if setup.job.role_slots:
            reading.keep("text", work_orders.read_choices(reply, setup).model_dump_json())
        else:
            reading.keep("text", plans.read_plan(reply, setup.job, setup.agents).model_dump_json())

    def failure_code(self, outcome: Outcome) -> FailureCode:
        return FailureCode.PLAN_INVALID if outcome.text else super().failure_code(outcome)

    def reuse_key(self, setup: Setup, submitted: Job) -> list[Any]:
        return [
            self.stage,
            setup.models[self.model].for_reuse,
            self.access,
            None,
            *plans.planning_terms(setup, submitted),
        ]


def plan_step(setup: Setup, review: Review | None = None) -> PlanStep:
    step = PlanStep(
        node=PLAN_NODE, mode="corrective" if review else "first", review=review, inherits="conversation"
    )
    return step.given_to_reader(setup, "planner", setup.planner)


def begin(run: Run) -> Change | Move:
    if has_earlier_packets(run):
        return Move("revises")
    job, roster, packets = run.setup.job, run.setup.agents, plans.given_packets(run.request.job)
    if job.role_slots:
        if not (roster and work_orders.open_slots(job, roster)):
            run.update(plan_by_user=True)
            return _fill_slots(run, [])
        if cycle := work_orders.cycle_failure(job, work_orders.fill(job, roster)):
            return Move("failed", failure=cycle)
    elif packets:
        if plans.reviews_plan(job, len(packets)) or job.approve:
            run.update(plan_by_user=True)
            plans.adopt(run, plans.Plan(packets=packets))
        return DONE
    return Change(steps=[plan_step(run.setup)])


def conclude(run: Run) -> Move:
    if run.setup.job.role_slots:
        return _fill_slots(run, work_orders.Choices.model_validate_json(run.text(PLAN_NODE)).slots)
    plan = plans.Plan.model_validate_json(run.text(PLAN_NODE))
    run.events.append(("planned", f"Planned: {', '.join(packet.packet_id for packet in plan.packets)}."))
    plans.adopt(run, plan)
    return DONE


def _fill_slots(run: Run, choices: Sequence[work_orders.Choice]) -> Move:
    job = run.setup.job
    staffing = work_orders.fill(job, run.setup.agents, choices)
    run.update_setup(staffing=staffing)
    if refusal := work_orders.unfilled_failure(job, staffing) or work_orders.cycle_failure(job, staffing):
        return Move("failed", failure=refusal)
    plan = plans.Plan(packets=work_orders.packets_of(job, staffing))
    if problems := plans.plan_problems(plan, job, run.setup.agents):
        return failed(FailureCode.JOB_INVALID, "; ".join(problems) + ".")
    filled = ", ".join(f"{slot.slot_id} by {slot.agent}" for slot in staffing if slot.agent)
    run.events.append(("planned", f"Staffed: {filled}."))
    plans.adopt(run, plan)
    return DONE
