"""A pull request's text. Each part of ours stands between hidden lines, by which an edit can be told."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from okstra_workers.model.delivery import Order
from okstra_workers.model.receipt import Receipt
from okstra_workers.views import format
from okstra_workers.views.inert import inert, inert_code, inert_phrase
from okstra_workers.views.private import public
from okstra_workers.views.pull_request.accounts import (
    account_of,
    chains,
    cost_of,
    is_sound,
    points,
    proof_of,
    shortfall,
)
from okstra_workers.views.pull_request.templates import filled
from okstra_workers.views.run import RunView

_PART = re.compile(
    r"(?s)<!-- okstra-workers:(?P<name>\w+) (?P<digest>\w+) -->(?P<text>(?:(?!<!-- okstra-workers:).)*?)"
    r"<!-- okstra-workers:end -->"
)


@dataclass(frozen=True)
class _Room:
    files: int
    task: int
    names: int
    """Of tests or issues, in one place."""
    account: int
    items: int


_ROOMS = [
    _Room(30, 6000, 10, 30_000, 100),
    _Room(10, 1500, 5, 15_000, 50),
    _Room(5, 600, 3, 4000, 20),
    _Room(0, 300, 1, 1000, 5),
    _Room(0, 100, 0, 200, 1),
]
"""Tried in turn, until the text fits."""


def body(
    runs: Sequence[Receipt],
    order: Order,
    *,
    longest: int,
    template: str | None = None,
    left_out: Sequence[Receipt] = (),
) -> str:
    """`runs` are those on the branch, oldest first."""
    texts = list(_in_each_room(runs, order, left_out))
    closes = f"Closes #{order.terms.closes}" if order.terms.closes else ""
    for form in (template, None):
        for each in texts:
            parts = {name: _part(name, text) for name, text in each.items()}
            whole = "\n\n".join(filter(None, [parts["status"], closes, filled(form, parts)]))
            if len(whole) <= longest:
                return whole
    return "\n\n".join(filter(None, [parts["status"], closes, parts["cost"]]))


def updated_body(
    present: str, runs: Sequence[Receipt], order: Order, *, longest: int, left_out: Sequence[Receipt] = ()
) -> str:
    """A part that a person removed stays away. One that they edited stays, with what is new below it."""
    for texts in _in_each_room(runs, order, left_out):
        if len(whole := _updated(present, texts)) <= longest:
            return whole
    return present


def _updated(present: str, texts: dict[str, str]) -> str:
    def renewed(found: re.Match[str]) -> str:
        name = found["name"]
        if name not in texts or _digest(texts[name]) == found["digest"]:
            return found[0]
        new = _part(name, texts[name])
        if _digest(found["text"]) == found["digest"]:
            return new
        return found[0] if name in ("changes", "why") else f"{found['text'].strip()}\n\n{new}"

    whole = _PART.sub(renewed, present)
    is_unwarned = texts["status"] and not any(found["name"] == "status" for found in _PART.finditer(whole))
    return f"{_part('status', texts['status'])}\n\n{whole}" if is_unwarned else whole


def _digest(text: str) -> str:
    """A browser's form changes the line ends."""
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12]


def _part(name: str, text: str) -> str:
    lines = [
        f"<!-- okstra-workers:{name} {_digest(text)} -->",
        text.strip("\n"),
        "<!-- okstra-workers:end -->",
    ]
    return "\n\n".join(filter(None, lines))


def _in_each_room(
    runs: Sequence[Receipt], order: Order, left_out: Sequence[Receipt]
) -> Iterator[dict[str, str]]:
    items = chains([public(run) for run in runs])
    missing = [public(run) for run in left_out[: _ROOMS[0].items]]
    for room in _ROOMS:
        yield {
            "status": _status(items),
            "changes": _changes(items, order, room) + _left_out(missing, len(left_out), room),
            "why": _why(items, room),
            "proof": _proof(items, order, room),
            "cost": f"{cost_of(runs)}\n\nWritten by models, in okstra-workers {_ids(runs)}.",
        }


def _ids(runs: Sequence[Receipt]) -> str:
    return f"run{'s' * (len(runs) > 1)} {format.listed([f'`{run.run_id}`' for run in runs], 6)}"


def _name(run: Receipt) -> str:
    return inert_phrase(RunView(run).headline)


def _status(items: Sequence[Sequence[Receipt]]) -> str:
    if not (failed := [item[-1] for item in items if not is_sound(item[-1])]):
        return ""
    what = "This change" if len(items) == 1 else f"The work of {_ids(failed)}"
    why = "; ".join(dict.fromkeys(map(shortfall, failed)))
    return f"> [!WARNING]\n> **{what} did not pass**: {why}. It is here because a person asked for it."


def _shown(items: Sequence[Sequence[Receipt]], room: _Room) -> tuple[Sequence[Sequence[Receipt]], list[str]]:
    more = len(items) - room.items
    shown = sorted(items, key=lambda item: is_sound(item[-1]))[: room.items]
    return shown, [f"And {format.counted(more, 'more item')}."] * (more > 0)


def _changes(items: Sequence[Sequence[Receipt]], order: Order, room: _Room) -> str:
    shown, more = _shown(items, room)
    share, blocks = room.account // sum(map(len, shown)), []
    for first, *later in shown:
        blocks += [f"### {_name(first)}"] * (len(items) > 1)
        blocks.append(inert(account_of(first), share))
        for run in later:
            blocks += [f"### Revised in run `{run.run_id}`", inert(account_of(run), min(share, 2000))]
        assumed = RunView(first).assumptions
        blocks += ["Not settled by a person:", "\n".join(points(assumed, room.names or 1))] * bool(assumed)
    paths = list(dict.fromkeys(path for item in items for run in item for path in run.changed_files))
    names = [inert_code(format.clipped(order.target.folder + path, 200)) for path in paths[: room.files]]
    if names:
        rest = f" and {len(paths) - len(names):,} more" if len(paths) > len(names) else ""
        more.append(f"Files: {', '.join(names)}{rest}.")
    return "\n\n".join(filter(None, [*blocks, *more])) or "See the diff."


def _left_out(runs: Sequence[Receipt], total: int, room: _Room) -> str:
    def why(run: Receipt) -> str:
        if not is_sound(run):
            return f"did not pass: {shortfall(run)}"
        return "could not be added to the others" if run.patch else "changed nothing"

    lines = [f"- {_name(run)} (`{run.run_id}`) {why(run)}." for run in runs[: room.items]]
    lines += [f"- and {total - len(lines):,} more"] * (total > len(lines))
    return "\n".join(["\n\n### Left out\n", *lines]) if lines else ""


def _why(items: Sequence[Sequence[Receipt]], room: _Room) -> str:
    if len(items) == 1:
        return f"The task was:\n\n{inert(items[0][0].task, room.task)}"
    return f"Each item had a task like this one:\n\n{inert(items[0][0].task, room.task)}"


def _proof(items: Sequence[Sequence[Receipt]], order: Order, room: _Room) -> str:
    shown, more = _shown(items, room)
    blocks = []
    if len(items) > 1:
        blocks.append("**Each item was checked alone. They were not tested together.**")
    if order.target.has_uncommitted:
        blocks.append(
            "**The models and any checks saw uncommitted changes, which are not in this pull request.**"
        )
    for first, *later in shown:
        blocks += [f"### {_name(first)}"] * (len(items) > 1)
        blocks.append("\n".join(proof_of(first, room.names)))
        for run in later[-1:]:
            blocks += [f"After the last revision, `{run.run_id}`:", "\n".join(proof_of(run, room.names))]
    return "\n\n".join([*blocks, *more])
