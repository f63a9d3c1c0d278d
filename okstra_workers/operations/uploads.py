"""Sending a job's local files ahead of it, for a fleet that is reached through the HTTP API."""

from collections.abc import Callable

from okstra_workers.contracts.attachments import name_of, read_attachment
from okstra_workers.contracts.job import Attachment, Job, Workspace
from okstra_workers.contracts.listings import FileRecord


def with_uploads(job: Job, upload: Callable[[bytes], FileRecord], max_mb: float) -> Job:
    """The job with digests in place of paths. Nothing is sent unless every file could be read."""
    contents = {item.path: read_attachment(item) for item in job.attachments if item.path}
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
