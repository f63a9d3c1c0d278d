"""A large run's packets, or a batch's items, become steps a page at a time. Until then they are texts."""

from collections.abc import Iterator
from dataclasses import replace

from okstra_workers.model.base import Document
from okstra_workers.model.step import Outcome, ReadText
from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Change, Step, Unmade
from okstra_workers.rules.stored_steps import parse_step

PAGE_STEPS = 100
"""Stored runs depend on it, and so does LARGE_RUN in the ledger's scripts."""


class _Page(Document):
    steps: list[str]
    presets: dict[str, Outcome] = {}


def put_off(run: Run, change: Change) -> Change:
    """Leaves the first page in the change. Steps that supersede others cannot wait, so they all stay."""
    steps = change.steps
    if len(steps) <= PAGE_STEPS or not all(step.is_listed and step.node not in run.nodes for step in steps):
        return change
    order = {name: rank for rank, name in enumerate(change.presets)}

    def presets_from(start: int) -> dict[str, Outcome]:
        names = [step.node for step in steps[start : start + PAGE_STEPS] if step.node in order]
        return {name: change.presets[name] for name in sorted(names, key=order.__getitem__)}

    def page_from(start: int) -> str:
        stored = [step.stored() for step in steps[start : start + PAGE_STEPS]]
        return run.keep(_Page(steps=stored, presets=presets_from(start)).model_dump_json(exclude_defaults=True))

    pages = run.keep(" ".join(map(page_from, range(PAGE_STEPS, len(steps), PAGE_STEPS))))
    unmade = Unmade(pages=pages, page=0, steps=len(steps) - PAGE_STEPS)
    return replace(change, steps=steps[:PAGE_STEPS], presets=presets_from(0), unmade=unmade)


def _digests(unmade: Unmade, read: ReadText) -> list[str]:
    return read(unmade.pages).split()[unmade.page :]


def next_page(unmade: Unmade, read: ReadText) -> Change:
    page = _Page.model_validate_json(read(_digests(unmade, read)[0]))
    return Change(steps=list(map(parse_step, page.steps)), presets=page.presets, page=unmade.page)


def unmade_steps(unmade: Unmade, read: ReadText, window: slice) -> Iterator[Step]:
    """Those in `window`, where 0 is the next to be made."""
    wanted, digests = range(unmade.steps)[window], _digests(unmade, read)
    for start in range(wanted.start - wanted.start % PAGE_STEPS, wanted.stop if wanted else 0, PAGE_STEPS):
        page = _Page.model_validate_json(read(digests[start // PAGE_STEPS]))
        yield from (parse_step(step) for at, step in enumerate(page.steps, start) if at in wanted)
