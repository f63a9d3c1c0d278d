"""What code and people settled in a run, a line for each."""

from collections import Counter

from okstra_workers.model.receipt import GateRecord, Receipt

_GATE_TAIL_LINES = 10


def last_gates(receipt: Receipt) -> list[GateRecord]:
    """The latest result of each gate, in each place where it ran. Failures come first."""
    latest = {(gate.name, gate.packet_id): gate for gate in receipt.gates}
    return sorted(latest.values(), key=lambda gate: (gate.status == "passed", gate.packet_id is not None))


def gate_line(gate: GateRecord) -> str:
    line = f"{gate.name} {gate.status} on {gate.packet_id or 'all patches'}"
    if gate.status == "passed":
        return line
    return f"{line} ({'timed out' if gate.exit_code is None else f'exit {gate.exit_code}'})"


def gate_tail(gate: GateRecord) -> str:
    return "\n".join(line[:300] for line in gate.output.rstrip().split("\n")[-_GATE_TAIL_LINES:])


def changed_files(receipt: Receipt) -> list[str]:
    """Tests come first, so that a long list never hides them."""
    tests = dict.fromkeys(receipt.changed_tests)
    return [*(f"{path} (a test)" for path in tests), *(p for p in receipt.changed_files if p not in tests)]


def dissent(receipt: Receipt) -> list[str]:
    return [
        f"{vote.model} voted {vote.verdict.status}" + "".join(f": {i}" for i in vote.verdict.issues[:1])
        for verdict in (receipt.verdicts or receipt.plan_verdicts)[-1:]
        for vote in verdict.dissent
        if vote.verdict
    ]


def assumptions(receipt: Receipt) -> list[str]:
    return [
        f"{each.question} " + (f"Assumed: {each.answer}" if each.how == "assumed" else "Unanswered.")
        for each in receipt.decisions
        if each.how != "answered"
    ]


def other_notices(receipt: Receipt) -> list[str]:
    """Those that do not repeat an assumption."""
    told = tuple(f"{how}: {each.question}" for each in receipt.decisions for how in ("Assumed", "Unanswered"))
    return [notice for notice in receipt.notices if not notice.startswith(told)]


def citation_counts(receipt: Receipt) -> str:
    counts = Counter(citation.state for citation in receipt.evidence)
    listed = ", ".join(f"{number:,} {state.replace('_', ' ')}" for state, number in counts.most_common())
    return f"Citations: {listed}." if counts else ""
