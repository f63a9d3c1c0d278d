"""One connection's view of the ledger."""

from okstra_workers.ledger.moves import Controls, Moves
from okstra_workers.ledger.reads import Reads
from okstra_workers.ledger.store import Store
from okstra_workers.ledger.texts import Files, Texts
from okstra_workers.ledger.totals import Totals
from okstra_workers.ledger.webhooks import Webhooks


class Ledger:
    def __init__(self, url: str) -> None:
        self.store = Store(url)
        self.texts = Texts(self.store)
        self.reads = Reads(self.store)
        self.files = Files(self.store, self.texts)
        self.totals = Totals(self.store)
        self.webhooks = Webhooks(self.store)
        self.controls = Controls(self.store)

    def moves(self, scope: str) -> Moves:
        return Moves(self.store, scope)
