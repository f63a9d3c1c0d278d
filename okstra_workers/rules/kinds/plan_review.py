"""A verifier reads the plan before any packet is paid for. A planner may revise it once, or when told."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.model.checks import Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import ReadText, Review
from okstra_workers.rules.kinds.plan import plan_step
from okstra_workers.rules.plans import Plan, current_plan, planned_job, planning_terms, reviews_plan
from okstra_workers.rules.run import DONE, Move, Run, failed
from okstra_workers.rules.step import Change, Node
from okstra_workers.rules.verdicts import Checklist, VerdictStep, criteria_of

REVIEW_NODE = "review"

_PROMPT = """\
{% include "criteria.j2" %}
# The plan

{{ plan | data("plan") }}

# Your part: the verdict on the plan

No packet has run yet. Judge whether these packets, done well, would meet each criterion: nothing that the \
task needs is missing, nothing outside it is changed, and packets that change the same lines are ordered by \
`needs`. Reject it for a real defect, not for style.

{% include "verdict.j2" %}
- "failed" names in `failedPacketIds` any packets at fault. Say in `issues` what must change.
"""


class PlanReview(VerdictStep):
    kind = "plan_review"
    titled = "The plan's verifier"
    prompt = _PROMPT
    on_instructions = (
        "The packets are told them too, so the plan need not repeat them. Fail it for one only if its "
        "packets could not follow that, and do not fail a criterion that they have replaced."
    )

    plan: str

    def checklist(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> Checklist:
        plan = Plan.model_validate_json(read(self.plan))
        packet_ids = [packet.packet_id for packet in plan.packets]
        return Checklist(list(criteria_of(planned_job(setup.job, plan))), packet_ids, must_name=False)

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        plan = Plan.model_validate_json(read(self.plan))
        return super().prompt_values(setup, inputs, read) | {
            "criteria": criteria_of(planned_job(setup.job, plan)),
            "plan": plan.model_dump_json(indent=1, exclude_defaults=True),
        }

    def reuse_key(self, setup: Setup, submitted: Job) -> list[Any]:
        return [
            self.stage,
            setup.models[self.model].for_reuse,
            self.access,
            self.plan,
            *planning_terms(setup, submitted),
        ]


def begin(run: Run) -> Change | Move:
    if not (run.state.plan and reviews_plan(run.setup.job, len(current_plan(run).packets))):
        return DONE
    step = PlanReview(node=REVIEW_NODE, plan=run.state.plan)
    return Change(steps=[step.given_to_reader(run.setup, "verifier", run.setup.verifiers[0])])


def conclude(run: Run) -> Move:
    verdict = Verdict.model_validate_json(run.text(REVIEW_NODE))
    stored = run.keep(RoundVerdict(round=0, **dict(verdict)).model_dump_json())
    has_news = run.take_up_instructions()
    is_final = run.state.plan_by_user or (bool(run.state.plan_verdicts) and not has_news)
    run.update(plan_verdicts=[*run.state.plan_verdicts, stored], plan_passed=verdict.status == "passed")
    run.events.append(("verdict", f"The plan {verdict.status} its review."))
    if verdict.status == "passed":
        return DONE
    if is_final:
        message = " ".join(["The verifier rejected the plan.", *verdict.issues])
        return failed(FailureCode.PLAN_INVALID, message, final=True)
    return Move("rejected", [plan_step(run.setup, Review(verdict=stored, rejected=run.state.plan))])
