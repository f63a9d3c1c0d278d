"""A job's files on their way to a fleet's API, and a run's snapshot on its way back for `apply`."""

import base64
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from okstra_workers.config.masking import masked_data
from okstra_workers.jobs.attachments import name_of, read_attachment
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import NotFound
from okstra_workers.model.job import Attachment, Job, Workspace
from okstra_workers.model.listings import FileRecord, SnapshotExcerpt
from okstra_workers.model.pins import Request
from okstra_workers.service.receipts import overview_of
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.patches import split_patch
from okstra_workers.workspace.trees import Tree

_LISTED_FILES = 1000


def excerpt_of(ledger: Ledger, run_id: str) -> SnapshotExcerpt:
    state = ledger.reads.whole(run_id, attempts=False).state
    pin = Request.model_validate_json(ledger.texts.read(state.request)).workspace
    if not (pin and pin.chunks):
        raise NotFound(f"Run {run_id} has no snapshot. Only a folder or an upload gets one.")
    parts = split_patch((overview_of(ledger, run_id).patch or "").encode())
    with tempfile.TemporaryFile() as archive:
        try:
            archive.writelines(map(ledger.texts.chunk, pin.chunks))
        except MissingText:
            raise NotFound(f"The snapshot of run {run_id} is no longer kept. See retention_days.") from None
        tree = Tree(archive)
        edited = (tree.read(part.old_path) for part in parts if part.old_id and not part.deletes)
        return SnapshotExcerpt(
            originals={file.blob_id(): base64.b64encode(file.content).decode() for file in edited if file},
            blob_ids={shown([path])[0]: file.blob_id() for path, file in islice(tree.items(), _LISTED_FILES)},
        )


def with_uploads(job: Job, upload: Callable[[bytes], FileRecord], max_mb: float) -> Job:
    """The job with digests in place of paths. Nothing is sent unless every file could be read."""
    contents = {item.path: masked_data(read_attachment(item)) for item in job.attachments if item.path}
    workspace = job.workspace
    if workspace and workspace.path:
        from okstra_workers.workspace import bundle_folder

        workspace = Workspace(digest=upload(bundle_folder(workspace, max_mb)).digest)
    attachments = [
        Attachment(name=name_of(item), digest=upload(contents[item.path]).digest) if item.path else item
        for item in job.attachments
    ]
    changed = {"workspace": workspace, "attachments": attachments}
    return job.model_copy(update={name: value for name, value in changed.items() if value})


def remember_folder(state_dir: Path, run_id: str, folder: str) -> None:
    """For `apply`. The path stays on this machine, so that no other submitter can name a folder here."""
    record = _record(state_dir, run_id)
    with suppress(OSError):  # `apply` then asks for --to.
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(exist_ok=True)
        record.write_bytes(os.fsencode(os.path.realpath(folder)))


def uploaded_folder(state_dir: Path, run_id: str) -> str | None:
    """The folder that this machine sent for the run, or for the batch of which it is an item."""
    try:
        return os.fsdecode(_record(state_dir, run_id.partition(".")[0]).read_bytes())
    except OSError:
        return None


def _record(state_dir: Path, run_id: str) -> Path:
    return state_dir / "uploaded-folders" / digest_of(run_id).removeprefix("sha256:")
