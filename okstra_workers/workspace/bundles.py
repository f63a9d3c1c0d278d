"""A local folder as a tar.gz to upload. It holds no times or owners, so equal files give equal bytes."""

import gzip
import io
import os
import tarfile
from typing import Literal

from okstra_workers.model.base import Document
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Workspace
from okstra_workers.model.listings import MAX_FILE_BYTES
from okstra_workers.model.pins import ATTACHMENTS_FOLDER
from okstra_workers.workspace.archive import MB, Entry, Kind
from okstra_workers.workspace.extras import extras_of
from okstra_workers.workspace.folder import select_folder

ORIGIN_HEADER = "OKSTRA.origin"
EXTRAS_FOLDER = f"{ATTACHMENTS_FOLDER}/"
"""No workspace has files there."""


class Origin(Document):
    """What only the folder's machine knows. It travels in a global header at the archive's end."""

    version: Literal[1] = 1
    commit: str | None = None
    base: str | None = None
    notices: list[str] = []


def bundle_folder(spec: Workspace, max_mb: float, *, for_gates: bool = False) -> bytes:
    selection, source = select_folder(spec, max_mb)
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as stream:
        for entry in selection.entries():
            stream.write(_member(entry))
            if packed.tell() > MAX_FILE_BYTES:
                break
        else:
            room = min(max_mb * MB, MAX_FILE_BYTES - packed.tell() - MB)
            for entry in extras_of(selection, source, room, for_gates=for_gates):
                stream.write(_member(entry._replace(path=EXTRAS_FOLDER + entry.path)))
        commit, base = (source.commit, source.base) if source else (None, None)
        # Some notices arise only as the files are read. A header must be followed by an entry.
        origin = Origin(commit=commit, base=base, notices=selection.notices()).model_dump_json()
        stream.write(tarfile.TarInfo.create_pax_global_header({ORIGIN_HEADER: origin}))
        top = tarfile.TarInfo(".")
        top.type, top.mode = tarfile.DIRTYPE, 0o755
        stream.write(top.tobuf() + bytes(2 * tarfile.BLOCKSIZE))
    if packed.tell() > MAX_FILE_BYTES:
        raise InvalidInput(
            f"Compressed, the workspace is over the {MAX_FILE_BYTES // MB} MB that an upload may hold. "
            f"Its largest parts are {selection.largest_parts()}. Narrow it with workspace.exclude or "
            "workspace.include, or name its repository in workspace.repo."
        )
    return packed.getvalue()


def _member(entry: Entry) -> bytes:
    header, content = tarfile.TarInfo(entry.path), entry.content
    if entry.kind is Kind.LINK:
        header.type, header.linkname, content = tarfile.SYMTYPE, os.fsdecode(content), b""
    header.size, header.mode = len(content), 0o644 if entry.kind is Kind.FILE else 0o755
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8") + content + bytes(-len(content) % tarfile.BLOCKSIZE)
