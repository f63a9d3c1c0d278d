"""The receipt's account of what was checked: verdicts, gates, citations, the patch and questions."""

import json
from collections.abc import Mapping
from typing import Any

from okstra_workers.contracts.codes import FailureCode
from okstra_workers.contracts.job import SYNTHESIS_ID
from okstra_workers.contracts.receipt import CitationRecord, GateRecord, ProposedPlan, Receipt, RoundVerdict
from okstra_workers.contracts.steps import Outcome, ReadText
from okstra_workers.ledger.records import WholeRun
from okstra_workers.pipeline.audit import test_files


def _gates(whole: WholeRun) -> list[GateRecord]:
    in_order = dict.fromkeys(attempt.step for attempt in whole.attempts if not attempt.paid)
    ran = [
        (whole.steps[step_id], whole.outcomes[step_id]) for step_id in in_order if step_id in whole.outcomes
    ]
    return [
        GateRecord(
            name=step.gate,
            round=step.round,
            packet_id=step.packet.packet_id if step.packet else None,
            packet_ids=[patch.packet_id for patch in (step.candidate or outcome).patches],
            status="passed" if outcome.gate.passed else "failed",
            exit_code=outcome.gate.exit_code,
            sandboxed=outcome.gate.sandboxed,
            output=outcome.gate.output,
        )
        for step, outcome in ran
        if step.gate and outcome.gate
    ]


def _evidence(whole: WholeRun, texts: Mapping[str, str]) -> list[CitationRecord]:
    return [
        CitationRecord(made_by=node.step.packet.packet_id if node.step.packet else SYNTHESIS_ID, **item)
        for node in whole.nodes.values()
        if node.outcome and node.outcome.evidence
        for item in json.loads(texts[node.outcome.evidence])
    ]


def _verdicts(whole: WholeRun, texts: Mapping[str, str]) -> dict[str, Any]:
    on_output, on_plan = (
        [RoundVerdict.model_validate_json(texts[digest]) for digest in digests]
        for digests in (whole.state.verdicts, whole.state.plan_verdicts)
    )
    # `verdicts` always holds what decided the run.
    ended_on_plan = whole.run.failure and whole.run.failure.code == FailureCode.PLAN_INVALID
    return {"verdicts": on_plan if ended_on_plan else on_output, "plan_verdicts": on_plan}


def every_verdict(run: Receipt) -> list[RoundVerdict]:
    """In order, and each once: those on a plan that ended the run are in both lists."""
    return [*run.plan_verdicts, *(verdict for verdict in run.verdicts if verdict.round)]


def _asked(whole: WholeRun, texts: Mapping[str, str]) -> dict[str, Any]:
    if not (whole.run.person and whole.state.plan):
        return {}
    plan = json.loads(texts[whole.state.plan])
    if whole.run.person == "answers":
        return {"questions": plan["clarifications"]}
    return {"proposed_plan": ProposedPlan.model_validate(plan)}


def checks_of(whole: WholeRun, texts: Mapping[str, str], read: ReadText) -> dict[str, Any]:
    fields = {"gates": _gates(whole), "evidence": _evidence(whole, texts)} | _verdicts(whole, texts)
    if whole.state.combined:
        combined = Outcome.model_validate_json(texts[whole.state.combined])
        patch = combined.patch and (texts.get(combined.patch) or read(combined.patch))
        fields |= {
            "patch": patch,
            "changed_files": combined.changed,
            "changed_tests": test_files(combined.changed),
        }
    critic = next((node.outcome for node in whole.nodes.values() if node.step.stage == "critic"), None)
    if critic and critic.status == "accepted" and critic.text:
        fields["critique"] = texts[critic.text]
    return fields | _asked(whole, texts)
