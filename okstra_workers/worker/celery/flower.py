"""Flower with safe defaults. By itself it would listen everywhere and let anyone stop workers."""

import logging
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from typing import Any

from okstra_workers.config.logs import configure_logging
from okstra_workers.config.settings import Settings
from okstra_workers.config.urls import http_url, is_loopback
from okstra_workers.ledger.database import Database
from okstra_workers.model.errors import InvalidInput
from okstra_workers.worker.celery.app import check_broker, create_app

_SET_A_LOGIN = "Set FLOWER_BASIC_AUTH to USER:PASSWORD."


def check_exposure(host: str, logins: list[str], *, read_only: bool) -> None:
    if not all(all(login.partition(":")) for login in logins):
        raise InvalidInput(f"A login for Flower lacks its user or its password. {_SET_A_LOGIN}")
    if not logins and not is_loopback(host):
        raise InvalidInput(f"Flower needs a login to listen on '{host}'. {_SET_A_LOGIN}")
    if not logins and not read_only:
        raise InvalidInput(f"Flower needs a login to allow actions. {_SET_A_LOGIN}")


def _configure(host: str, port: int) -> Any:
    """Flower's own FLOWER_* variables apply, except to where it listens."""
    command = import_module("flower.command")
    options = command.options
    options.read_only = True
    options.enable_events = False  # workers always send them
    options.tasks_columns = "name,args,state,received,runtime,worker,exception"
    try:
        command.apply_env_options()
    except ValueError as error:
        raise InvalidInput(f"A FLOWER_* variable is not valid: {error}") from None
    options.address, options.port, options.unix_socket = host, port, ""
    check_exposure(host, options.basic_auth or [], read_only=options.read_only)
    command.extract_settings()
    command.setup_logging()
    # It warns of each question that finds no worker, and so at every start of `up`.
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)
    return command


def run_flower(settings: Settings, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until a signal says to stop."""
    assert settings.redis_url
    command = _configure(host, port)
    if settings.log_format == "json":
        configure_logging(settings)
    with closing(Database(settings.redis_url)) as database:
        database.check_format()
    app = create_app(settings)
    if settings.broker_url:
        check_broker(app, settings.broker_url)
    flower = command.Flower(capp=app, options=command.options, **command.settings)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise InvalidInput(
            f"Flower cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    announce(f"Flower is at {http_url(host, port, 'https' if flower.ssl_options else 'http')}")
    signal.signal(signal.SIGTERM, command.sigterm_handler)
    with suppress(SystemExit):
        try:
            flower.start()
        finally:
            flower.stop()
