"""One connection's view of the ledger."""

from okstra_workers.ledger.checkpoints import Checkpoints
from okstra_workers.ledger.controls import Controls
from okstra_workers.ledger.database import Database
from okstra_workers.ledger.deliveries import Deliveries
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.reads import Reads
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.ledger.texts import Texts
from okstra_workers.ledger.totals import Totals
from okstra_workers.ledger.uploads import Files
from okstra_workers.ledger.webhooks import Webhooks


class Ledger:
    def __init__(self, url: str, store: StoreChoice | None = None) -> None:
        self.database = Database(url, store=store)
        self.texts = Texts(self.database)
        self.reads = Reads(self.database)
        self.files = Files(self.database, self.texts)
        self.totals = Totals(self.database)
        self.webhooks = Webhooks(self.database)
        self.deliveries = Deliveries(self.database)
        self.checkpoints = Checkpoints(self.database)
        self.controls = Controls(self.database)

    def moves(self, scope: str) -> Moves:
        return Moves(self.database, scope)
