from contextlib import closing, suppress
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.commands.flower import Host, Port
from okstra_workers.cli.options import Config
from okstra_workers.config.loading import load_settings
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, Unreachable
from okstra_workers.service.direct import DirectOperations

NewToken = Annotated[bool, typer.Option("--new-token", help="Replace the token made on the first start.")]


def serve(
    host: Host = "127.0.0.1", port: Port = 8000, new_token: NewToken = False, config: Config = None
) -> None:
    """Serve the HTTP API and the dashboard.

    Where no token is configured, one is made and printed on the first start.
    """
    settings = load_settings(config)
    if not settings.redis_url:
        raise InvalidInput(
            "`serve` needs a fleet, and no Redis is configured. Set redis_url in the configuration or "
            f"OKSTRA_WORKERS_REDIS_URL. Or use `{PROGRAM} up`, which starts everything on this machine."
        )
    if new_token and settings.api.tokens:
        raise InvalidInput(
            "--new-token is for a fleet with no configured token. Change [api.tokens] instead."
        )

    from okstra_workers.api import server
    from okstra_workers.api.app import create_app
    from okstra_workers.config.logs import configure_logging
    from okstra_workers.web.app import create_dashboard

    configure_logging(settings)
    with closing(DirectOperations(settings.redis_url, settings)) as operations:
        api = create_app(settings, operations)
        tokens = api.state.authenticator
        dashboard = create_dashboard(operations, tokens.identify, tokens.by_name)
        with server.listen(host, port) as listener, suppress(KeyboardInterrupt):
            if settings.api.tokens:
                _warn_if_unreachable(operations)
            else:
                _make_token(operations, replace=new_token)
            terminal.say(f"API and dashboard: {server.address_of(listener)}")
            server.run(api, dashboard, listener)


def _warn_if_unreachable(operations: DirectOperations) -> None:
    try:
        operations.ping()
    except Unreachable as error:
        terminal.warn(f"{error} Until then, requests get 503.")


def _make_token(operations: DirectOperations, *, replace: bool) -> None:
    from okstra_workers.api.auth import make_token
    from okstra_workers.ledger.tokens import MadeToken

    if secret := make_token(MadeToken(operations.ledger.store), replace=replace):
        terminal.say(f"Token, with every scope and shown only once: {secret}")
    else:
        terminal.say(
            f"The token is the one shown on the first start. `{PROGRAM} serve --new-token` replaces it."
        )
