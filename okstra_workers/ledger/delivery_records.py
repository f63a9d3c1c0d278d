"""A delivery as the scripts store it, and as its readers see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import DeliveryRecord, Order, Progress

_LISTS = ("wanted", "forced", "approved")


@dataclass(frozen=True)
class Asking:
    """What is asked for one run. It joins the delivery of its chain or its group, or else gets its own."""

    order: Order | None = None
    """Its terms, target and carrier replace the delivery's. The ledger keeps the holder and the lists."""
    forge: str = ""
    """The key of the order's forge."""
    wants: bool = True
    hold: bool = False
    """Whether a new run waits for the target to be checked."""
    group: str | None = None
    """Items of one batch that have the same group share a delivery."""
    force: bool = False
    approved: Sequence[str] = ()
    first: Progress | None = None
    """What a new delivery starts with."""
    by_following: bool = False
    """Whether the run is a revision that following starts."""

    def encoded(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"wants": self.wants, "hold": self.hold, "force": self.force}
        fields |= {"approved": self.approved, "group": self.group or False, "byFollowing": self.by_following}
        if self.first:
            fields["first"] = encoded_progress(self.first)
        if order := self.order:
            fields["order"] = {
                "order": order.model_copy(update={name: [] for name in _LISTS}).model_dump_json(),
                "url": order.target.url,
                "forge": self.forge,
                "byFleet": order.by_fleet,
                "follow": order.terms.follow,
            }
        return fields


@dataclass(frozen=True)
class Put:
    run_id: str
    asking: Asking
    chain: Sequence[str] = ()
    """The runs that it revises, oldest first."""


def encoded_progress(progress: Progress) -> dict[str, Any]:
    shown = progress.model_dump_json(include={"branch", "head", "url", "note", "needs_approval", "delivered"})
    following = progress.following
    done = dict.fromkeys(progress.passed_over, "passed") | dict.fromkeys(progress.delivered, "delivered")
    fields = {
        "progress": progress.model_dump_json(),
        "progressShown": digest_of(repr((shown, following.revisions, following.stopped))),
        "state": progress.state,
        "done": done,
        "needsApproval": bool(progress.needs_approval),
        "followable": progress.number is not None and following.stopped is None,
        "branchOnly": progress.url is not None and progress.number is None,
        "checked": progress.base is not None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def frozen_delivery(run: StoredRun) -> DeliveryRecord | None:
    return DeliveryRecord.model_validate_json(run.frozen_delivery) if run.frozen_delivery else None


class StoredDelivery:
    def __init__(self, described: Mapping[str, Any]) -> None:
        self._record, self._standing = described["record"], described["standing"]

    @property
    def asked(self) -> int:
        return int(self._record["asked"])

    @property
    def is_shared_by_items(self) -> bool:
        return bool(self._record.get("together"))

    @cached_property
    def order(self) -> Order:
        kept = {"run_id": self._record["id"]} | {name: list(self._record[name]) for name in _LISTS}
        return Order.model_validate_json(self._record["order"]).model_copy(update=kept)

    @property
    def order_to_carry(self) -> Order:
        """Of one that was called off, there is only its request to watch."""
        if not self._record.get("calledOff"):
            return self.order
        terms = self.order.terms.model_copy(update={"follow": False})
        return self.order.model_copy(update={"terms": terms, "wanted": self.saved.delivered[-1:]})

    @cached_property
    def undelivered(self) -> dict[str, None]:
        """The wanted runs that no turn has dealt with yet, in order."""
        done = {*self.progress.delivered, *self.progress.passed_over}
        return dict.fromkeys(run_id for run_id in self.order.wanted if run_id not in done)

    @property
    def left(self) -> list[str]:
        """The runs that the last turn looked at, if it left them for a person."""
        return list(self._record.get("seen", [])) if self._standing["needsApproval"] else []

    @property
    def awaiting_approval(self) -> list[str]:
        return [each for each in self.left if each in self.undelivered and each not in self.order.approved]

    @cached_property
    def saved(self) -> Progress:
        """As the last turn left it."""
        return Progress.model_validate_json(self._record.get("progress", "{}"))

    @cached_property
    def progress(self) -> Progress:
        """What the next turn goes on from. To be asked for again undoes what stopped the last."""
        progress, again = self.saved, self._record["again"]
        if self.asked == self._record["answered"]:
            return progress
        passed_over = [run_id for run_id in progress.passed_over if run_id not in again]
        undone: dict[str, Any] = {"state": self._standing.get("state"), "passed_over": passed_over}
        if progress.state == "failed" or progress.needs_approval or again:
            undone |= {"note": None, "needs_approval": []}
        terms, is_unsent = self.order.terms, progress.head is None and progress.url is None
        if is_unsent and terms.branch and progress.branch not in (None, terms.branch):
            undone |= {"branch": None, "base": None, "sent": {}}
        has_other_base = progress.number is None and terms.base not in (None, progress.base)
        if has_other_base or (is_unsent and (progress.state == "failed" or self._record["held"])):
            undone["base"] = None
        return progress.model_copy(update=undone)

    def revises(self, run_id: str, earlier: str) -> bool:
        """At any remove."""
        parents = self._record["parents"]
        for _ in parents:
            if (run_id := parents.get(run_id, "")) in (earlier, ""):
                break
        return bool(parents) and run_id == earlier

    def _is_asked_for(self, run_id: str) -> bool:
        if run_id not in self._record["parents"]:
            return True
        asked = [*self.order.wanted, *self.progress.delivered, *self.progress.passed_over]
        return any(each == run_id or self.revises(each, run_id) for each in asked)

    def _note(self, run_id: str) -> str | None:
        progress = self.progress
        if self._record.get("calledOff"):
            return f"It was cancelled. `{PROGRAM} deliver {run_id}` takes it up again."
        if not self._is_asked_for(run_id):
            return f"This revision is not part of it. `{PROGRAM} deliver {run_id}` delivers it."
        return progress.note or progress.following.stopped

    def shown_for(self, run_id: str) -> DeliveryRecord:
        progress, standing = self.progress, self._standing
        is_asked = self.asked > self._record["answered"]
        return DeliveryRecord(
            branch=progress.branch if progress.head else None,
            base=progress.base if progress.head else None,
            url=progress.url,
            state=standing.get("state"),
            number=progress.number,
            note=self._note(run_id),
            pending=standing["busy"] and (is_asked or run_id in self.undelivered),
            asked_for=self._is_asked_for(run_id),
            passed_over=run_id in progress.passed_over,
            approval_for=self.awaiting_approval,
            needs_approval=progress.needs_approval if standing["needsApproval"] else [],
            following=standing["following"],
            revisions=progress.following.revisions,
            by_fleet=self._record["byFleet"],
        )
