"""A run's patch, or a packet's, a page at a time."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from markupsafe import Markup
from starlette.responses import Response

from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.model.receipt import Receipt
from okstra_workers.views.patch import page_html, totals_html
from okstra_workers.views.patch_files import Page, Patch, Place
from okstra_workers.views.patch_marks import Mark, mark_of, mark_of_packet, mark_of_try
from okstra_workers.views.run import SummaryView
from okstra_workers.views.steering import ALSO_LACKS, LACKS, left_out
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import download, url

_OPEN_ON_RUN_PAGE = 500
"""Lines. More would bury the parts below."""
_patch_of = lru_cache(maxsize=4)(Patch)
"""So that its totals are counted once, and not for each of its pages."""


@dataclass
class Diff:
    """One page of a patch, as run_patch.html shows it."""

    run_id: str
    text: str
    mark: Mark
    lacks: list[str] = field(default_factory=list)
    which: dict[str, object] = field(default_factory=dict)
    """What its address has, if it is not the run's own patch."""
    find: str = ""
    asked: Place = Place()  # noqa: RUF009
    open_lines: float = math.inf

    @cached_property
    def patch(self) -> Patch:
        """With `find`, only the files that were found."""
        return _patch_of(self.text).matching(self.find) if self.find else _patch_of(self.text)

    @cached_property
    def page(self) -> Page:
        return self.patch.page(self.asked)

    @cached_property
    def others(self) -> dict[str, str]:
        """The addresses of the pages around it."""
        patch, (_, start, following) = self.patch, self.page
        places = {"First": Place(), "Previous": patch.before(start)} if any(start) else {}
        places |= {"Next": following, "Last": patch.end} if following else {}
        return {words: self.link(place) for words, place in places.items()}

    @property
    def totals(self) -> Markup:
        return totals_html(self.patch)

    @property
    def html(self) -> Markup:
        return page_html(self.patch, self.page, self.link, self.open_lines)

    def link(self, place: Place) -> str:
        start = {"file": place.file + 1, "piece": place.piece or None}
        return url("runs", self.run_id, "diff", **self.which, find=self.find, **start)


def on_run_page(request: PageRequest, run: Receipt) -> Diff | None:
    if not (run.unfinished_patch or run.patch):
        return None
    shown = _of_run(request, run)
    shown.open_lines = _OPEN_ON_RUN_PAGE
    return shown


def diff(request: PageRequest) -> Response:
    # The run is read first, so that a patch never gets the mark of a later one.
    run = request.operations.overview(request.run_id, brief=True)
    shown = _asked_for(request, run)
    shown.find = request.query("find")
    shown.asked = Place((request.number("file") or 1) - 1, request.number("piece") or 0)
    return request.show("diff.html", run=run, diff=shown, headline=SummaryView(run).headline or run.run_id)


def diff_file(request: PageRequest) -> Response:
    shown = _asked_for(request, request.operations.overview(request.run_id, brief=True))
    # The file is the patch and nothing else, so its name carries the mark.
    name = [shown.run_id, *(f"{key}-{value}" for key, value in shown.which.items()), *shown.mark.word.split()]
    return download(shown.text, "patch", "-".join(name) + ".patch")


def _asked_for(request: PageRequest, run: Receipt) -> Diff:
    if (place := request.number("packet")) is not None:
        return _of_packet(request, run, place)
    if request.query("of") == "tests":
        mark = mark_of(run)._replace(title="Changes to tests")
        return Diff(run.run_id, run.test_diff or "", mark, which={"of": "tests"})
    if request.query("of"):
        raise InvalidInput("'of' in the address must be 'tests'. Leave it out for the whole patch.")
    return _of_run(request, run)


def _of_run(request: PageRequest, run: Receipt) -> Diff:
    mark = mark_of(run)
    # An open run's `patch` may be one that is being redone.
    if run.finished_at and (text := run.unfinished_patch or run.patch):
        return Diff(
            run.run_id, text, mark, [each for each in run.notices if each.startswith((LACKS, ALSO_LACKS))]
        )
    work = request.operations.diff(run.run_id)
    return Diff(run.run_id, work.patch, mark, left_out(work))


def _of_packet(request: PageRequest, run: Receipt, place: int) -> Diff:
    packets = request.operations.packets(run.run_id, str(place - 1), 1).items if place else []
    if not packets:
        raise NotFound(f"Run {run.run_id} has no packet number {place}. Its page lists them.")
    packet, number = packets[0], request.number("candidate")
    if number is None:
        return Diff(run.run_id, packet.patch or "", mark_of_packet(packet, run), which={"packet": place})
    for each in packet.candidates:
        if each.number == number:
            which: dict[str, object] = {"packet": place, "candidate": number}
            return Diff(run.run_id, each.patch or "", mark_of_try(each, packet, run), which=which)
    raise NotFound(f"Packet {packet.packet_id} has no try number {number}. Its page lists them.")
