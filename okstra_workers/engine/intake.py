"""Pinning a job's files at submission: its folder or uploaded archive, and its attachments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from okstra_workers.contracts.attachments import name_of, prompt_texts, read_attachment
from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.job import Job, access_of
from okstra_workers.contracts.pins import AttachmentPin, WorkspacePin
from okstra_workers.ledger.files import Files, chunks_of
from okstra_workers.ledger.ledger import Ledger

_UNUSABLE = "The job's files cannot be used:"
Fetch = Callable[[str], bytes]
Put = Callable[[bytes], str]


@dataclass(frozen=True)
class PinnedFiles:
    """For the Request's fields of the same names. A repository is pinned later, by a worker."""

    workspace: WorkspacePin | None
    attachments: list[AttachmentPin]


def pin_files(ledger: Ledger, job: Job, tenant: str, max_mb: float) -> PinnedFiles:
    """Reads any path that the job names: refuse those of a remote caller first."""

    def put(chunk: bytes) -> str:
        ledger.controls.check_room(len(chunk))
        return ledger.texts.upload(chunk)

    fetch = partial(Files(ledger.store, ledger.texts).get, tenant)
    contents = _attached(job, fetch, max_mb)
    texts = prompt_texts(contents)
    _check_reach(job, texts)
    workspace = _workspace(job, fetch, max_mb, put)
    attachments = [
        AttachmentPin(
            name=name_of(attachment),
            digest=digest_of(data),
            size=len(data),
            chunks=[put(chunk) for chunk in chunks_of(data)],
            text=None if text is None else put(text.encode()),
        )
        for attachment, data, text in zip(job.attachments, contents, texts, strict=True)
    ]
    return PinnedFiles(workspace, attachments)


def _attached(job: Job, fetch: Fetch, max_mb: float) -> list[bytes]:
    contents, problems = [], []
    for index, attachment in enumerate(job.attachments):
        try:
            contents.append(fetch(attachment.digest) if attachment.digest else read_attachment(attachment))
        except InvalidInput as error:
            problems.append(Problem(f"attachments[{index}]", error.summary))
        if sum(map(len, contents)) > max_mb * 2**20:
            message = f"hold over {max_mb:g} MB together; attach less, or raise limits.max_workspace_mb"
            raise InvalidInput(_UNUSABLE, [*problems, Problem("attachments", message)])
    if problems:
        raise InvalidInput(_UNUSABLE, problems)
    return contents


def _check_reach(job: Job, texts: list[str | None]) -> None:
    accesses = {packet.access or access_of(job) for packet in job.packets} or {access_of(job)}
    problems = [
        Problem(
            f"attachments[{index}]",
            f"{name_of(attachment)} is binary or too large for a prompt, and no packet has tools to open it; "
            "set access: read, or attach a shorter text",
        )
        for index, (attachment, text) in enumerate(zip(job.attachments, texts, strict=True))
        if text is None and accesses == {"none"}
    ]
    if problems:
        raise InvalidInput(_UNUSABLE, problems)


def _workspace(job: Job, fetch: Fetch, max_mb: float, put: Put) -> WorkspacePin | None:
    spec = job.workspace
    if spec.repo if spec else access_of(job) == "none":
        return None
    from okstra_workers.workspace import empty_snapshot, snapshot_folder, snapshot_upload

    if spec is None:
        return empty_snapshot(put)  # Calls need a folder in which to find the attachments.
    if spec.digest is None:
        return snapshot_folder(spec, max_mb, put)
    try:
        return snapshot_upload(fetch(spec.digest), spec, max_mb, put)
    except InvalidInput as error:
        problems = error.problems or [Problem("workspace.digest", error.summary)]
        raise InvalidInput(_UNUSABLE, problems) from None
