"""Sending a job's local files ahead of it, for a fleet that is reached through the HTTP API."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from okstra_workers.contracts.attachments import name_of, read_attachment
from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.job import Attachment, Job, Workspace
from okstra_workers.contracts.listings import FileRecord
from okstra_workers.contracts.masking import masked_data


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
