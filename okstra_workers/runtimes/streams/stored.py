"""A stream as it is stored: a heading that zstd skips, the frames of stdout, and those of stderr."""

import codecs
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import zstandard
from pydantic import Field

from okstra_workers.model.base import Document

MIB = 1024 * 1024
MAX_BYTES, MAX_PACKED_BYTES = 32 * MIB, 8 * MIB
"""What is kept of stdout, and again of stderr."""

_SKIPPABLE = struct.Struct("<4sI")
_MAGIC = b"P*M\x18"


class DamagedStream(ValueError):
    """No worker wrote it. An archive may hold anything."""


class Heading(Document):
    dialect: str
    folder: str = Field(default="", max_length=4096)
    """Where the call worked."""
    stdout_bytes: int
    """Compressed."""
    left_out: int = 0
    """The bytes that were printed and not kept."""


@dataclass(frozen=True)
class Stream:
    heading: Heading
    frames: memoryview

    def stdout(self) -> Iterator[str]:
        return _unpacked(self.frames[: self.heading.stdout_bytes])

    def stderr(self) -> Iterator[str]:
        return _unpacked(self.frames[self.heading.stdout_bytes :])

    def printed(self) -> Iterator[str]:
        """Each of the two under its name, as format 1 stored their ends."""
        for name, pieces in (("stdout", self.stdout()), ("stderr", self.stderr())):
            last = ""
            for piece in pieces:
                yield piece if last else f"--- {name} ---\n{piece}"
                last = piece[-1]
            if last not in ("", "\n"):
                yield "\n"


def packed(heading: Heading, frames: list[bytes]) -> bytes:
    head = heading.model_dump_json(exclude_defaults=True).encode()
    return b"".join([_SKIPPABLE.pack(_MAGIC, len(head)), head, *frames])


def stream_in(stored: bytes) -> Stream | None:
    """None for a log of format 1, which is plain text."""
    if not stored.startswith(_MAGIC):
        return None
    try:
        end = _SKIPPABLE.size + _SKIPPABLE.unpack_from(stored)[1]
        return Stream(Heading.model_validate_json(stored[_SKIPPABLE.size : end]), memoryview(stored)[end:])
    except (struct.error, ValueError) as error:
        raise DamagedStream from error


def _unpacked(frames: memoryview) -> Iterator[str]:
    reader = zstandard.ZstdDecompressor(max_window_size=8 * MIB).stream_reader(
        frames, read_across_frames=True
    )
    decoder, size = codecs.getincrementaldecoder("utf-8")("replace"), 0
    try:
        while data := reader.read(MIB // 4):
            if (size := size + len(data)) > MAX_BYTES:
                raise DamagedStream
            if text := decoder.decode(data):
                yield text
    except zstandard.ZstdError as error:
        raise DamagedStream from error
