"""GitHub's three kinds of comments, as one list."""

from collections.abc import Iterator, Sequence
from typing import Any

from okstra_workers.model.forge import Comment

_VERDICTS = {"APPROVED": "approves", "CHANGES_REQUESTED": "asks_changes"}


def comments_of(said: Sequence[Any], lines: Sequence[Any], reviews: Sequence[Any]) -> list[Comment]:
    found = [_comment("comment", each, each["created_at"]) for each in said]
    return sorted([*found, *_of_reviews(reviews), *_of_lines(lines, reviews)], key=lambda comment: comment.at)


def _of_reviews(reviews: Sequence[Any]) -> Iterator[Comment]:
    for review in reviews:
        verdict = _VERDICTS.get(review["state"])
        # Each lone comment on a line comes in a review with no text.
        if review.get("submitted_at") and review["state"] != "DISMISSED" and (review["body"] or verdict):
            yield _comment("review", review, review["submitted_at"], verdict=verdict)


def _of_lines(lines: Sequence[Any], reviews: Sequence[Any]) -> Iterator[Comment]:
    submitted = {review["id"]: review.get("submitted_at") for review in reviews}
    for line in lines:
        if at := submitted.get(line["pull_request_review_id"], line["created_at"]):
            yield _comment(
                "line",
                line,
                at,
                path=line["path"],
                line=line.get("line") or line.get("original_line"),
                hunk=line["diff_hunk"],
                thread=str(line.get("in_reply_to_id") or line["id"]),
            )


def _comment(kind: Any, said: Any, at: Any, **more: Any) -> Comment:
    user = said["user"] or {"login": "ghost", "type": "User"}  # a deleted account
    return Comment(
        id=f"{kind}:{said['id']}",
        kind=kind,
        author=user["login"],
        is_bot=user["type"] == "Bot",
        body=said.get("body") or "",
        at=at,
        url=said["html_url"],
        **more,
    )
