"""The embedded server's program, or a fleet's server and how it keeps data."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from platformdirs import user_cache_path
from redis import ResponseError

from okstra_workers.client import Client
from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor import Finding, version_of
from okstra_workers.diagnostics.doctor.accounts import embedded_pause_findings, pause_findings
from okstra_workers.diagnostics.doctor.store import embedded_store, fleet_store
from okstra_workers.embedded.executable import OLDEST_MAJOR_VERSION, VALKEY_VERSION, is_usable, valkey_in
from okstra_workers.ledger.connection import connect, hide_password, translated_errors
from okstra_workers.ledger.database import Database
from okstra_workers.ledger.room import FULL_AT
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, OkstraError, Unreachable

_UNREACHABLE_REMEDY = "Start the server, or correct the address and password in redis_url."


def server_findings(settings: Settings) -> Iterator[Finding]:
    if settings.redis_url is None:
        yield (server := _embedded())
        yield embedded_store(settings)
        yield from embedded_pause_findings(settings) if server.status == "ok" else ()
        return
    findings = list(_fleet(settings.redis_url))
    yield from findings
    if all(finding.status in ("ok", "warning") for finding in findings):
        yield (workers := _workers(settings.redis_url))
        yield fleet_store(settings.redis_url, settings)
        yield from pause_findings(settings.redis_url, settings) if workers.status == "ok" else ()
    if settings.broker_url not in (None, settings.redis_url):
        yield _broker(settings, str(settings.broker_url))


def _embedded() -> Finding:
    cached = valkey_in(user_cache_path("okstra-workers") / f"valkey-{VALKEY_VERSION}")
    for candidate in (shutil.which("valkey-server"), shutil.which("redis-server"), cached):
        if candidate and is_usable(Path(candidate)):
            return Finding("server", "ok", f"embedded, {version_of(candidate)} at {candidate}")
    return Finding(
        "server",
        "warning",
        f"embedded, and not installed yet: the first run downloads Valkey {VALKEY_VERSION} from conda-forge.",
        f"To work offline, put valkey-server or redis-server {OLDEST_MAJOR_VERSION} or later on PATH.",
    )


def _fleet(url: str) -> Iterator[Finding]:
    address = hide_password(url)
    try:
        with translated_errors(url), connect(url) as client:
            client.ping()
            try:
                # INFO answers on managed servers, where CONFIG is often turned off.
                info = cast(dict[str, Any], client.info())
            except ResponseError:
                info = {}
    except (InvalidInput, TypeError) as error:  # redis-py takes a URL's options as keyword arguments
        yield Finding("server", "problem", f"redis_url cannot be used: {error}", "Correct its options.")
    except OkstraError as error:
        yield Finding("server", "unreachable", str(error), _UNREACHABLE_REMEDY)
    else:
        yield from info_findings(address, info)


def info_findings(address: str, info: dict[str, Any]) -> Iterator[Finding]:
    if "redis_version" not in info:
        message = f"{address} answers, but refuses INFO, which submitting a job needs."
        yield Finding("server", "problem", message, "Allow INFO for this user.")
        return
    version = str(info.get("valkey_version") or info["redis_version"])
    found = f"{'Valkey' if 'valkey_version' in info else 'Redis'} {version} at {address}"
    if int(version.split(".")[0]) < OLDEST_MAJOR_VERSION:
        yield Finding("server", "problem", f"{found} is too old.", f"Use {OLDEST_MAJOR_VERSION} or later.")
    elif info.get("cluster_enabled"):
        yield Finding("server", "problem", f"{found} is part of a cluster.", "Use a single primary.")
    elif info.get("role") == "slave":
        yield Finding("server", "problem", f"{found} is a replica.", "Point redis_url at the primary.")
    else:
        yield Finding("server", "ok", found)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        message = f"Its eviction policy is {policy}, so it may drop runs when memory is short."
        yield Finding("server", "warning", message, "Set `maxmemory-policy noeviction` on the server.")
    if not info.get("aof_enabled"):
        message = "Its append-only file is off, so a restart can lose finished calls."
        yield Finding("server", "warning", message, "Set `appendonly yes` and `appendfsync always` on it.")
    if (limit := info.get("maxmemory")) and (share := info["used_memory"] / limit) > FULL_AT:
        message = f"It uses {share:.0%} of its maxmemory, and refuses new jobs above {FULL_AT:.0%}."
        remedy = "Raise its maxmemory, or remove old runs: `okstra-workers prune --older-than 30d`."
        yield Finding("server", "warning", message, remedy)


def _workers(url: str) -> Finding:
    try:
        with closing(Database(url)) as database, Client(url) as client:
            database.check_format()
            workers, backlog = client.workers(), client._operations.fleet().backlog
    except OkstraError as error:
        return Finding("ledger", "problem", str(error), "Runs cannot work until that is done.")
    if not workers:
        return Finding("workers", "ok", f"None is live, so jobs wait for a `{PROGRAM} worker`.")
    causes = (cause for line in backlog for cause in line.causes if cause.waiting_reason == "worker")
    if lacking := dict.fromkeys(str(cause.waiting_for).rstrip(".") for cause in causes):
        remedy = f"Start or mend such a worker. `{PROGRAM} workers` shows the whole backlog."
        return Finding("workers", "warning", f"Steps wait for {'; '.join(lacking)}.", remedy)
    listed = (f"{worker.name} ({worker.slots} slots: {', '.join(worker.models)})" for worker in workers)
    return Finding("workers", "ok", ", ".join(listed))


def _broker(settings: Settings, url: str) -> Finding:
    from okstra_workers.worker.celery.app import check_broker, create_app

    try:
        check_broker(create_app(settings), url)
    except Unreachable as error:
        return Finding("broker", "unreachable", str(error), "Start the broker, or correct broker_url.")
    except InvalidInput as error:
        return Finding("broker", "problem", str(error), "Correct its options.")
    return Finding("broker", "ok", hide_password(url))
