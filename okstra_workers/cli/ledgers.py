"""For commands that work on the ledger itself."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from okstra_workers.cli import terminal
from okstra_workers.config.settings import Settings
from okstra_workers.embedded import shared_server
from okstra_workers.ledger.ledger import Ledger


@contextmanager
def open_ledger(settings: Settings) -> Iterator[Ledger]:
    with ExitStack() as stack:
        url = settings.redis_url or stack.enter_context(shared_server(settings.state_dir, terminal.say)).url
        ledger = Ledger(url)
        with closing(ledger.store):
            yield ledger
