"""The stored form of a text or a chunk: its name in the store, and its compression."""

import re
import secrets
import zlib

import zstandard

from okstra_workers.model.base import digest_of

_IN_REDIS = "redis"


def new_name(digest: str, *, in_redis: bool) -> str:
    name = digest.removeprefix("sha256:")
    return f"{_IN_REDIS if in_redis else name[:2]}/{name}.{secrets.token_hex(4)}"


def is_object_name(name: str) -> bool:
    return re.fullmatch(r"\w+/[0-9a-f]{64}\.[0-9a-f]+", name) is not None


def is_in_redis(name: str) -> bool:
    """It stays there when the fleet gets another store."""
    return name.startswith(f"{_IN_REDIS}/")


def digest_named(name: str) -> str:
    return "sha256:" + name.rpartition("/")[2].partition(".")[0]


def packed(data: bytes) -> bytes:
    return zstandard.compress(data, 2)


def unpacked(digest: str, stored: bytes, *, is_object: bool) -> bytes | None:
    """None if it is damaged."""
    try:
        # As a stream: a damaged header may claim any size.
        data = (
            zstandard.ZstdDecompressor().decompressobj().decompress(stored)
            if is_object
            else zlib.decompress(stored)
        )
    except (zlib.error, zstandard.ZstdError):
        return None
    return data if digest_of(data) == digest else None
