"""The order that a job's `deliver` makes at submission, and what can be refused before any call is paid."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from okstra_workers.config.settings import Settings
from okstra_workers.forges.access import Reach, repo_of
from okstra_workers.jobs.batches import item_workspaces
from okstra_workers.ledger.delivery_records import Asking, StoredDelivery
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Carriers, Order, Progress, Target
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.model.job import Job, Workspace
from okstra_workers.model.pins import Caller, Request
from okstra_workers.service.carriers import (
    TokenCheck,
    asking_for,
    carriers_of,
    fleet_offers,
    order_for,
    own_reach,
)
from okstra_workers.service.targets import (
    check_target,
    has_commit,
    lack_of_commit,
    lack_of_target,
    repo_target,
    shown,
)
from okstra_workers.service.terms import changed_terms
from okstra_workers.workspace.targets import target_of

_UNCOMMITTED = (
    "The workspace has uncommitted changes. The run sees them, but only its own changes are pushed, so the "
    "pull request will not have them."
)


def target_for(request: Request, caller: Caller) -> Target | None:
    """A folder for which none was recorded is looked at now, if neither asker is remote."""
    spec = request.job.workspace
    if spec and spec.repo:
        return repo_target(
            spec, is_sent=bool(request.caller.token or (request.target and request.target.is_sent))
        )
    if request.target or spec is None:
        return request.target
    is_local = not (caller.token or request.caller.token)
    return target_of(Path(spec.path).expanduser()) if spec.path and is_local else None


def group_of(order: Order) -> str | None:
    if not order.terms.together:
        return None
    return f"{repo_of(order.target.url)} {order.terms.base or order.target.branch or ''}"


def item_asking(ledger: Ledger, run_id: str, request: Request) -> tuple[Request, Asking]:
    """With the item's own target. Raises DeliveryRefused if nobody may carry it."""
    target, terms = target_for(request, request.caller), request.job.deliver
    assert target and terms and request.carriers
    try:
        order = order_for(run_id, request.caller.owner, terms, target, request.carriers)
    except DeliveryRefused:  # The workers may have been told to permit it since the batch was submitted.
        order = order_for(run_id, request.caller.owner, terms, target, Carriers(fleet=fleet_offers(ledger)))
    own = request.model_copy(update={"target": target, "carriers": None})
    return own, replace(asking_for(order), hold=True, group=group_of(order))


def _batch_orders(request: Request, carriers: Carriers, settings: Settings) -> list[Order]:
    """One for each workspace that can be delivered. Raises if none can: else those items fail alone."""
    job, tokens = request.job, TokenCheck(settings, carriers)
    assert job.deliver and request.target
    specs = (Workspace.model_construct(**fields) for _, fields in item_workspaces(job))
    varied = [repo_target(spec, is_sent=request.target.is_sent) for spec in specs if spec.repo]
    orders, refusals = [], []
    for target in varied or [request.target]:
        try:
            order = order_for("", request.caller.owner, job.deliver, target, carriers)
            if refusal := tokens.refusal(order):
                raise refusal
            orders.append(order)
        except DeliveryRefused as refused:
            refusals.append(refused)
    if not orders:
        raise refusals[0]
    return orders


class Ordered(TypedDict, total=False):
    """For `Controls.submit`."""

    asking: Asking
    notices: list[str]
    delivers_by: str


class Ordering(ExitStack):
    """Made before the files are read, so that the token is a known secret. It refuses what needs no forge."""

    def __init__(
        self, ledger: Ledger | None, settings: Settings, request: Request, run_id: str, *, attended: bool
    ) -> None:
        super().__init__()
        job, caller = request.job, request.caller
        assert job.deliver
        if (target := target_for(request, caller)) is None:
            raise lack_of_target(job.workspace)
        carriers = carriers_of(ledger, settings, caller, attended=attended)
        self._recorded: dict[str, object] = {"target": target}
        self._earlier: StoredDelivery | None = None
        self._orders: list[Order] = []
        self._reach: Reach | None = None
        if job.for_each:
            self._recorded["carriers"] = carriers
            self._orders = _batch_orders(request.model_copy(update=self._recorded), carriers, settings)
            is_one = not any(item_workspaces(job)) and "{{" not in f"{job.deliver.base}{job.deliver.branch}"
            if not is_one:
                return
        else:
            self._earlier = _delivery_of_chain(ledger, job.revises)
            order = order_for(run_id, caller.owner, job.deliver, target, carriers)
            self._orders = [_going_on(order, self._earlier, ledger, job) if self._earlier else order]
        self._reach = self.enter_context(own_reach(settings, self._orders[0], carriers))

    def ordered(self, pinned: Request) -> tuple[Request, Ordered]:
        """Asks the forge, if this process has the token."""
        order, spec = self._orders[0], pinned.job.workspace
        commit = pinned.workspace.commit if pinned.workspace else None
        if spec and not (spec.repo or commit or order.terms.review):
            raise lack_of_commit()
        base, notices = self._checked_base(commit), self._notices()
        request = pinned.model_copy(update=self._recorded)
        if pinned.job.for_each:
            by_fleet = all(each.by_fleet for each in self._orders)
            return request, Ordered(notices=notices, delivers_by="fleet" if by_fleet else "submitter")
        first = Progress(base=base) if base else None
        asking = replace(asking_for(order), hold=base is None, first=first)
        return request, Ordered(asking=asking, notices=notices)

    def _checked_base(self, commit: str | None) -> str | None:
        earlier = self._earlier.progress if self._earlier else None
        if self._reach is None or (earlier and earlier.base and earlier.state != "failed"):
            return None
        with tempfile.TemporaryDirectory(prefix="okstra-check-") as scratch:
            try:
                return check_target(self._orders[0], self._reach, commit, Path(scratch), earlier)
            except ForgeAway:
                return None  # The run is held until it answers.

    def _notices(self) -> list[str]:
        order, state = self._orders[0], self._earlier and self._earlier.progress.state
        if state in ("merged", "closed") and order.terms.pull_request:
            apply = f"`{PROGRAM} apply {order.run_id}`"
            return [f"Its pull request is {state}, so this revision is not pushed. {apply} takes it."]
        notices = []
        if order.target.has_uncommitted and order.terms.pull_request and not self._earlier:
            notices.append(_UNCOMMITTED)
        if bare := next((each for each in self._orders if not each.to_forge), None):
            notices.append(
                f"{shown(bare.target.url)} is on no configured forge, so a branch is pushed, and no pull "
                f"request is opened{' or followed' if bare.terms.follow else ''}."
            )
        return notices


def _delivery_of_chain(ledger: Ledger | None, revises: str | None) -> StoredDelivery | None:
    if not (ledger and revises):
        return None
    return ledger.deliveries.of_run(revises, _earlier_request(ledger, revises).chain)


def _earlier_request(ledger: Ledger, run_id: str) -> Request:
    return Request.model_validate_json(ledger.texts.read(ledger.reads.stored_summary(run_id).state.request))


def _going_on(order: Order, earlier: StoredDelivery, ledger: Ledger | None, job: Job) -> Order:
    """`deliver ID` may have changed the terms since the job was written. A revision changes only its own."""
    assert ledger and job.revises
    inherited = _earlier_request(ledger, job.revises).job.deliver
    given = {name: value for name, value in order.terms if value != getattr(inherited, name, None)}
    terms = changed_terms(earlier, given)
    return order.model_copy(update={"terms": terms, "follows": earlier.order.follows})


def check_deliverable(job: Job, settings: Settings, *, on_fleet: bool) -> None:
    """What a submission would refuse without a server or a forge. A fleet's workers may have the token."""
    spec = job.workspace
    if not (job.deliver and spec) or job.revises:
        return
    request = Request(job=job)
    if target_for(request, request.caller) is None:
        raise lack_of_target(spec)
    if spec.path and job.deliver.pull_request and not has_commit(spec.path):
        raise lack_of_commit()
    if not on_fleet:
        Ordering(None, settings, request, "", attended=True).close()
