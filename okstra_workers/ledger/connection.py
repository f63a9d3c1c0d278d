"""Reaching Redis: plain, TLS, a Unix socket or Sentinel."""

import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from okstra_workers.model.errors import InvalidInput, LedgerFull, OkstraError, Unreachable

SOCKET_TIMEOUT_SECONDS = 5
REDIS_IS_FULL = (
    "Redis is full. Raise its maxmemory, or remove old runs: `okstra-workers prune --older-than 30d`."
)
_CONNECT_TIMEOUT_SECONDS = 3
_MAX_CONNECTIONS = 10_000
_PASSING_STATES = ("BUSY", "NOREPLICAS", "MISCONF", "UNBLOCKED")
_BETWEEN_ADDRESSES = re.compile(r";(?=\w+://)")
_NO = ("false", "no", "0")
_SENTINEL_OPTIONS = ("master_name", "sentinel_username", "sentinel_password", "ssl")
_URL_FORMS = "redis://HOST:PORT/DB, rediss://..., unix:///PATH or sentinel://HOST:PORT/DB?master_name=NAME"


def hide_password(url: str) -> str:
    parts = _BETWEEN_ADDRESSES.split(url)
    hidden = ";".join(re.sub(r"^([\w+]+://)?(?:([^:/@]*):)?.*@", r"\1\2:***@", part) for part in parts)
    return re.sub(r"(password=)[^&;]*", r"\1***", hidden)


def _query(url: str) -> dict[str, str]:
    return dict(pair for part in _BETWEEN_ADDRESSES.split(url) for pair in parse_qsl(urlsplit(part).query))


def tls_options(url: str) -> dict[str, Any] | None:
    """redis-py's TLS settings, or None without TLS. The ledger and Celery share them, and so verify alike."""
    query = _query(url)
    tls: dict[str, Any] = {name: value for name, value in query.items() if name.startswith("ssl_")}
    asked = bool(tls) or query.get("ssl", "false").lower() not in _NO
    if not (url.startswith(("rediss://", "amqps://")) or (asked and url.startswith("sentinel://"))):
        if asked:
            raise InvalidInput(
                f"'{hide_password(url)}' has TLS options. Start it with rediss:// or amqps://."
            )
        return None
    wanted = tls.get("ssl_cert_reqs", "required").upper().removeprefix("CERT_")
    if wanted not in ("REQUIRED", "OPTIONAL", "NONE"):
        raise InvalidInput(f"ssl_cert_reqs in '{hide_password(url)}' must be required, optional or none.")
    tls["ssl_cert_reqs"] = ssl.VerifyMode[f"CERT_{wanted}"]
    tls["ssl_check_hostname"] = wanted != "NONE" and tls.get("ssl_check_hostname", "").lower() not in _NO
    return tls


def without_tls_options(url: str) -> str:
    address, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not re.match(r"ssl[_=]", pair))
    return f"{address}?{kept}" if kept else address


def remedy_for(cause: str, setting: str) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return f"Use the name on its certificate, and give its CA as ?ssl_ca_certs=FILE in {setting}."
    if re.search(r"password|authenticat|ACCESS_REFUSED", cause, re.IGNORECASE):
        return f"Check the user and password in {setting}."
    return f"Check that it is running, and check {setting}."


def cause_of(error: Exception) -> str:
    # Sentinel's message quotes its connections, passwords included.
    return "No master was found" if "No master found" in str(error) else str(error).rstrip(".")


@dataclass(frozen=True)
class SentinelAddress:
    hosts: list[tuple[str, int]]
    master_name: str
    db: int
    credentials: dict[str, str]
    sentinel_options: dict[str, Any]
    """How to reach the sentinels themselves."""


def parse_sentinel(url: str) -> SentinelAddress:
    """Celery's form: several sentinel:// addresses joined by semicolons."""
    parts = [urlsplit(part) for part in _BETWEEN_ADDRESSES.split(url)]
    query, tls = _query(url), tls_options(url)
    if unknown := [name for name in query if name not in _SENTINEL_OPTIONS and not name.startswith("ssl_")]:
        known = ", ".join(_SENTINEL_OPTIONS)
        raise InvalidInput(f"A sentinel:// URL has no option '{unknown[0]}'. It takes {known} and ssl_*.")
    login = {"username": parts[0].username, "password": parts[0].password}
    return SentinelAddress(
        hosts=[(part.hostname or "localhost", part.port or 26379) for part in parts],
        master_name=query.get("master_name", "mymaster"),
        db=next((int(part.path.strip("/")) for part in parts if part.path.strip("/")), 0),
        credentials={name: unquote(value) for name, value in login.items() if value},
        sentinel_options={name: query[f"sentinel_{name}"] for name in login if f"sentinel_{name}" in query}
        | ({"ssl": True, **tls} if tls else {})
        # Given any settings for the sentinels, redis-py gives them no timeout of its own.
        | {"socket_timeout": 1, "socket_connect_timeout": 1},
    )


def connect(
    url: str, on_connect: Callable[[], None] | None = None, timeout: float = SOCKET_TIMEOUT_SECONDS
) -> redis.Redis:
    def set_up(connection: redis.Connection) -> None:
        connection.on_connect()  # type: ignore[no-untyped-call]
        if on_connect:
            on_connect()

    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, _CONNECT_TIMEOUT_SECONDS),
        "max_connections": _MAX_CONNECTIONS,
        "protocol": 2,
        # Once, for a connection that a restart left stale. Every script is safe to repeat.
        "retry": Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
    }
    try:
        tls = tls_options(url) or {}
        if not url.startswith("sentinel://"):
            plain = re.sub(r"^redis\+socket://", "unix://", url).replace("virtual_host=", "db=")
            plain = without_tls_options(plain)
            return redis.Redis.from_url(plain, redis_connect_func=set_up, **options, **tls)
        address = parse_sentinel(url)
    except ValueError:
        raise InvalidInput(f"redis_url '{hide_password(url)}' is not valid. Write {_URL_FORMS}.") from None
    sentinel: Any = redis.Sentinel(address.hosts, sentinel_kwargs=options | address.sentinel_options)
    options |= {"ssl": True, **tls} if tls else {}
    master: redis.Redis = sentinel.master_for(
        address.master_name, db=address.db, redis_connect_func=set_up, **address.credentials, **options
    )
    return master


@contextmanager
def translated_errors(url: str) -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError as error:
        raise LedgerFull(REDIS_IS_FULL) from error
    except redis.exceptions.NoPermissionError as error:
        raise OkstraError(
            f"Redis at {hide_password(url)} refused a command: {error} Widen its ACL."
        ) from error
    except redis.RedisError as error:
        lasting = isinstance(error, redis.ResponseError) and not isinstance(error, redis.ReadOnlyError)
        if lasting and "script:" in str(error) and not str(error).startswith(_PASSING_STATES):
            raise
        cause = cause_of(error)
        raise Unreachable(
            f"Cannot use Redis at {hide_password(url)}: {cause}. {remedy_for(cause, 'redis_url')}"
        ) from error
