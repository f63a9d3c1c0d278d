"""What is said on a forge about a run: its work, its proof and its cost."""

import re
from collections.abc import Sequence

from okstra_workers.model.checks import Proof
from okstra_workers.model.receipt import GateRecord, Receipt
from okstra_workers.views import format
from okstra_workers.views.inert import inert_code, inert_phrase
from okstra_workers.views.parts import Spend, VerdictView
from okstra_workers.views.proof import proof_heading, proof_lines
from okstra_workers.views.run import RunView
from okstra_workers.views.sign_off import without_sign_off

_LONGEST_POINT = 500


def chains(runs: Sequence[Receipt]) -> list[list[Receipt]]:
    """Each item, with its revisions after it."""
    by_first: dict[str, list[Receipt]] = {}
    for run in runs:
        by_first.setdefault(run.chain[0].run_id if run.chain else run.run_id, []).append(run)
    return list(by_first.values())


def is_sound(run: Receipt) -> bool:
    return run.status in ("passed", "unverified")


def shortfall(run: Receipt) -> str:
    """Without the failure's own message, which may quote a worker's machine."""
    if run.status == "cancelled":
        return "it was cancelled"
    return f"it ended with {run.failure.code}" if run.failure else f"it is {run.status}"


def account_of(run: Receipt) -> str:
    """The model's own, not yet inert. Typed output is for programs, but may have a summary."""
    if run.data is None:
        return without_sign_off(run.output or "").strip()
    summary = run.data.get("summary") if isinstance(run.data, dict) else None
    return summary if isinstance(summary, str) else ""


def points(texts: Sequence[str], most: int, indent: str = "") -> list[str]:
    lines = [inert_phrase(format.clipped(text, _LONGEST_POINT)) for text in texts[:most]]
    lines += [f"and {len(texts) - most:,} more"] * (len(texts) > most > 0)
    return [f"{indent}- {line}" for line in lines]


def proof_of(run: Receipt, most: int) -> list[str]:
    """As a list's lines. `most` is how many tests or issues are named in one place."""
    gates = {gate.name: gate for gate in run.gates if gate.packet_id is None or gate.candidate}
    lines = [
        line for name, proof in run.proof.items() for line in _proven(name, proof, gates.get(name), most)
    ]
    for gate in RunView(run).latest_gates:
        if gate.record.name not in run.proof:
            place = "" if gate.record.packet_id is None else ", on a part of the change"
            ending = "" if gate.record.status == "passed" else f" ({inert_phrase(gate.ending)})"
            lines.append(f"- Gate {inert_code(gate.record.name)} {gate.record.status}{ending}{place}.")
    if not lines:
        lines.append("- **No tests or other checks were run.**")
    elif run.unfinished_patch and run.unfinished_patch != run.patch:
        lines.append("- **The files changed after these checks, and were not checked again.**")
    return [*lines, *_verdict(run, most)]


def _proven(name: str, proof: Proof, gate: GateRecord | None, most: int) -> list[str]:
    lists = {field: value for field, value in proof if isinstance(value, list)}
    # As code, or `__init__` would be shown in bold.
    as_code = {field: list(map(_ticked, names)) for field, names in lists.items()}
    lines = proof_lines(proof.model_copy(update=as_code), max(most, 1))
    command = [f"  - Command: {inert_code(_command(gate.command))}"] if gate and gate.command else []
    return [
        f"- {inert_phrase(proof_heading(name, proof))}",
        *command,
        *(f"  - {inert_phrase(line)}" for line in lines),
    ]


def _ticked(name: str) -> str:
    return "`" + format.clipped(name, 190).replace("`", "'") + "`"


def _command(command: str) -> str:
    """Where a program lay on the worker is of no use to a reader."""
    return format.clipped(re.sub(r"(?<![^\s='\"])~?/(?!dev/)(?:[^\s/'\"]+/)+", "", command), 200)


def _verdict(run: Receipt, most: int) -> list[str]:
    last = next((each for each in reversed(run.verdicts) if each.round), None)
    if last is None or last.decided_by != "verifiers":
        return ["- **No verifier has judged this change.**"]
    view = VerdictView(last)
    models = dict.fromkeys(role.model_id or role.model for role in run.roles if role.role == "verifier")
    who = f"The verifier ({', '.join(map(inert_code, models))})" if models else "The verifier"
    dissent = [issue for _, verdict in view.dissent for issue in verdict.issues]
    lines = [f"- {who} {last.status} it in round {last.round}" + (f": {view.basis}." if last.checks else ".")]
    lines += points(view.problems, most, "  ")
    if view.dissent:
        lines += [f"- Of its panel, {len(view.dissent)} voted against that.", *points(dissent, most, "  ")]
    return lines


def cost_of(runs: Sequence[Receipt]) -> str:
    """With every run that led to these, delivered or not."""
    usages = {each.run_id: each.usage for run in runs for each in run.chain}
    usages |= {run.run_id: run.usage for run in runs}
    total = Spend.of(usages.values())
    words = f"Cost: {total.cost}" + (" at list prices" if total.cost != format.UNKNOWN else "")
    return words + (f", over {len(usages):,} runs" if len(usages) > 1 else "") + f". Tokens: {total.tokens}."
