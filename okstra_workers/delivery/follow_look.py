"""What the parts of one look at a pull request share: the forge's answers, and how following is recorded."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from okstra_workers.delivery.turn import Turn
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.model.following import Following
from okstra_workers.model.forge import Comment, ForgeCheck, PullRequest
from okstra_workers.rules.feedback import Discussion
from okstra_workers.rules.following import comment_ids
from okstra_workers.views.pull_request import is_ours, keys_in, marked


@dataclass
class Look:
    """Each thing is asked of the forge at most once."""

    turn: Turn
    number: int
    now: float

    @property
    def following(self) -> Following:
        return self.turn.progress.following

    @property
    def undelivered(self) -> list[str]:
        """The wanted runs that are neither pushed nor passed over."""
        settled = {*self.turn.progress.delivered, *self.turn.progress.passed_over}
        return [run_id for run_id in self.turn.order.wanted if run_id not in settled]

    @cached_property
    def request(self) -> PullRequest:
        return self.turn.forge.pull_request(self.number)

    @cached_property
    def checks(self) -> list[ForgeCheck]:
        return self.turn.forge.checks(self.request.head) if self.request.state == "open" else []

    @cached_property
    def discussion(self) -> Discussion:
        forge = self.turn.forge
        comments = forge.comments(self.number)
        is_whole = {each.id for each in comments}.issuperset(comment_ids(self.following.handled))
        return Discussion(comments, cache(forge.may_write), is_ours, is_whole)

    def save(self, event: str | None = None, **changes: Any) -> None:
        self.turn.save(event, following=self.following.model_copy(update=changes))

    def note(self, waits: str | None) -> None:
        """Says what following waits for, or takes that back."""
        had, note = self.following.waits, self.turn.progress.note
        if waits != had or (waits and not note):  # An outage's note may have taken its place.
            following = self.following.model_copy(update={"waits": waits})
            self.turn.save(
                None if waits == had else waits,
                following=following,
                note=waits or (None if note == had else note),
            )

    def post(self, key: str, text: str, to: Comment | None = None) -> None:
        """Once for each key, however often the turn is repeated."""
        discussion = self.discussion
        if any(key in keys_in(each.body) and discussion.is_ours(each) for each in discussion.comments):
            return
        self.turn.save()  # Only the lease's holder may post.
        try:
            self.turn.forge.reply(self.number, marked(text, key), to)
        except DeliveryRefused as refusal:  # A locked conversation need not stop the commits.
            self.turn.save(f"A comment could not be posted. {refusal}")

    def stop(self, reason: str, **changes: Any) -> None:
        """`reason` is a sentence or more, and is posted unless the request has ended."""
        self.note(None)
        if not self.turn.progress.needs_approval:  # An older note would hide the reason.
            self.turn.save(note=None)
        key = f"{self.turn.order.run_id} stopped {self.following.asked}"
        self.save(
            f"Following has stopped. {reason}",
            stopped=reason,
            stop_to_post=key if self.request.state == "open" else None,
            **changes,
        )
