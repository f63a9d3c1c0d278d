"""An archive as a file: a ZIP with `manifest.json` and members named after their SHA-256."""

import json
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import IO, Literal

from okstra_workers.ledger.database import FORMAT, compress
from okstra_workers.ledger.dump_checks import Unsound
from okstra_workers.ledger.dumps import RunDump
from okstra_workers.model.base import Document, digest_of
from okstra_workers.model.errors import InvalidInput

KIND = "okstra-workers run"
MANIFEST = "manifest.json"

_LARGEST_MEMBER = 128 * 2**20
_LARGEST_TOTAL = 2 * 2**30
_ANY_RATIO_UP_TO = 64 * 2**20
_HIGHEST_RATIO = 100


class Manifest(Document):
    kind: Literal["okstra-workers run"]
    format: Literal[1, 2]
    runs: list[str]
    """The digests of the run's records, then of its items'."""


def _member(digest: str) -> str:
    return digest.replace(":", "/")


def texts_of(dumps: Sequence[RunDump]) -> list[str]:
    return sorted({digest for dump in dumps for digest in (*dump.texts, *dump.bulk)})


def write(file: IO[bytes], dumps: Sequence[RunDump], fetch: Callable[[str], bytes]) -> None:
    records = {digest_of(data): data for data in (dump.model_dump_json().encode() for dump in dumps)}
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, data: bytes) -> None:
            # What packs too well would be taken for a bomb, so it is stored as it is.
            dense = len(compress(data)) * _HIGHEST_RATIO < len(data) * 2
            method = zipfile.ZIP_STORED if dense else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, method)

        add(MANIFEST, json.dumps({"kind": KIND, "format": FORMAT, "runs": list(records)}).encode())
        for digest, data in records.items():
            add(_member(digest), data)
        for digest in texts_of(dumps):
            add(_member(digest), fetch(digest))


class Archive:
    """Opening one checks its every byte. No member is ever written to disk."""

    def __init__(self, file: IO[bytes]) -> None:
        size = file.seek(0, 2)
        self._zip = zipfile.ZipFile(file)
        self._check_sizes(size)
        manifest = self._manifest()
        self.dumps = [RunDump.model_validate_json(self.fetch(digest)) for digest in manifest.runs]
        self.digests = texts_of(self.dumps)
        expected = sorted([MANIFEST, *map(_member, [*manifest.runs, *self.digests])])
        if not self.dumps or sorted(self._zip.namelist()) != expected:
            raise Unsound("its members are not those that its records name")
        texts = {digest for dump in self.dumps for digest in dump.texts}
        for digest in self.digests:
            data = self.fetch(digest)
            if digest in texts:
                data.decode()

    def _check_sizes(self, size: int) -> None:
        members = self._zip.infolist()
        sizes = [member.file_size for member in members]
        most = min(_LARGEST_TOTAL, max(_ANY_RATIO_UP_TO, size * _HIGHEST_RATIO))
        if sum(sizes) > most or max(sizes, default=0) > _LARGEST_MEMBER:
            raise Unsound("it unpacks to more than an archive may hold")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise Unsound("it uses an unknown compression")

    def _manifest(self) -> Manifest:
        fields = json.loads(self._read(MANIFEST))
        if fields["kind"] == KIND and fields["format"] > FORMAT:
            raise InvalidInput(
                f"The archive is in format {fields['format']}, and this okstra-workers knows formats "
                f"up to {FORMAT}. Upgrade it."
            )
        return Manifest.model_validate(fields)

    def _read(self, name: str) -> bytes:
        try:
            member = self._zip.getinfo(name)
        except KeyError:
            raise Unsound(f"it has no {name}") from None
        with self._zip.open(member) as content:
            return content.read(member.file_size)  # Unbounded, a read would unpack more than was declared.

    def fetch(self, digest: str) -> bytes:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            raise Unsound("a digest is malformed")
        data = self._read(_member(digest))
        if digest_of(data) != digest:
            raise Unsound(f"{_member(digest)} does not match its digest")
        return data
