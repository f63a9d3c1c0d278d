"""What delivery needs of a forge. Each method may raise ForgeAway or DeliveryRefused."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from okstra_workers.model.forge import Comment, ForgeCheck, LineComment, PullRequest, RepoFacts


class Forge(Protocol):
    """One repository, reached with one token. It never sleeps, and never repeats a write."""

    longest_text: int
    """In characters, for a pull request's text or a comment."""
    write_limits: Sequence[tuple[int, float]]
    """So many writes in so many seconds, for the whole token."""
    look_limits: Sequence[tuple[int, float]]
    """Likewise for calls of `news`."""

    def facts(self, *, to_push: bool, to_answer: bool = False) -> RepoFacts:
        """Refuses a repository that is missing, archived, or closed to the token.

        Without `to_push`, it is for a review. `to_answer`: comments are to be read and answered.
        """

    def find(self, branch: str) -> PullRequest | None:
        """The newest pull request from that branch of this repository, in any state."""

    def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> PullRequest:
        """Gives the open one, if the branch has one already."""

    def edit(self, request: PullRequest, *, body: str, draft: bool) -> None: ...

    def pull_request(self, number: int) -> PullRequest: ...

    def news(self, number: int, marks: Mapping[str, str]) -> dict[str, str] | None:
        """None if the request, its checks and its comments are as `marks` say. Else the next marks.

        Keep those even where `is_news` denies them: they make the next look free.
        """

    def checks(self, commit: str) -> list[ForgeCheck]: ...

    def log(self, check: ForgeCheck) -> str:
        """Its end, if the forge itself has it. A check's own URL is never fetched with the token."""

    def comments(self, number: int) -> list[Comment]:
        """Of every kind, oldest first. Those of a review that is not yet submitted are left out."""

    def may_write(self, login: str) -> bool: ...

    def is_me(self, login: str) -> bool:
        """Whether that is the token's own user, as far as the forge will say."""

    def reply(self, number: int, text: str, to: Comment | None = None) -> None: ...

    def diff(self, number: int) -> str: ...

    def review(self, number: int, commit: str, body: str, comments: Sequence[LineComment]) -> str:
        """Posts one review that neither approves nor blocks. Returns its URL."""

    def close(self) -> None: ...
