"""What a verifier is asked for, on a plan or on the output, and reading its reply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from okstra_workers.model.checks import Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import SYNTHESIS_ID, Job
from okstra_workers.model.limits import MAX_ISSUES
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Outcome, ReadText
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.step import Finished, Node
from okstra_workers.rules.structured import TEXT, TEXTS, object_schema, read_object, validated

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
    on_instructions = (
        "Judge by them too, even if the work was done before they came: fail what does not follow them, and "
        "do not fail a criterion or a condition that they have replaced."
    )

    def resumed(self, setup: Setup, failed: Outcome) -> Self:
        return self.restarted(setup)  # A verifier starts fresh.

    def checklist(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> Checklist:
        raise NotImplementedError

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        return {"checks": self.checklist(setup, inputs, read).required}

    def reply_schema(self, setup: Setup) -> dict[str, Any]:
        return VERDICT_SCHEMA

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        wanted = self.checklist(finished.setup, finished.inputs, finished.read)
        reading.keep("text", read_verdict(finished.reply, wanted).model_dump_json())


def _problems(verdict: Verdict, wanted: Checklist) -> Iterator[str]:
    """The ids that it made up, then where it contradicts itself."""
    packets = {*wanted.packet_ids, SYNTHESIS_ID}
    checks = {*wanted.required, *(f"done:{packet_id}" for packet_id in wanted.packet_ids)}
    at_fault, given = verdict.failed_packet_ids, [check.check_id for check in verdict.checks]
    if len(verdict.issues) > MAX_ISSUES:
        yield f"issues: give at most {MAX_ISSUES}, not {len(verdict.issues):,}"
    if len(given) - len(set(given)) > MAX_ISSUES:
        yield f"checks: repeat an id at most {MAX_ISSUES} times in all"
    yield from (f"failedPacketIds: '{name}' is not a packet" for name in at_fault if name not in packets)
    yield from (f"checks: '{name}' is not a check" for name in given if name not in checks)
    if verdict.status == "passed":
        failed = [check.check_id for check in verdict.checks if check.status == "failed"]
        yield from (f"The status is 'passed', but check '{name}' failed." for name in failed)
        yield from (f"The status is 'passed', but '{name}' is in failedPacketIds." for name in at_fault)
        missing = set(wanted.required).difference(given)
        yield from (f"A pass needs a passing check '{name}'." for name in wanted.required if name in missing)
    elif wanted.must_name and not at_fault:
        yield f"A failure must name a packet, or '{SYNTHESIS_ID}'."


def read_verdict(reply: str, wanted: Checklist) -> Verdict:
    def parse(data: dict[str, Any]) -> Verdict:
        verdict = validated(Verdict, data, partial(_problems, wanted=wanted))
        at_fault = list(dict.fromkeys(verdict.failed_packet_ids))
        issues = [issue for issue in verdict.issues if issue.strip()]
        return verdict.model_copy(update={"failed_packet_ids": at_fault, "issues": issues})

    return read_object(reply, ["status", "checks", "failedPacketIds", "issues"], parse)
