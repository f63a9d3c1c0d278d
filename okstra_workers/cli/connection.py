"""Reaching the ledger: a fleet's Redis or API, or the embedded server for as long as the command lasts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.cli import address, terminal
from okstra_workers.client import Client, Run
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.embedded import Server, shared_server
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.service.protocol import Operations


@dataclass(frozen=True)
class Connection:
    settings: Settings
    client: Client
    server: Server | None
    """None on a fleet."""

    @property
    def operations(self) -> Operations:
        """The client's own, for what it does not offer to users."""
        return self.client._operations


@contextmanager
def connect(settings: Settings) -> Iterator[Connection]:
    if url := address.of_fleet(settings):
        with closing(Client(url, settings=settings)) as client:
            yield Connection(settings, client, None)
        return
    with (
        shared_server(settings.state_dir, terminal.say) as server,
        closing(Client(server.url, settings=settings)) as client,
    ):
        yield Connection(settings, client, server)


def has_ledger(settings: Settings) -> bool:
    """False until the first embedded run: there is nothing to read, so no server need be fetched."""
    try:
        return bool(address.of_fleet(settings)) or (settings.state_dir / "server").exists()
    except OSError:
        return True  # Starting the server names the fault.


@contextmanager
def open_run(settings: Settings, run_id: str) -> Iterator[tuple[Connection, Run]]:
    if not has_ledger(settings):
        raise NotFound(f"There is no run {run_id}: no run has been made in {settings.state_dir} yet.")
    with connect(settings) as connection:
        yield connection, connection.client.run(run_id)


def fleet_settings(config: Path | None, command: str) -> Settings:
    settings = load_settings(config)
    if not address.of_fleet(settings):
        raise InvalidInput(
            f"`{command}` needs a fleet, and no Redis is configured. Set redis_url in the configuration "
            f"or OKSTRA_WORKERS_REDIS_URL, or give --url. "
            f"Or use `{PROGRAM} run`, which brings its own server and worker."
        )
    return settings
