"""What is said about a run's delivery, or about those of a batch. A forge or an archive wrote much of it."""

import re
from collections.abc import Collection

from okstra_workers.model.codes import FailureCode
from okstra_workers.model.delivery import DeliveryCounts, DeliveryRecord
from okstra_workers.model.job import Deliver
from okstra_workers.model.receipt import PacketRecord, Receipt, Summary
from okstra_workers.views import format

_WEB_ADDRESS = re.compile(r"https?://[^\s<>\"\\]+", re.IGNORECASE)


def link_of(record: DeliveryRecord) -> str | None:
    """Its address, if a browser may be sent there."""
    url = record.url or ""
    return url if _WEB_ADDRESS.fullmatch(url) and url.isprintable() else None


def state_of(record: DeliveryRecord) -> str:
    if record.needs_approval:
        return "needs approval"
    if record.pending or record.state == "failed":
        return "pending" if record.pending else "failed"
    if record.passed_over:
        return "not delivered"
    if record.number and record.branch and record.state:
        return record.state
    if record.url:
        return "pushed" if record.branch else "posted"
    return "not delivered"


def address_of(record: DeliveryRecord) -> str:
    """That of a mere branch is as `git fetch` takes it."""
    return (
        f"{record.url} {record.branch}"
        if record.url and record.branch and not record.number
        else record.url or ""
    )


def never_started(item: PacketRecord) -> bool:
    """Such an item has no work to deliver, and only `resume` checks its repository again."""
    return (item.error or "").startswith(FailureCode.DELIVERY_REFUSED)


def terms_text(terms: Deliver) -> str:
    if terms.review:
        return f"a review on pull request {terms.review}"
    parts = [
        "a draft pull request" if terms.draft else "a pull request",
        terms.branch and f"from {terms.branch}",
        terms.base and f"into {terms.base}",
        "for each repository" * terms.together,
    ]
    return " ".join(filter(None, parts)) + ", which is followed" * terms.follow


def changes_to(paths: Collection[str], patch: str) -> str:
    """The patch's part for those files. All of it, unless each is found: nothing may be approved unseen."""
    parts = [part for part in re.split(r"(?m)^(?=diff --git )", patch) if part]
    headers = {path: f"diff --git a/{path} b/{path}\n" for path in paths}
    found = [part for part in parts if part.startswith(tuple(headers.values()))]
    return "".join(found) if len(found) == len(headers) else patch


class DeliveryView:
    """False for a run that has none."""

    def __init__(self, run: Summary | Receipt) -> None:
        self.counts = run.deliveries
        self.record = None if self.counts else run.delivery
        either = self.counts or self.record or DeliveryCounts()
        self.pending, self.following = bool(either.pending), bool(either.following)
        self.needs_approval = bool(either.needs_approval)
        self.by_fleet = either.by_fleet
        self.failed = state_of(self.record) == "failed" if self.record else bool(self._counted.get("failed"))
        self.note = (self.record and self.record.note) or ""
        self.url = address_of(self.record) if self.record else ""
        self.link = link_of(self.record) if self.record else None

    def __bool__(self) -> bool:
        return bool(self.counts or self.record)

    @property
    def needs_a_command(self) -> bool:
        """Whether it has more to do, which no worker will."""
        return (self.pending or self.following) and not self.by_fleet

    @property
    def _counted(self) -> dict[str, int]:
        if not (counts := self.counts):
            return {}
        states = {name: getattr(counts, name) for name in ("open", "green", "merged", "closed")}
        if counts.pushed:
            states = {"pushed": counts.pushed} | (states if any(states.values()) else {})
        others = {"failed": counts.failed, "pending": counts.pending, "to approve": counts.needs_approval}
        return states | {name: number for name, number in others.items() if number}

    @property
    def tally(self) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in self._counted.items())

    @property
    def brief(self) -> str:
        """For a list of runs."""
        if self.record:
            return state_of(self.record)
        return ", ".join(f"{number:,} {name}" for name, number in self._counted.items() if number)

    @property
    def headline(self) -> str:
        if self.counts:
            followed = f"; {self.counts.following:,} followed" * self.following
            what = "Pull requests" if "open" in self._counted else "Branches"
            return f"{what}: {self.tally}{followed}."
        if not (record := self.record):
            return ""
        state = state_of(record.model_copy(update={"passed_over": False}))
        sentence = {
            "needs approval": "The patch changes CI workflows, and is not pushed until a person approves.",
            "pending": "The delivery is pending.",
            "failed": "The delivery failed.",
            "pushed": "The branch is pushed.",
            "posted": "An earlier review stands." if record.note else "The review is posted.",
            "not delivered": "Nothing was delivered.",
        }.get(state, f"Pull request #{record.number} is {state}{', and is followed' * self.following}.")
        is_left_out = record.passed_over and record.url and state != "failed"
        return sentence + " This run added nothing to it." * bool(is_left_out)

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Besides the headline and the address."""
        if not (record := self.record):
            return []
        facts = [
            ("Note", "" if self.needs_approval else self.note),
            ("Workflows", format.listed(record.needs_approval)),
            ("Branch", record.branch or ""),
            ("Base", record.base or ""),
            ("Revisions", format.listed(record.revisions)),
        ]
        return [fact for fact in facts if fact[1]]
