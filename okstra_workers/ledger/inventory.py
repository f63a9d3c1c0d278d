"""Holding a store's listing against the ledger's list of objects."""

from collections.abc import Iterator
from typing import Any

from okstra_workers.ledger.objects import digest_named, is_in_redis, is_object_name, new_name
from okstra_workers.ledger.paging import pages
from okstra_workers.store import Store

# The name stays, since a store may be restored. Whoever next has the content stores it again.
_MARK = """#!lua flags=allow-oom
if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
"""
_SET_ASIDE = """#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
if redis.call('HSETNX', KEYS[2], ARGV[2], ARGV[3]) == 0 then return end
redis.call('RENAME', KEYS[1], KEYS[3])
"""
_LOST = " lost"


def is_lost(entry: str) -> bool:
    return entry.endswith(_LOST)


def mark(connection: Any, prefix: str, digest: str, entry: str, *, lost: bool) -> None:
    """Unless its `entry` has changed meanwhile."""
    if is_lost(entry) != lost:
        marked = entry + _LOST if lost else entry.removesuffix(_LOST)
        connection.eval(_MARK, 1, f"{prefix}objects", digest, entry, marked)


def mark_damaged_key(connection: Any, prefix: str, digest: str, stored: bytes) -> None:
    """It becomes a lost object, and is mended like one."""
    name = new_name(digest, in_redis=True)
    keys = f"{prefix}blob:{digest}", f"{prefix}objects", f"{prefix}object:{name}"
    connection.eval(_SET_ASIDE, 3, *keys, stored, digest, f"{name} {len(stored)}{_LOST}")


def mark_missing(connection: Any, prefix: str, store: Store) -> None:
    """Where one object has gone, many may have. One new submission must then put all of its own back."""
    pairs = connection.hscan_iter(f"{prefix}objects", count=1000)
    entries = {entry.split()[0]: entry for entry in (stored.decode() for _, stored in pairs)}
    for name in store.names() if entries else ():  # A bucket may come with its first object.
        entries.pop(name, None)
    for name, entry in entries.items():
        if not is_in_redis(name):
            mark(connection, prefix, digest_named(name), entry, lost=True)


def strays(connection: Any, prefix: str, store: Store) -> Iterator[str]:
    """Objects that the ledger has forgotten, as a failover can cause. One being written is not among them."""
    for page in pages(filter(is_object_name, store.names()), 500):
        reads = connection.pipeline().hmget(f"{prefix}objects", list(map(digest_named, page)))
        entries, due = reads.zmscore(f"{prefix}discarded", page).execute()
        for name, entry, when in zip(page, entries, due, strict=True):
            if when is None and not (entry or b"").startswith(f"{name} ".encode()):
                yield name
