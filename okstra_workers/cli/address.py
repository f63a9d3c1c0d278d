"""`--url` and OKSTRA_WORKERS_URL: the fleet that this process talks to, settled before its command runs."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.addresses import TOKEN_VARIABLE, URL_VARIABLE, is_api

if TYPE_CHECKING:
    from okstra_workers.config.settings import Settings

WITHOUT_LEDGER = {"demo", "init", "templates"}
_NEEDING_REDIS = {"export", "import", "prune", "doctor", "flower", "serve", "up", "webhook-secret", "worker"}


@dataclass
class _Choice:
    flag: str | None = None
    api: str | None = None


_chosen = _Choice()


def _or_given_earlier(context: typer.Context, url: str | None) -> str | None:
    return context.find_root().params.get("url") if url is None else url


def _option(text: str) -> Any:
    return typer.Option("--url", metavar="URL", callback=_or_given_earlier, help=text)


Url = Annotated[
    str | None,
    _option(f"The fleet's API or Redis. Default: ${URL_VARIABLE}. The token is ${TOKEN_VARIABLE}."),
]
_RedisUrl = Annotated[str | None, _option("The fleet's Redis, in place of redis_url.")]


def with_url(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The command with a `--url` option, if it talks to a ledger."""
    if name in WITHOUT_LEDGER:
        return command

    @wraps(command)
    def addressed(*, url: str | None = None, **arguments: object) -> None:
        _choose(name, url)
        command(**arguments)

    kind = _RedisUrl if name in _NEEDING_REDIS else Url
    added = inspect.Parameter("url", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
    own = inspect.signature(command, eval_str=True)
    addressed.__dict__["__signature__"] = own.replace(parameters=[*own.parameters.values(), added])
    addressed.__annotations__ = {**command.__annotations__, "url": kind}
    return addressed


def _choose(command: str, flag: str | None) -> None:
    _chosen.flag, _chosen.api = flag, None
    inherited = os.environ.pop(URL_VARIABLE, "").strip()  # A child must not choose again, without the flag.
    url = (inherited or None) if flag is None else flag
    if url is None:
        return
    if not is_api(url):
        os.environ["OKSTRA_WORKERS_REDIS_URL"] = url  # So the settings, which check it, have it too.
    elif command not in _NEEDING_REDIS:
        _chosen.api = url
    elif flag:
        raise InvalidInput(f"`{command}` works on Redis itself, not through the API. Give Redis's URL.")


def of_fleet(settings: "Settings") -> str | None:
    """None where a command must bring its own server."""
    return _chosen.api or settings.redis_url


def flags() -> list[str]:
    """What another command needs to reach the same fleet. A password is never printed."""
    if _chosen.flag is None:
        return []
    parts = urlsplit(_chosen.flag)
    return ["--url", "URL" if parts.password or "password" in parts.query else _chosen.flag]
