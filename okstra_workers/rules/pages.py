"""A large run's packets, or a batch's items, become steps a page at a time. Until then they are texts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from okstra_workers.model.base import Document
from okstra_workers.model.step import Outcome, ReadText
from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Change, Node, Step, Unmade
from okstra_workers.rules.stored_steps import parse_step

PAGE_STEPS = 100
"""Stored runs depend on it, and the ledger's scripts have it too."""


class _Page(Document):
    steps: list[str]
    presets: dict[str, Outcome] = {}


def put_off(run: Run, change: Change) -> Change:
    """Leaves the first page in the change. Steps that supersede others cannot wait, so they all stay."""
    steps = change.steps
    if len(steps) <= PAGE_STEPS or run.packets or not steps[0].is_listed:
        return change
    order = {name: rank for rank, name in enumerate(change.presets)}

    def presets_of(some: Sequence[Step]) -> dict[str, Outcome]:
        names = sorted((step.node for step in some if step.node in order), key=order.__getitem__)
        return {name: change.presets[name] for name in names}

    def page_from(start: int) -> str:
        some = steps[start : start + PAGE_STEPS]
        page = _Page(steps=[step.stored() for step in some], presets=presets_of(some))
        return run.keep(page.model_dump_json(exclude_defaults=True))

    first, pages = steps[:PAGE_STEPS], map(page_from, range(PAGE_STEPS, len(steps), PAGE_STEPS))
    unmade = Unmade(pages=run.keep(" ".join(pages)), page=0, steps=len(steps) - PAGE_STEPS)
    return replace(change, steps=first, presets=presets_of(first), unmade=unmade)


def _digests(unmade: Unmade, read: ReadText) -> list[str]:
    return read(unmade.pages).split()[unmade.page :]


def next_page(unmade: Unmade, read: ReadText) -> Change:
    page = _Page.model_validate_json(read(_digests(unmade, read)[0]))
    return Change(steps=list(map(parse_step, page.steps)), presets=page.presets, page=unmade.page)


def unmade_nodes(unmade: Unmade, read: ReadText) -> Iterator[Node]:
    """As they will be made, with any outcome that was taken over for them."""
    for digest in _digests(unmade, read):
        page = _Page.model_validate_json(read(digest))
        yield from (Node("", step, page.presets.get(step.node)) for step in map(parse_step, page.steps))


def unmade_steps(unmade: Unmade, read: ReadText, places: Iterable[int]) -> Iterator[Step]:
    """Those at `places`, which rise, and where 0 is the next to be made."""
    digests = _digests(unmade, read)
    for number, some in groupby(places, lambda place: place // PAGE_STEPS):
        page = _Page.model_validate_json(read(digests[number]))
        yield from (parse_step(page.steps[place % PAGE_STEPS]) for place in some)
