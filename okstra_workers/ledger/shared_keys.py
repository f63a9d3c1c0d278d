"""What runs share, held against the runs themselves, for the audit. Nothing here writes.

The fleet may be at work, so a scan only yields suspects. Each is confirmed before it is given out.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from okstra_workers.ledger.database import PREFIX, REFERENCE_SETS, Database, as_text, run_key
from okstra_workers.ledger.inventory import strays
from okstra_workers.ledger.paging import pages

_PAGE = 500
_BUCKETS = 2**16


def _checksum(digest: str) -> int:
    return zlib.crc32(digest.encode())


class SharedKeys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _keys(self, pattern: str, kind: str | None = None) -> Iterator[str]:
        """Without the prefix. A key may come twice."""
        with self._database.redis() as connection:
            for key in connection.scan_iter(PREFIX + pattern, 10 * _PAGE, kind):
                yield as_text(key).removeprefix(PREFIX)

    def _members(self, command: str, name: str) -> Iterator[Any]:
        with self._database.redis() as connection:
            yield from getattr(connection, f"{command}_iter")(PREFIX + name, count=_PAGE)

    def _at_once(self, commands: Iterable[tuple[str, ...]]) -> list[Any]:
        """A key of the wrong type gives None."""
        with self._database.redis() as connection:
            transaction = connection.pipeline()
            for command in commands:
                transaction.execute_command(*command)
            answers = transaction.execute(raise_on_error=False)
        return [None if isinstance(answer, Exception) else answer for answer in answers]

    def run_ids(self) -> list[str]:
        """Every run that has a key, whether or not a list holds it."""
        return sorted({key.split(":")[1] for key in self._keys("run:*")})

    def dangling_entries(self, known: set[str]) -> Iterator[tuple[str, str]]:
        """Pairs of a list and an id in it that names no run."""
        patterns = ("runs*", "deadlines", "scope:*:lane:*", "scope:*:undecided", "scope:*:delayed")
        for name in sorted({key for pattern in patterns for key in self._keys(pattern, "zset")}):
            for member, _ in self._members("zscan", name):
                run_id = as_text(member).partition(" ")[0]
                if run_id not in known:
                    asked = [("ZSCORE", PREFIX + name, member), ("EXISTS", run_key(run_id, "head"))]
                    score, exists = self._at_once(asked)
                    if score is not None and not exists:
                        yield name, run_id

    def orphaned_reservations(self) -> Iterator[tuple[str, str]]:
        """Pairs of a key and an id in it that is no attempt's that holds a slot."""
        sets = {key for kind in ("worker", "account") for key in self._keys(f"{kind}:*:held", "set")}
        entries = [("ZSCORE", "leases", member) for member, _ in self._members("zscan", "leases")]
        entries += [("HGET", "held", member) for member, _ in self._members("hscan", "held")]
        entries += [("SISMEMBER", name, member) for name in sets for member in self._members("sscan", name)]
        for command, name, member in entries:
            # An attempt that was reaped can come back, so one look is not enough.
            if all(self._is_orphan(command, name, as_text(member)) for _ in range(2)):
                yield name, as_text(member)
        for field, _ in self._members("hscan", "accounts"):
            # A probe that was reserved and never began would keep its pause for ever.
            if (probe := self._unbegun_probe(field)) and not self._at_once(
                [("HGET", f"{PREFIX}held", probe)]
            )[0]:
                yield from [("accounts", probe)] if self._unbegun_probe(field) == probe else ()

    def _unbegun_probe(self, field: bytes) -> str | None:
        (stored,) = self._at_once([("HGET", f"{PREFIX}accounts", as_text(field))])
        try:
            limit = json.loads(stored or "{}")
            return None if "probedAt" in limit else limit.get("probe")
        except (ValueError, TypeError, AttributeError):
            return None

    def _is_orphan(self, command: str, name: str, attempt: str) -> bool:
        owner = ("HGET", f"{PREFIX}held", attempt)
        (before,) = self._at_once([owner])
        run_id = as_text(before or b"")
        present, after, exists, holds = self._at_once(
            [
                (command, PREFIX + name, attempt),
                owner,
                ("HEXISTS", run_key(run_id, "attempts"), attempt),
                ("SISMEMBER", run_key(run_id, "held"), attempt),
            ]
        )
        listed = bool(present) if command == "SISMEMBER" else present is not None
        return listed and before == after and not (exists and holds)

    def leaked_blobs(self) -> Iterator[str]:
        """Those that nothing refers to, and that will never expire."""
        for page in pages((key.removeprefix("blob:") for key in self._keys("blob:*")), _PAGE):
            counted = ("HMGET", f"{PREFIX}blobs", *page)
            counts, *lives = self._at_once([counted, *(("TTL", f"{PREFIX}blob:{d}") for d in page)])
            for digest, count, life in zip(page, counts or [None] * len(page), lives, strict=True):
                if count is None and life == -1:
                    yield digest

    def leaked_objects(self) -> Iterator[str]:
        """The digests of those that are listed, though nothing refers to them."""
        for page in pages((as_text(digest) for digest, _ in self._members("hscan", "objects")), _PAGE):
            entries, counts = self._at_once(("HMGET", PREFIX + name, *page) for name in ("objects", "blobs"))
            for digest, entry, count in zip(page, entries, counts or [None] * len(page), strict=True):
                if entry and count is None:
                    yield digest

    def stray_objects(self) -> int:
        with self._database.redis() as connection:
            return sum(1 for store in self._database.stores.all() for _ in strays(connection, PREFIX, store))

    def misweighed_tenants(self) -> Iterator[tuple[str, int, int]]:
        """Each with the bytes that it is charged, and the sum of what it holds."""
        listed = {key.removeprefix("tenant:").removesuffix(":blobs") for key in self._keys("tenant:*:blobs")}
        for tenant in sorted(listed | {as_text(name) for name, _ in self._members("hscan", "stored")}):
            asked = [("HGET", f"{PREFIX}stored", tenant), ("HVALS", f"{PREFIX}tenant:{tenant}:blobs")]
            charged, entries = self._at_once(asked)
            if int(charged or 0) != (held := sum(int(entry.split()[1]) for entry in entries or ())):
                yield tenant, int(charged or 0), held

    def miscounted_blobs(self) -> list[tuple[str, int, int]]:
        """Each with its stored count, and the number of references that runs hold."""
        # Sums by bucket keep the memory fixed where all is well.
        balance: Counter[int] = Counter()
        for digest, count in self._stored_counts():
            balance[_checksum(digest) % _BUCKETS] += count * _checksum(digest)
        for digest in self._references():
            balance[_checksum(digest) % _BUCKETS] -= _checksum(digest)
        suspects = {bucket for bucket, difference in balance.items() if difference}
        first = self._recount(suspects) if suspects else set()
        return sorted(first & self._recount(suspects)) if first else []

    def _recount(self, buckets: set[int]) -> set[tuple[str, int, int]]:
        """Only a count that stood still while the references were counted proves anything."""

        def stored() -> dict[str, int]:
            return {d: count for d, count in self._stored_counts() if _checksum(d) % _BUCKETS in buckets}

        before = stored()
        held = Counter(digest for digest in self._references() if _checksum(digest) % _BUCKETS in buckets)
        after = stored()
        return {
            (digest, count, held[digest])
            for digest in {*before, *held}
            if (count := before.get(digest, 0)) == after.get(digest, 0) != held[digest]
        }

    def _stored_counts(self) -> Iterator[tuple[str, int]]:
        for digest, count in self._members("hscan", "blobs"):
            yield as_text(digest), int(count) if count.removeprefix(b"-").isdigit() else 0

    def _references(self) -> Iterator[str]:
        keys = (run_key(run_id, kind) for run_id in self.run_ids() for kind in REFERENCE_SETS)
        for page in pages(chain(keys, (PREFIX + key for key in set(self._keys("upload:*:chunks")))), _PAGE):
            for members in self._at_once(("SMEMBERS", key) for key in page):
                yield from (as_text(member).partition(" ")[0] for member in members or ())
