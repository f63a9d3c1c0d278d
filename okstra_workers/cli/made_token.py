"""The token that `up` and `serve` make where none is configured, and `--new-token`."""

import time
from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import RedisTarget
from okstra_workers.cli.options import option
from okstra_workers.config.urls import http_url
from okstra_workers.embedded.shared import is_own_address
from okstra_workers.model.errors import InvalidInput
from okstra_workers.process.serving import reachable, serves
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import MADE_TOKEN_CACHE_SECONDS, make_token

API_PORT = 8000
NewToken = Annotated[
    bool,
    option(
        "--new-token",
        "Replace the token made on the first start. If the API is running already, do nothing else.",
    ),
]


def changed_flags(**options: tuple[object, object]) -> list[str]:
    """From each option's value and its default."""
    changed = {name.replace("_", "-"): value for name, (value, usual) in options.items() if value != usual}
    return [word for name, value in changed.items() for word in (f"--{name}", str(value))]


def offer_token(operations: DirectOperations, remedy: str = "", *, replace: bool) -> None:
    """`remedy` is the command that replaces a token which stays."""
    if secret := make_token(operations.ledger.controls, replace=replace):
        if replace:
            time.sleep(MADE_TOKEN_CACHE_SECONDS)  # Until then, a running server may know only the old one.
        terminal.say(f"Token, with every scope and shown only once: {secret}")
    else:
        terminal.say(f"The token is the one shown on the first start. If it is lost: `{remedy}`")


def refuse_configured(target: RedisTarget) -> None:
    if target.settings.api.tokens:
        raise InvalidInput(
            "--new-token is for a fleet with no configured token. Change [api.tokens] instead."
        )


def replace_token(target: RedisTarget) -> None:
    url = target.settings.redis_url
    if url and is_own_address(url, target.settings.state_dir):
        # It may be the address that an earlier `up` printed. As in `up`, its server is found or started.
        target.settings = target.settings.model_copy(update={"redis_url": None})
    with target.open_redis() as operations:
        offer_token(operations, replace=True)


def is_replaced_beside_a_server(target: RedisTarget, host: str, port: int) -> bool:
    """Replaces the token if the address is served already, since no second server could start there."""
    refuse_configured(target)
    # With no ledger yet, what answers there is another program.
    if not (port and target.has_ledger and serves(reachable(host), port)):
        return False
    replace_token(target)
    terminal.say(f"A server is running at {http_url(reachable(host), port)}, so none is started.")
    return True
