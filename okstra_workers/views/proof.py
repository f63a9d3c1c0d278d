"""What a gate showed, in plain words: for the person, the report and the models alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic.alias_generators import to_camel

from okstra_workers.model.checks import GateRun, Proof, Trial
from okstra_workers.views.format import clipped, counted

BEFORE_ANY_PATCH = "Before any patch, gate '{gate}'"
_MOST_NAMED = 10


def _names(names: Sequence[str], most: int, omitted: int = 0) -> str:
    more = max(len(names) - most, 0) + omitted
    return ", ".join(clipped(name, 200) for name in names[:most]) + (f" and {more:,} more" if more else "")


def _of(proof: Proof, field: str, most: int = _MOST_NAMED) -> str:
    return _names(getattr(proof, field), most, proof.omitted.get(to_camel(field), 0))


def count_of(proofs: Collection[Proof], field: str) -> int:
    """A test that several gates run counts once."""
    names = {name for proof in proofs for name in getattr(proof, field)}
    return len(names) + max((proof.omitted.get(to_camel(field), 0) for proof in proofs), default=0)


def _ending(ran: GateRun) -> str:
    return ran.cause or ("timed out" if ran.exit_code is None else f"exited {ran.exit_code}")


def baseline_sentence(gate: str, baseline: Trial, most: int = _MOST_NAMED) -> str:
    state = "passes" if baseline.passed else f"fails: it {_ending(baseline)}"
    failed, total = sorted(baseline.named("failed")), counted(len(baseline.named("passed", "failed")), "test")
    opening = BEFORE_ANY_PATCH.format(gate=gate)
    if failed:
        return f"{opening} {state}. Failing, of {total}: {_names(failed, most)}."
    return f"{opening} {state}{f', with {total}' if baseline.tests else ''}."


def failure_sentence(gate: str, ran: GateRun) -> str:
    parts = [f"Gate '{gate}' failed: it {_ending(ran)}."]
    for field, label in (("broken", "Newly failing"), ("still_failing", "Failing as before the patch")):
        if ran.proof and getattr(ran.proof, field):
            parts.append(f"{label}: {_of(ran.proof, field)}.")
    return " ".join(parts)


def flaky_notices(gate: str, ran: GateRun | None) -> list[str]:
    if not (ran and ran.proof and ran.proof.flaky):
        return []
    return [
        f"Gate '{gate}' is flaky. On the same files, this both failed and passed: {_of(ran.proof, 'flaky')}."
    ]


def proof_heading(gate: str, proof: Proof) -> str:
    told = (
        "It gave no result for each test"
        if proof.tests_run is None
        else f"It ran {counted(proof.tests_run, 'test')}"
    )
    return f"Gate '{gate}' {proof.before} before the patch, and {proof.after} with it. {told}."


@dataclass(frozen=True)
class Tests:
    """Those that fared alike, or their files."""

    label: str
    tone: str
    """The status whose colour it takes."""
    names: Sequence[str]
    omitted: int
    """How many more there were than are stored."""


def tests_of(proof: Proof) -> list[Tests]:
    def group(label: str, tone: str, field: str) -> Tests:
        return Tests(label, tone, getattr(proof, field), proof.omitted.get(to_camel(field), 0))

    proving = group("New, and failed before the patch", "passed", "failed_before")
    idle = sorted(set(proof.added) - set(proof.failed_before))
    more_idle = max(proof.omitted.get("added", 0) - proving.omitted, 0)
    groups = [
        group("Fixed", "passed", "fixed"),
        proving,
        Tests("New, and did not fail before", "pending", idle, more_idle),
        group("Newly failing", "failed", "broken"),
        group("Failing as before", "waiting", "still_failing"),
        group("Flaky", "waiting", "flaky"),
        group("Gone, or now skipped", "failed", "vanished"),
        group("Passing only as the patch changed them", "waiting", "changed"),
        group("Changed tests or settings", "waiting", "changed_files"),
    ]
    return [each for each in groups if each.names or each.omitted]


def proof_basis(proof: Proof) -> str:
    """What a pass rests on. Empty for a failure."""
    if proof.needs_test_changes:
        return "The pass rests on the patch's own changes to what tests it."
    if proof.after != "passed":
        return ""
    if proof.changed_files:
        return "It also passes with the original tests and settings."
    return "No existing test was changed."


def proof_lines(proof: Proof, most: int = _MOST_NAMED) -> list[str]:
    lines = [f"{each.label}: {_names(each.names, most, each.omitted)}" for each in tests_of(proof)]
    return [*lines, *filter(None, [proof_basis(proof)])]
