"""A run's delivery in the foreground of a command: waiting for it, following it, and how it came out."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from okstra_workers.cli import terminal
from okstra_workers.cli.asking import approves_workflows, has_person
from okstra_workers.cli.connection import DEFAULT_SLOTS, Connection
from okstra_workers.client import Run
from okstra_workers.delivery.own_courier import OwnCourier
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.receipt import Event, Receipt, Summary
from okstra_workers.views import text
from okstra_workers.views.cells import one_line
from okstra_workers.views.delivery import DeliveryView, changes_to, never_started, state_of
from okstra_workers.views.follower import OUTAGE_SECONDS, Follower
from okstra_workers.views.run import RunView, SummaryView

_TICK_SECONDS = 1
_MOST_HINTS = 5


@dataclass
class Delivering:
    connection: Connection
    run: Run
    courier: OwnCourier
    asks: bool = True
    after: str | None = None
    """The id of the last event that was shown."""
    _said: dict[str, str] = field(default_factory=dict)

    def settle(self, timeout: float | None = None) -> None:
        """Until nothing is pending. A person at the terminal is asked about changes to CI workflows."""
        for _ in self._looks(lambda delivery: delivery.pending, timeout):
            pass
        if self._is_approved():
            self.settle(timeout)

    def is_to_follow(self) -> bool:
        """Whether nothing follows it unless this command stays."""
        run = SummaryView(self.run.summary())
        delivery = run.delivery
        if delivery.by_fleet or (delivery.record and run.run_id in delivery.record.revisions):
            return False
        if not (run.ended and (delivery.url or delivery.counts)):
            return False
        return _goes_on(delivery) and self.courier.take_up()

    def follow(self, slots: int | None) -> None:
        terminal.say("Following it while this command runs. Ctrl-C stops that, and loses nothing.")
        while True:
            self._follow(slots)
            if not self._is_approved():
                return

    def _follow(self, slots: int | None) -> None:
        if not (server := self.connection.server):
            for _ in self._looks(_goes_on):
                pass
            return
        from okstra_workers.embedded.revisions import RevisionWorkers

        settings, operations = self.connection.settings, self.connection.operations
        with closing(RevisionWorkers(settings, server, operations, slots or DEFAULT_SLOTS)) as workers:
            for summary in self._looks(_goes_on):
                for revision in map(SummaryView, workers.tend(summary)):
                    self._say_once(revision.run_id, self._about_revision(revision))

    def _about_revision(self, revision: SummaryView) -> str:
        if revision.needs_person:
            answer = self.connection.command_line("answer", revision.run_id)
            return f"Run {revision.run_id}: {revision.waiting} In another terminal: {answer}"
        if revision.record.waiting_reason in ("account", "room"):
            return f"Run {revision.run_id}: {text.waiting_line(revision)}"
        return ""

    def _looks(
        self, goes_on: Callable[[DeliveryView], bool], timeout: float | None = None
    ) -> Iterator[Summary]:
        embedded = self.connection.server is not None
        follower = Follower(
            self.connection.operations,
            self.run.run_id,
            timeout,
            self.after,
            outage_seconds=0 if embedded else OUTAGE_SECONDS,
            is_served=self.connection.served(self.run.run_id),
            carries=self.courier.take_up,
            say=terminal.say,
        )
        try:
            for summary, events in follower.follow(follower.delivery(goes_on), _TICK_SECONDS):
                self.after = follower.after
                self._show(DeliveryView(summary), events, is_last=bool(follower.stop))
                yield summary
        except OkstraError as error:
            error.add_note(f"Nothing is lost. To go on: {self._command('deliver')}")
            raise

    def _show(self, delivery: DeliveryView, events: list[Event], *, is_last: bool) -> None:
        for event in events:
            terminal.say(text.event_line(event))
        if any(delivery.note in event.message for event in events):
            self._said["note"] = delivery.note
        if not is_last:  # The ending says how it came out.
            self._say_once("note", delivery.note)
            self._say_once("counts", delivery.headline if delivery.counts else "")

    def _say_once(self, topic: str, line: str) -> None:
        if line and line != self._said.get(topic):
            terminal.say(one_line(line))
        self._said[topic] = line

    def _is_approved(self) -> bool:
        """Each patch is shown and approved by itself, so that none is approved unseen."""
        if not (self.asks and has_person() and DeliveryView(self.run.summary()).needs_approval):
            return False
        approved = False
        for run_id, paths in _to_approve(self.run.receipt()).items():
            run = self.connection.client.run(run_id)
            if not approves_workflows(run_id, paths, changes_to(paths, run.diff().patch)):
                self.asks = False
                break
            run.deliver(approve=True)
            approved = True
        return approved

    def _command(self, name: str, *words: str) -> str:
        return self.connection.command_line(name, self.run.run_id, *words)

    def what_next(self, run: RunView) -> list[str]:
        delivery, lines = run.delivery, []
        if not (delivery and run.ended):
            return []
        items = [item.delivery for item in run.record.packets if item.delivery and not never_started(item)]
        if delivery.failed and (run.succeeded or delivery.url or "failed" in map(state_of, items)):
            kept = "patch" if run.has_patch else "work"
            lines.append(f"The {kept} is kept. To try the delivery again: {self._command('deliver')}")
        for run_id in list(_to_approve(run.record))[:_MOST_HINTS]:
            lines.append(f"To read the patch: {self.connection.command_line('diff', run_id)}")
            lines.append(f"To approve it:     {self.connection.command_line('deliver', run_id, '--approve')}")
        if run.status == "cancelled" and not delivery.url:
            return lines
        if delivery.by_fleet:
            lines += [f"The fleet delivers it. To wait for that: {self._command('wait')}"] * delivery.pending
            lines += [f"The fleet follows it. To stop that: {self._command('cancel')}"] * delivery.following
        elif delivery.following:
            lines.append(f"It is followed only while this runs: {self._command('deliver', '--follow')}")
        elif delivery.pending:
            lines.append(f"It is delivered only while this runs: {self._command('deliver')}")
        return lines

    def report_left_out(self, run: RunView) -> bool:
        """Whether a batch has items that passed with a patch, and yet are in no pull request."""
        left_out = [
            f"{item.run_id} is not delivered. {item.delivery.note or ''}"
            for item in run.record.packets
            if item.run_id and item.status == "completed"
            if item.delivery and state_of(item.delivery) == "not delivered"
            if self.connection.operations.overview(item.run_id).patch
        ]
        terminal.warn(*map(one_line, left_out[:_MOST_HINTS]))
        if left_out[_MOST_HINTS:]:
            terminal.warn(f"Nor are {len(left_out) - _MOST_HINTS:,} more. The receipt has each one's note.")
        return bool(left_out)


def _goes_on(delivery: DeliveryView) -> bool:
    """One item that waits for a person does not stop a batch."""
    return delivery.pending or (delivery.following and not (delivery.record and delivery.needs_approval))


def _to_approve(receipt: Receipt) -> dict[str, list[str]]:
    """The workflows, by the run whose patch changes them."""
    records = filter(None, [receipt.delivery, *(item.delivery for item in receipt.packets)])
    return {run_id: each.needs_approval for each in records for run_id in each.approval_for}


def exit_code_of(run: RunView) -> int:
    """Of the delivery alone. To have had nothing to deliver is no failure."""
    delivery = run.delivery
    if delivery.record and not delivery.record.asked_for:
        return 0
    if delivery.failed:
        return 5
    if delivery.pending or delivery.needs_approval:
        return 3
    if record := delivery.record:
        return 5 if (run.has_patch if record.passed_over else not record.url) else 0
    return 0
