"""Whether this machine can use the fleet's store."""

import secrets
from contextlib import closing

from okstra_workers.config.settings import Settings
from okstra_workers.config.store_urls import without_keys
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.ledger.database import Database
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.model.errors import StoreUnavailable

_PROBE = b"Written by okstra-workers doctor."


def embedded_store(settings: Settings) -> Finding:
    return Finding("store", "ok", without_keys(settings.store_url or str(settings.state_dir / "store")))


def fleet_store(url: str, settings: Settings) -> Finding:
    with closing(Database(url, store=StoreChoice.of(url, settings))) as database:
        if not (shown := database.stores.url()):
            return Finding("store", "ok", "Redis. Set store_url for workspaces over 256 MiB.")
        try:
            store, name = database.stores.for_trial(), f"probe-{secrets.token_hex(8)}"
            store.put(name, _PROBE)
            found = store.get(name)
            store.delete(name)
        except StoreUnavailable as error:
            return Finding("store", "unreachable", str(error), "Start the store, or correct store_url.")
    if found != _PROBE:
        return Finding("store", "problem", f"{shown} did not give back what it was given.", "Use another.")
    return Finding("store", "ok", shown)
