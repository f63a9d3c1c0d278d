"""How far a patch can be relied on. Wherever one is shown or downloaded, it carries its mark."""

from typing import NamedTuple

from okstra_workers.model.codes import REJECTIONS, FailureCode
from okstra_workers.model.receipt import CandidateRecord, PacketRecord, Receipt

_JUDGES = {"verifiers": "The verifier", "gates": "A gate", "person": "A person"}


class Mark(NamedTuple):
    word: str
    tone: str
    """The status whose colour it has."""
    title: str
    why: str


def mark_of(run: Receipt) -> Mark:
    """Of the run's patch, or of its unfinished one if it has that."""
    if run.status == "passed":
        return Mark("passed", "passed", "Patch", "It passed the run's checks.")
    if run.status == "unverified":
        return Mark("unverified", "unverified", "Unverified patch", "No verifier has judged it.")
    if run.waiting_reason == "test_changes":
        why = "It passes only with its own changes to tests, which a person must accept."
        return Mark("needs approval", "waiting", "Patch to approve", why)
    if rejection := _rejection(run):
        return Mark("rejected", "failed", "Rejected patch", rejection)
    if run.status in ("failed", "cancelled"):
        ending = "failed" if run.status == "failed" else "was cancelled"
        why = f"The run {ending} before this passed its checks. It may be half written."
        return Mark("unfinished", "waiting", "Unfinished patch", why)
    why = "The run is still open. This has not passed its checks, and may change."
    if judge := _last_objector(run):
        why += f" {judge} rejected the work of round {run.verdicts[-1].round}."
    return Mark("in progress", "running", "The work so far", why)


def mark_of_packet(packet: PacketRecord, run: Receipt) -> Mark:
    """A completed packet's patch is only as good as the run's, which it is a part of."""
    title = f"The patch of {packet.packet_id}"
    if packet.status == "failed":
        return Mark("rejected", "failed", title, "The packet failed, so this was not accepted.")
    mark = mark_of(run)
    return mark._replace(title=title, why=f"This is one packet's part of the run's patch. {mark.why}")


def mark_of_try(each: CandidateRecord, packet: PacketRecord, run: Receipt) -> Mark:
    title = f"Try {each.number} of {packet.packet_id}"
    if each.chosen:
        return mark_of_packet(packet, run)._replace(title=title)
    why = f"This is not the packet's work. {each.why or ''}".rstrip()
    return Mark(each.outcome.replace("_", " "), each.outcome, title, why)


def _last_objector(run: Receipt) -> str | None:
    verdict = run.verdicts[-1] if run.verdicts else None
    is_against = verdict and verdict.round and verdict.status != "passed"
    return _JUDGES.get(verdict.decided_by) if verdict and is_against else None


def _rejection(run: Receipt) -> str | None:
    code = run.failure.code if run.failure else None
    if code in REJECTIONS:
        judge = _last_objector(run)
        return f"{judge} rejected it." if judge else "The run's checks rejected it."
    latest = {(gate.name, gate.packet_id): gate for gate in run.gates if gate.packet_id}
    failed = next((gate for gate in latest.values() if gate.status == "failed"), None)
    if code == FailureCode.PACKET_FAILED and failed:
        return f"Gate '{failed.name}' rejected the work of packet '{failed.packet_id}'."
    return None
