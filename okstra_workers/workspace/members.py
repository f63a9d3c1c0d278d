"""Lists a tar, tar.gz or zip that nobody vouches for, in bounded time and memory. Nothing is extracted."""

import gzip
import io
import stat
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from okstra_workers.model.errors import InvalidInput
from okstra_workers.workspace.archive import MB, Kind
from okstra_workers.workspace.selection import printable

MAX_ENTRIES = 200_000
_MAX_HEADER_BYTES = 128 * 1024
_MAX_GLOBAL_HEADERS = 32
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, struct.error),
    *(EOFError, ValueError, LookupError, OverflowError, RuntimeError),
)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    """As the archive spells it."""
    kind: Kind | None
    """None for a device, a pipe, or a hard link to nothing."""
    size: int
    read: Callable[[int], bytes]


@dataclass
class Listing:
    members: list[Member] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    headers: dict[str, str] = field(default_factory=dict)
    """A tar's global headers, or a zip's `comment`."""


@contextmanager
def listing_of(data: bytes, max_mb: float) -> Iterator[Listing]:
    # An archive may also hold what the workspace will not, such as .git.
    ceiling = 2 * max_mb * MB + MB
    with ExitStack() as cleanup:
        with _explained():
            if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                listing = _zip_listing(data)
            elif data.startswith(b"\x1f\x8b"):
                spool = cleanup.enter_context(tempfile.TemporaryFile())
                listing = _tar_listing(_gunzipped(data, spool, ceiling, max_mb))
            else:
                listing = _tar_listing(io.BytesIO(data))
        if sum(member.size for member in listing.members) > ceiling:
            raise _too_large(max_mb)
        yield listing


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InvalidInput(
            f"The file is damaged, or is not a tar, tar.gz or zip ({printable(str(error), 200)}). "
            "Pack the folder again, as with `tar czf`, and upload that."
        ) from None


def _too_large(max_mb: float) -> InvalidInput:
    return InvalidInput(
        f"The archive unpacks to far more than the limit of {max_mb:g} MB. "
        "Pack it without .git, dependencies and build output, or raise limits.max_workspace_mb."
    )


def _check_count(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise InvalidInput(
            f"The archive has over {MAX_ENTRIES:,} entries. Pack it without dependencies and build output."
        )


def _gunzipped(data: bytes, spool: IO[bytes], ceiling: float, max_mb: float) -> IO[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while block := stream.read(MB):
            spool.write(block)
            if spool.tell() > ceiling:
                raise _too_large(max_mb)
    spool.seek(0)
    return spool


class _Header(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """The hook that tarfile gives to subclasses. It would read an extended header of any size."""
        extended = self.type in b"xXgLK"
        if self.size < 0 or (extended and self.size > _MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        if len(tar.pax_headers) > _MAX_GLOBAL_HEADERS:
            raise tarfile.ReadError("too many global headers")
        return super()._proc_member(tar)  # type: ignore[misc,no-any-return]


def _tar_listing(file: IO[bytes]) -> Listing:
    tar = tarfile.TarFile(fileobj=file, tarinfo=_Header, encoding="utf-8")
    listing, earlier = Listing(), dict[str, Member]()
    for count, header in enumerate(tar, 1):
        _check_count(count)
        header.pax_headers = {}
        if header.size < 0:
            raise tarfile.ReadError("an entry has an impossible size")
        if header.isdir():
            listing.folders.add(header.name)
            continue
        if header.islnk() and header.linkname in earlier:
            member = replace(earlier[header.linkname], name=header.name)
        else:
            member = _tar_member(tar, header)
        earlier[header.name] = member
        listing.members.append(member)
    # tarfile takes a damaged or missing header for the end.
    file.seek(tar.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it is cut short")
    listing.headers = dict(tar.pax_headers)
    return listing


def _tar_member(tar: tarfile.TarFile, header: tarfile.TarInfo) -> Member:
    if header.isreg():
        kind = Kind.EXECUTABLE if header.mode & stat.S_IXUSR else Kind.FILE
        return Member(header.name, kind, header.size, partial(_read, partial(tar.extractfile, header)))
    target = header.linkname.encode(errors="surrogateescape")
    return Member(header.name, Kind.LINK if header.issym() else None, len(target), lambda n: target[:n])


def _zip_listing(data: bytes) -> Listing:
    _check_count(data.count(b"PK\x01\x02"))  # Opening it reads every entry into memory.
    archive = zipfile.ZipFile(io.BytesIO(data))
    listing = Listing(headers={"comment": archive.comment.decode(errors="replace")})
    for header in archive.infolist():
        name, mode = _zip_name(header), header.external_attr >> 16
        if name.endswith(("/", "\\")) or stat.S_ISDIR(mode):
            listing.folders.add(name.rstrip("/\\"))
            continue
        # zipfile bounds the output of no other method.
        if header.flag_bits & _ENCRYPTED or header.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise InvalidInput(
                f"{printable(name)} is encrypted, or compressed by another method than deflate. "
                "Pack the folder again with `zip -r` or `tar czf`."
            )
        read = partial(_read, partial(archive.open, header))
        listing.members.append(Member(name, _zip_kind(mode), header.file_size, read))
    return listing


def _zip_name(header: zipfile.ZipInfo) -> str:
    if not header.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # Many tools write UTF-8 without saying so.
            return header.filename.encode("cp437").decode()
    return header.filename


def _zip_kind(mode: int) -> Kind | None:
    # Windows tools record no type.
    if stat.S_IFMT(mode) in (0, stat.S_IFREG):
        return Kind.EXECUTABLE if mode & stat.S_IXUSR else Kind.FILE
    return Kind.LINK if stat.S_ISLNK(mode) else None


def _read(opened: Callable[[], IO[bytes] | None], limit: int) -> bytes:
    with _explained():
        stream = opened()
        assert stream
        with stream:
            return stream.read(limit)
