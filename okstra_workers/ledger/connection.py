"""Reaching Redis: plain, TLS, a Unix socket or Sentinel."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from okstra_workers.contracts.errors import InvalidInput, LedgerFull, OkstraError, Unreachable

SOCKET_TIMEOUT_SECONDS = 5
_CONNECT_TIMEOUT_SECONDS = 3
_MAX_CONNECTIONS = 10_000
_PASSING_STATES = ("BUSY", "NOREPLICAS", "MISCONF", "UNBLOCKED")
_URL_FORMS = "redis://HOST:PORT/DB, rediss://..., unix:///PATH or sentinel://HOST:PORT/DB?master_name=NAME"


def hide_password(url: str) -> str:
    parts = re.split(r";(?=\w+://)", url)
    hidden = ";".join(re.sub(r"^([\w+]+://)?(?:([^:/@]*):)?.*@", r"\1\2:***@", part) for part in parts)
    return re.sub(r"(password=)[^&;]*", r"\1***", hidden)


@dataclass(frozen=True)
class SentinelAddress:
    hosts: list[tuple[str, int]]
    master_name: str
    db: int
    credentials: dict[str, str]
    sentinel_credentials: dict[str, str]


def parse_sentinel(url: str) -> SentinelAddress:
    """Celery's form: several sentinel:// addresses joined by semicolons."""
    parts = [urlsplit(part) for part in re.split(r";(?=\w+://)", url)]
    query = dict(pair for part in parts for pair in parse_qsl(part.query))
    login = {"username": parts[0].username, "password": parts[0].password}
    return SentinelAddress(
        hosts=[(part.hostname or "localhost", part.port or 26379) for part in parts],
        master_name=query.get("master_name", "mymaster"),
        db=next((int(part.path.strip("/")) for part in parts if part.path.strip("/")), 0),
        credentials={name: unquote(value) for name, value in login.items() if value},
        sentinel_credentials={
            name: query[f"sentinel_{name}"] for name in login if f"sentinel_{name}" in query
        },
    )


def connect(url: str, on_connect: Callable[[], None] | None = None) -> redis.Redis:
    def greet(connection: redis.Connection) -> None:
        connection.on_connect()  # type: ignore[no-untyped-call]
        if on_connect:
            on_connect()

    options: dict[str, Any] = {
        "socket_timeout": SOCKET_TIMEOUT_SECONDS,
        "socket_connect_timeout": _CONNECT_TIMEOUT_SECONDS,
        "max_connections": _MAX_CONNECTIONS,
        "protocol": 2,
        # Once, for a connection that a restart left stale. Every script is safe to repeat.
        "retry": Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
    }
    try:
        if not url.startswith("sentinel://"):
            plain = re.sub(r"^redis\+socket://", "unix://", url).replace("virtual_host=", "db=")
            return redis.Redis.from_url(plain, redis_connect_func=greet, **options)
        address = parse_sentinel(url)
    except ValueError:
        raise InvalidInput(f"redis_url '{hide_password(url)}' is not valid. Write {_URL_FORMS}.") from None
    asking = options | address.sentinel_credentials | {"socket_timeout": 1, "socket_connect_timeout": 1}
    sentinel: Any = redis.Sentinel(address.hosts, sentinel_kwargs=asking)
    master: redis.Redis = sentinel.master_for(
        address.master_name, db=address.db, redis_connect_func=greet, **address.credentials, **options
    )
    return master


@contextmanager
def translated_errors(url: str) -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError as error:
        raise LedgerFull("Redis is full. Raise its maxmemory, or remove old runs.") from error
    except redis.exceptions.NoPermissionError as error:
        raise OkstraError(
            f"Redis at {hide_password(url)} refused a command: {error} Widen its ACL."
        ) from error
    except redis.RedisError as error:
        lasting = isinstance(error, redis.ResponseError) and not isinstance(error, redis.ReadOnlyError)
        if lasting and "script:" in str(error) and not str(error).startswith(_PASSING_STATES):
            raise
        # Sentinel's message quotes its connections, passwords included.
        cause = "No master was found" if "No master found" in str(error) else str(error).rstrip(".")
        raise Unreachable(
            f"Cannot use Redis at {hide_password(url)}: {cause}. "
            "Check that it is running, and check redis_url."
        ) from error
