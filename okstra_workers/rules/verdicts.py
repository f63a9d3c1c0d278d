"""What a verifier is asked for, on a plan or on the output, and reading its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from okstra_workers.model.checks import Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import SYNTHESIS_ID, Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import ReadText
from okstra_workers.rules.model_step import ModelStep, Reading
from okstra_workers.rules.step import Finished, Node
from okstra_workers.rules.structured import TEXT, TEXTS, InvalidReply, object_schema, read_object, validated

_STATUS = {"type": "string", "enum": ["passed", "failed"]}
_CHECK = object_schema({"checkId": TEXT, "status": _STATUS, "evidence": TEXT}, {})
VERDICT_SCHEMA = object_schema(
    {
        "status": _STATUS,
        "failedPacketIds": TEXTS,
        "checks": {"type": "array", "items": _CHECK},
        "issues": TEXTS,
    },
    {},
)


def criteria_of(job: Job) -> dict[str, str]:
    return {f"c{number}": text for number, text in enumerate(job.criteria, 1)}


@dataclass(frozen=True)
class Checklist:
    required: list[str]
    """The checks that a pass must hold."""
    packet_ids: list[str]
    must_name: bool = True
    """Whether a failure must name what is at fault."""


class VerdictStep(ModelStep):
    stage = "verify"
    fails_as = FailureCode.VERIFIER_UNAVAILABLE

    def checklist(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> Checklist:
        raise NotImplementedError

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        return {"checks": self.checklist(setup, inputs, read).required}

    def reply_schema(self, setup: Setup) -> dict[str, Any]:
        return VERDICT_SCHEMA

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        wanted = self.checklist(finished.setup, finished.inputs, finished.read)
        reading.keep("text", read_verdict(finished.reply, wanted).model_dump_json())


def _unknown_ids(verdict: Verdict, wanted: Checklist) -> list[str]:
    packets = {*wanted.packet_ids, SYNTHESIS_ID}
    checks = {*wanted.required, *(f"done:{packet_id}" for packet_id in wanted.packet_ids)}
    return [
        *(
            f"failedPacketIds: '{name}' is not a packet"
            for name in verdict.failed_packet_ids
            if name not in packets
        ),
        *(
            f"checks: '{check.check_id}' is not a check"
            for check in verdict.checks
            if check.check_id not in checks
        ),
    ]


def _contradictions(verdict: Verdict, wanted: Checklist) -> list[str]:
    if verdict.status == "failed":
        named = verdict.failed_packet_ids or not wanted.must_name
        return [] if named else [f"A failure must name a packet, or '{SYNTHESIS_ID}'."]
    given = {check.check_id for check in verdict.checks}
    failed = [check.check_id for check in verdict.checks if check.status == "failed"]
    return [
        *(f"The status is 'passed', but check '{name}' failed." for name in failed),
        *(
            f"The status is 'passed', but '{name}' is in failedPacketIds."
            for name in verdict.failed_packet_ids
        ),
        *(f"A pass needs a passing check '{name}'." for name in wanted.required if name not in given),
    ]


def read_verdict(reply: str, wanted: Checklist) -> Verdict:
    def parse(data: Mapping[str, Any]) -> Verdict:
        verdict = validated(Verdict, dict(data))
        if problems := _unknown_ids(verdict, wanted) + _contradictions(verdict, wanted):
            raise InvalidReply(*problems)
        return verdict.model_copy(
            update={
                "failed_packet_ids": list(dict.fromkeys(verdict.failed_packet_ids)),
                "issues": [issue for issue in verdict.issues if issue.strip()],
            }
        )

    return read_object(reply, ["status", "checks", "failedPacketIds", "issues"], parse)
