"""Reaching the ledger: a fleet's Redis or API, or the embedded server for as long as the command lasts."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.options import Config, RedisUrl, Url
from okstra_workers.client import Client, Run
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.config.urls import is_api
from okstra_workers.embedded.shared import Server, shared_server
from okstra_workers.model.codes import PROGRAM, URL_VARIABLE
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.service.protocol import Operations

if TYPE_CHECKING:
    from okstra_workers.service.direct import DirectOperations

DEFAULT_SLOTS = 4


@dataclass(frozen=True)
class Connection:
    settings: Settings
    client: Client
    server: Server | None
    """None on a fleet."""
    flags: Sequence[str]

    @property
    def operations(self) -> Operations:
        """The client's own, for what it does not offer to users."""
        return self.client._operations

    def served(self, run_id: str) -> Callable[[], bool]:
        """Tells whether the run moves without this command."""
        from okstra_workers.embedded.worker import is_of_a_fleet, is_served_with_its_batch

        if self.server is None or is_of_a_fleet(self.settings, self.server, run_id):
            return lambda: True
        return lambda: is_served_with_its_batch(self.settings, run_id)

    def command_line(self, *words: str) -> str:
        """A command that the user can paste, in any folder, and that reaches the same ledger."""
        return shlex.join([PROGRAM, *words, *self.flags])


@contextmanager
def connect(settings: Settings, url: str | None = None, flags: Sequence[str] = ()) -> Iterator[Connection]:
    """With no URL, to the embedded server."""
    with ExitStack() as stack:
        server = None
        if url is None:
            server = stack.enter_context(shared_server(settings.state_dir, terminal.say))
            url = server.url
        yield Connection(settings, stack.enter_context(Client(url, settings=settings)), server, flags)


@dataclass
class Target:
    """The options that say which fleet a command talks to. With none, it brings its own server."""

    context: typer.Context
    config: Config = None
    url: Url = None

    def __post_init__(self) -> None:
        # It is removed, since a child must not choose again, without the flag.
        inherited = os.environ.pop(URL_VARIABLE, "").strip()
        url = (inherited or None) if self.url is None else self.url
        self.api_url = url if url is not None and is_api(url) else None
        if url and not self.api_url:
            os.environ["OKSTRA_WORKERS_REDIS_URL"] = url  # So the settings, which check it, have it too.

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.config)

    @property
    def fleet_url(self) -> str | None:
        return self.api_url or self.settings.redis_url

    @property
    def has_ledger(self) -> bool:
        """False until the first embedded run: there is nothing to read, so no server need be fetched."""
        try:
            return bool(self.fleet_url) or (self.settings.state_dir / "server").exists()
        except OSError:
            return True  # Starting the server names the fault.

    def require_fleet(self) -> Settings:
        if not self.fleet_url:
            raise InvalidInput(
                f"`{self.context.info_name}` needs a fleet, and no Redis is configured. "
                "Set redis_url in the configuration or OKSTRA_WORKERS_REDIS_URL, or give --url. "
                f"Or use `{PROGRAM} run`, which brings its own server and worker."
            )
        return self.settings

    def require_redis(self) -> None:
        """The embedded ledger must not stand in for a fleet that the user has named by its API."""
        if self.api_url and self.fleet_url in (None, self.api_url):
            raise self._not_through_the_api("Give Redis's URL with --url.")

    def _not_through_the_api(self, remedy: str) -> InvalidInput:
        return InvalidInput(
            f"`{self.context.info_name}` works on Redis itself, not through the API. {remedy}"
        )

    def require_run(self, run_id: str) -> None:
        if not self.has_ledger:
            raise NotFound(
                f"There is no run {run_id}: no run has been made in {self.settings.state_dir} yet."
            )

    def refuse_slots(self, slots: int | None) -> None:
        if slots is not None and self.fleet_url:
            raise InvalidInput(
                "--slots is for a run without a fleet, and redis_url or --url is set. "
                "Use `worker --slots N`, or maxParallel in the job."
            )

    @property
    def _flags(self) -> list[str]:
        flags = ["--config", str(self.config.absolute())] if self.config else []
        if self.url is not None:
            parts = urlsplit(self.url)
            flags += ["--url", "URL" if parts.password or "password" in parts.query else self.url]
        return flags

    def command_line(self, *words: str) -> str:
        """As a connection's."""
        return shlex.join([PROGRAM, *words, *self._flags])

    def connect(self) -> AbstractContextManager[Connection]:
        return connect(self.settings, self.fleet_url, self._flags)

    @contextmanager
    def open_run(self, run_id: str) -> Iterator[tuple[Connection, Run]]:
        self.require_run(run_id)
        with self.connect() as connection:
            yield connection, connection.client.run(run_id)

    @contextmanager
    def open_redis(self) -> Iterator["DirectOperations"]:
        """For what the API does not offer."""
        self.require_redis()
        with self.connect() as connection:
            yield cast("DirectOperations", connection.operations)


@dataclass
class RedisTarget(Target):
    """For a command that cannot go through the API."""

    url: RedisUrl = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url and self.api_url:
            raise self._not_through_the_api("Give Redis's URL.")

    @property
    def fleet_url(self) -> str | None:
        return self.settings.redis_url
