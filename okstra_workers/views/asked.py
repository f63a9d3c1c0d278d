"""What a run was asked, with the verifier's latest word on each condition."""

from dataclasses import dataclass

from okstra_workers.model.checks import Check
from okstra_workers.model.receipt import Receipt
from okstra_workers.views import format


@dataclass(frozen=True)
class Condition:
    """A criterion, or all that one packet must meet."""

    texts: list[str]
    check: Check | None
    """None until a verifier has judged it."""
    packet_id: str = ""
    may_be_replaced: bool = False
    """A verifier also passes what a later instruction has replaced."""

    @property
    def status(self) -> str:
        return self.check.status if self.check else "pending"

    @property
    def words(self) -> str:
        met = "met or replaced" if self.may_be_replaced else "met"
        return {"passed": met, "failed": "not met", "pending": "not judged"}[self.status]


class AskedView:
    def __init__(self, run: Receipt) -> None:
        self._run = run
        # Gates and people reject work without a word on its criteria.
        last = next((each for each in run.verdicts[-1:] if each.decided_by == "verifiers"), None)
        self.round = last.round if last else 0
        given = sorted(last.checks if last and last.round else [], key=lambda c: c.status == "failed")
        checks = {check.check_id: check for check in given}
        is_told = bool(run.told or run.instruction)
        self.conditions = [
            Condition([text], checks.get(f"c{n}"), "", is_told)
            for n, text in enumerate(run.asked.criteria, 1)
        ] + [
            Condition(packet.done_when, checks.get(f"done:{packet.packet_id}"), packet.packet_id, is_told)
            for packet in run.packets
            if packet.done_when
        ]
        self.checks = list(checks.values())

    def budget(self, spent: str) -> str:
        """`spent` is the run's cost, in words."""
        limits = self._run.asked.budget
        if limits.usd:
            usd = format.budget(limits.usd) + " (the default)" * limits.is_default
        elif limits.is_default:
            usd = "the fleet's default"
        else:
            usd = "its batch's" if self._run.batch else "no limit in dollars"
        parts = {"packet": limits.per_packet_usd, "item": limits.per_item_usd}
        others = [f"{format.budget(each)} for each {part}" for part, each in parts.items() if each]
        whole = "; ".join([usd, *([f"{limits.tokens:,} tokens"] if limits.tokens else []), *others])
        return f"{whole[0].upper()}{whole[1:]}. Spent: {spent}."
