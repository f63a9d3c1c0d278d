"""The cache's files: chunks by their digests, and notes that save work. Both are checked when read."""

import hashlib
import json
import os
import random
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from okstra_workers.model.base import digest_of
from okstra_workers.workspace.archive import MB, BadArchive
from okstra_workers.workspace.cache import Cache

_NOTES_BYTES = 256 * MB
_LEAST_BYTES = 16 * 1024
"""What any file counts for, which bounds their number."""
_TRIMS = 16
"""How often a folder is trimmed, on average, while its whole room is written."""


class _Files:
    """The least recently used go first."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache, self._folder = cache, cache.root / name

    def _read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return None

    def _touch(self, name: str) -> bool:
        try:
            os.utime(f"{self._folder}/{name}")
        except OSError:
            return False
        return True

    def _write(self, name: str, content: bytes, room: float) -> None:
        if not self._folder.is_dir():
            self._cache.make_folders()
            self._folder.mkdir(exist_ok=True)
        draft = self._folder / uuid.uuid4().hex
        try:
            draft.write_bytes(content)
            with suppress(FileNotFoundError):  # Cleared meanwhile.
                draft.replace(self._folder / name)
        except OSError:
            draft.unlink(missing_ok=True)
            raise
        # By chance, since many short-lived processes write here and none knows the total.
        if random.random() * room < _TRIMS * max(len(content), _LEAST_BYTES):
            self._trim(room, {name, *self._cache.in_use()})

    def _trim(self, room: float, spared: set[str]) -> None:
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files.append(((found := path.stat()).st_mtime_ns, found.st_size, path.name))
        for _, size, name in sorted(files, reverse=True):
            room -= max(size, _LEAST_BYTES)
            if room < 0 and name not in spared:
                (self._folder / name).unlink(missing_ok=True)


class Chunks(_Files):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, "chunks")

    def has(self, digest: str) -> bool:
        return self._touch(name_of(digest))

    def get(self, digest: str) -> bytes | None:
        chunk = self._read(name_of(digest))
        return chunk if chunk is not None and digest_of(chunk) == digest else None

    def keep(self, digest: str, chunk: bytes) -> None:
        self._write(name_of(digest), chunk, self._cache.room())


def name_of(digest: str) -> str:
    name = digest.removeprefix("sha256:")
    if len(name) != 64 or name.strip("0123456789abcdef"):
        raise BadArchive(f"{digest[:100]!r} is not a digest")
    return name


class Notes(_Files):
    """Any may be lost at any time, and none is worth an error."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, "notes")

    @classmethod
    def under(cls, cache_dir: Path | None) -> "Notes | None":
        return cls(Cache(cache_dir)) if cache_dir else None

    def get_bytes(self, key: str) -> bytes | None:
        stored = self._read(key) or b""
        if hashlib.sha256(content := stored[32:]).digest() != stored[:32]:
            return None
        self._touch(key)
        return content

    def put_bytes(self, key: str, content: bytes) -> None:
        with suppress(OSError):
            self._write(key, hashlib.sha256(content).digest() + content, _NOTES_BYTES)

    def get(self, key: str) -> Any:
        return json.loads(self.get_bytes(key) or b"null")

    def put(self, key: str, value: object) -> None:
        self.put_bytes(key, json.dumps(value).encode())
