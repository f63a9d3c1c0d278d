"""Starting the run of one item of a batch."""

from functools import lru_cache

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.step import Item
from okstra_workers.rules.kinds.item import item_request
from okstra_workers.rules.reuse import Reusable, item_key
from okstra_workers.service.runs import resume_item
from okstra_workers.service.submission import submit_item


class ItemStarter:
    def __init__(self, ledger: Ledger, scope: str) -> None:
        self._ledger = ledger
        self._scope = scope
        # Every item of a batch needs these, and both grow with the batch.
        self._request = lru_cache(maxsize=4)(
            lambda digest: Request.model_validate_json(ledger.texts.read(digest))
        )
        self._earlier = lru_cache(maxsize=4)(
            lambda digest: Reusable.model_validate_json(ledger.texts.read(digest))
        )

    def start(self, work: Work, setup: Setup, item: Item) -> CallResult:
        """Safe to repeat: an item is started, or taken up again, once in each epoch of its batch."""
        if work.child:
            child = self._ledger.reads.stored_summary(work.child).run
            if child.batch_epoch == work.epoch or child.failure is None:
                return CallResult()
            if child.failure.resumable:
                resume_item(self._ledger, child.id)
                return CallResult()
        batch = self._request(work.state.request)
        earlier = self._earlier(batch.reusable).items.get(item_key(item.values)) if batch.reusable else None
        run_id = f"{work.run_id}.{item.number}" + (f".{work.epoch}" if work.child else "")
        try:
            submit_item(self._ledger, run_id, self._scope, item_request(batch, setup, item), work, earlier)
        except InvalidInput as error:
            return CallResult(error_class=ErrorClass.BAD_ITEM, message=str(error))
        return CallResult()
