"""`deliver ID`: asking, or asking again, for the delivery of a run or of a batch's items."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.batches import filled
from okstra_workers.ledger.controls import being_pruned
from okstra_workers.ledger.delivery_records import Put, StoredDelivery
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.codes import PROGRAM, FailureCode
from okstra_workers.model.delivery import Order, Target
from okstra_workers.model.errors import Conflict, DeliveryRefused, ForgeAway, InvalidInput
from okstra_workers.model.job import Deliver, Job, access_of
from okstra_workers.model.pins import Caller, Request
from okstra_workers.model.receipt import Receipt
from okstra_workers.service import policy
from okstra_workers.service.carriers import TokenCheck, asking_for, carriers_of, order_for, own_reach
from okstra_workers.service.ordering import group_of, target_for
from okstra_workers.service.packet_lists import packets_of
from okstra_workers.service.receipts import overview_of
from okstra_workers.service.runs import request_of
from okstra_workers.service.stopping import await_last_work
from okstra_workers.service.targets import check_target, lack_of_commit, lack_of_target
from okstra_workers.service.terms import changed_terms, terms_with

_PAGE = 200


class NothingToDeliver(Conflict):
    """A batch passes over such an item."""


@dataclass(frozen=True)
class Wish:
    terms: Mapping[str, object]
    """By the names of `Deliver`'s fields, as they were typed."""
    force: bool = False
    approve: bool = False
    may_ask: bool = True
    """False for one who may only approve what another has asked for."""


class Delivering:
    def __init__(self, ledger: Ledger, settings: Settings, caller: Caller, wish: Wish) -> None:
        self._ledger, self._settings, self._caller, self._wish = ledger, settings, caller, wish
        self._carriers = carriers_of(ledger, settings, caller, attended=True)
        self._tokens = TokenCheck(settings, self._carriers)

    def deliver(self, run_id: str) -> None:
        self._ledger.database.check_format()
        stored = self._ledger.reads.stored_summary(run_id)
        run, request = stored.run, request_of(stored.state, self._ledger.texts.read)
        policy.refuse_evaluation(run_id, request, "whose work is on past commits, so it is not delivered.")
        if run.imported:
            raise Conflict(
                f"Run {run_id} was imported, so it is not delivered. Use `{PROGRAM} apply {run_id}`, or run "
                "its job with --reuse."
            )
        if run.pruning:
            raise being_pruned(run_id)
        if request.job.for_each:
            puts = self._of_batch(run)
        elif self._wish.terms.get("together"):
            whole = f"Deliver its batch, {run.batch}." if run.batch else "Leave it out."
            raise InvalidInput(f"`together` is for a batch, and {run_id} is one run. {whole}")
        else:
            puts = [self._of_run(run, request, self._wish.terms, is_named=True)]
        if any(map(self._wish.terms.get, ("base", "branch", "review"))):
            self._check_names(puts)
        self._ledger.deliveries.put(*puts)

    def _check_names(self, puts: list[Put]) -> None:
        """Once recorded, a mistyped name would fail each later `deliver`. In a batch, one item will do."""
        refusals = []
        for put in puts:
            order, earlier = put.asking.order, self._ledger.deliveries.of_run(put.run_id, put.chain)
            assert order
            try:
                with (
                    own_reach(self._settings, order, self._carriers) as reach,
                    TemporaryDirectory(prefix="okstra-check-") as scratch,
                    suppress(ForgeAway),
                ):
                    if reach:
                        check_target(order, reach, None, Path(scratch), earlier.progress if earlier else None)
                return
            except DeliveryRefused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]

    def _of_run(
        self, run: StoredRun, request: Request, given: Mapping[str, object], *, is_named: bool
    ) -> Put:
        earlier = self._ledger.deliveries.of_run(run.id, request.chain)
        if not (self._wish.may_ask or (earlier and run.id in earlier.order.wanted)):
            raise NothingToDeliver(
                f"No delivery of run {run.id} has been asked for, or a revision has taken its place. "
                f"So there is nothing to approve. `{PROGRAM} deliver {run.id}` shows what waits."
            )
        terms = changed_terms(earlier, given) if earlier else terms_with(request.job.deliver, given)
        if "{{" in f"{terms.base}{terms.branch}":
            raise InvalidInput(
                "A {{name}} stands for an item's value, so it needs a batch. Write the name out."
            )
        policy.check_terms(terms, self._caller)
        wants = earlier is None or _is_to_be_wanted(run.id, earlier)
        if wants:
            try:
                is_forced = self._wish.force or bool(earlier and run.id in earlier.order.forced)
                self._check_deliverable(run, request, terms, is_forced=is_forced)
            except NothingToDeliver:
                # What was delivered before it may still need a turn.
                is_for_more = not is_named or self._wish.approve or given.get("follow")
                if not (earlier and earlier.progress.delivered and is_for_more):
                    raise
                wants = False
        order = self._order(run, request, terms, earlier)
        waiting = earlier.awaiting_approval if earlier and self._wish.approve else []
        # A batch stands for its items' own patches, and not for their revisions'.
        approved = [run.id] * (run.id in waiting)
        if self._wish.approve and is_named:
            approved = _approved_alone(run, waiting, wants=wants)
        asking = replace(
            asking_for(order),
            wants=wants,
            group=group_of(order),
            force=wants and self._wish.force and bool(run.failure or not run.finished_at),
            approved=approved,
        )
        return Put(run.id, asking, request.chain)

    def _order(
        self, run: StoredRun, request: Request, terms: Deliver, earlier: StoredDelivery | None
    ) -> Order:
        is_same_kind = earlier and bool(earlier.order.terms.review) == bool(terms.review)
        target = earlier.order.target if earlier and is_same_kind else self._target(request)
        order = order_for(run.id, run.tenant, terms, target, self._carriers)
        if refusal := self._tokens.refusal(order):
            raise refusal
        follows = (earlier.order.follows if earlier else 0) + bool(self._wish.terms.get("follow"))
        return order.model_copy(update={"follows": follows})

    def _target(self, request: Request) -> Target:
        spec = request.job.workspace
        if target := target_for(request, self._caller):
            return target
        if self._caller.token and spec and spec.path:  # The server's folders are not the caller's to look at.
            raise DeliveryRefused("No remote was recorded for it. Deliver it where it was submitted.")
        raise lack_of_target(spec)

    def _check_deliverable(
        self, run: StoredRun, request: Request, terms: Deliver, *, is_forced: bool
    ) -> None:
        spec = request.job.workspace
        if terms.pull_request and access_of(request.job) != "write":
            raise NothingToDeliver(
                f"Run {run.id} has no write access, so it makes no patch. To post its findings on a pull "
                "request, use --review NUMBER."
            )
        if (
            terms.pull_request
            and spec
            and not (spec.repo or (request.workspace and request.workspace.commit))
        ):
            self._target(request)
            raise lack_of_commit()
        if run.finished_at is None:
            return
        if run.failure and run.failure.code == FailureCode.DELIVERY_REFUSED:
            raise NothingToDeliver(
                f"Run {run.id} never started. {run.failure.message} "
                f"Then use `{PROGRAM} resume {run.batch or run.id}`."
            )
        await_last_work(self._ledger, run.id)
        if not _has_work(overview_of(self._ledger, run.id), terms):
            what = "has no findings" if terms.review else "changed nothing"
            raise NothingToDeliver(f"Run {run.id} {what}, so there is nothing to deliver.")
        if run.failure and not is_forced:
            how = "post its findings anyway" if terms.review else "deliver it anyway, as a draft that says so"
            raise NothingToDeliver(
                f"Run {run.id} did not pass ({run.failure.code}). To {how}, force it (--force)."
            )

    def _of_batch(self, batch: StoredRun) -> list[Put]:
        if batch.finished_at is None and batch.delivers_by is None:
            raise Conflict(
                f"Batch {batch.id} has not ended. Wait for it with `{PROGRAM} wait {batch.id}`, and deliver "
                "it then. An item that has begun can be delivered by its own id."
            )
        if batch.finished_at is None and self._wish.approve:
            raise Conflict(
                f"Batch {batch.id} has not ended, so that could approve a patch that you have not seen. "
                "Approve an item by its own id, or wait for the batch."
            )
        given = terms_with(None, self._wish.terms)
        puts, skipped, refusals = [], [], []
        for run_id, values in self._items(batch.id):
            stored = self._ledger.reads.stored_summary(run_id)
            request = request_of(stored.state, self._ledger.texts.read)
            try:
                own = {**self._wish.terms, **_names_filled(given, values)}
                puts.append(self._of_run(stored.run, request, own, is_named=False))
            except NothingToDeliver as nothing:
                skipped.append(nothing)
            except DeliveryRefused as refusal:
                refusals.append(f"{run_id}: {refusal}")
        if refusals and not puts:
            raise DeliveryRefused(f"No item can be delivered. {refusals[0]}")
        if not puts and batch.finished_at:
            first = f" The first: {skipped[0]}" if skipped else ""
            raise Conflict(f"No item of batch {batch.id} has anything to deliver.{first}")
        _check_branches(puts)
        if refusals:
            self._ledger.controls.add_notices(batch.id, [f"Not delivered: {each}" for each in refusals])
        return puts

    def _items(self, batch_id: str) -> Iterator[tuple[str, dict[str, str]]]:
        start: int | None = 0
        while start is not None:
            page = packets_of(self._ledger, batch_id, range(start, start + _PAGE))
            yield from ((row.run_id, row.item or {}) for row in page.items if row.run_id)
            start = int(page.next_cursor) if page.next_cursor else None


def _is_to_be_wanted(run_id: str, earlier: StoredDelivery) -> bool:
    """A run never takes the place of its own revision: asking for it then only refreshes the delivery."""
    newer = [*earlier.progress.delivered, *earlier.undelivered]
    return run_id not in earlier.progress.delivered and not any(earlier.revises(it, run_id) for it in newer)


def _approved_alone(run: StoredRun, waiting: list[str], *, wants: bool) -> list[str]:
    """A person approves the patch that they have seen, and never a later one."""
    if run.id in waiting or (wants and run.finished_at):
        return [run.id]
    if waiting:
        raise Conflict(
            f"Run {run.id} does not wait for approval, but {waiting[0]} does. Read that patch with "
            f"`{PROGRAM} diff {waiting[0]}`, and then use `{PROGRAM} deliver {waiting[0]} --approve`."
        )
    if run.finished_at is None:
        raise Conflict(f"Run {run.id} has no patch to approve yet. Approve it once it has ended.")
    return []


def _has_work(receipt: Receipt, terms: Deliver) -> bool:
    if terms.review:
        return bool(receipt.output)
    return bool(receipt.patch or receipt.unfinished_patch or (receipt.revises and receipt.delivery))


def _names_filled(given: Deliver, values: Mapping[str, str]) -> dict[str, object]:
    try:
        own = filled(Job.model_construct(task="", deliver=given), values)["deliver"]
    except KeyError as unknown:
        known = ", ".join(values)
        raise InvalidInput(f"The items have no {{{{{unknown.args[0]}}}}}. Use one of: {known}.") from None
    return {name: own[name] for name in ("base", "branch") if name in own}


def _check_branches(puts: list[Put]) -> None:
    owners: dict[tuple[str, str], str] = {}
    for put in puts:
        order, owner = put.asking.order, put.asking.group or put.run_id
        branch = order and order.terms.branch
        if order and branch and owners.setdefault((order.target.url, branch), owner) != owner:
            raise InvalidInput(
                f"Several items of one repository would share the branch {branch}. Put a "
                "{{name}} in it that tells them apart, deliver them together (--together), or leave it out."
            )
