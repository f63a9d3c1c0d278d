"""A snapshot that a remote caller has made. Nothing that it says of it is believed."""

from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.chunks import digest_of_list
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Job, fixtures_of
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.model.projects import PROJECTS
from okstra_workers.model.uploads import SentSnapshot
from okstra_workers.views import format
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.selection import Selection
from okstra_workers.workspace.uploaded import bounded_notices

_UNUSABLE = "The job's snapshot cannot be used:"
# The limit is on the files' content, and the chunks also hold their names.
_WITH_NAMES = 1.1
_FEW_NAMES_BYTES = 64 * 1024


def with_snapshot(job: Job, sent: SentSnapshot) -> tuple[Job, WorkspacePin]:
    """Workers cache files by a pin's digests. So those are worked out here, and never taken as they come."""
    spec = job.workspace
    if spec is None or spec.digest is None:
        raise InvalidInput(_UNUSABLE, [Problem("workspace.digest", "is missing; give any digest there")])
    if spec.base and not sent.base:
        raise InvalidInput(_UNUSABLE, [Problem("snapshot.base", "is missing, and workspace.base needs it")])
    Selection.of(spec)  # It checks the globs.
    pin = WorkspacePin(
        digest=digest_of_list(sent.chunks),
        chunks=sent.chunks,
        extras=digest_of_list(sent.extra_chunks) if sent.extra_chunks else None,
        extra_chunks=sent.extra_chunks,
        commit=sent.commit,
        base=sent.base if spec.base else None,
        include=spec.include,
        exclude=spec.exclude,
        fixtures=fixtures_of(spec),
        projects=[project for project in PROJECTS if project in sent.projects],
        notices=bounded_notices(sent.notices),
    )
    return job.model_copy(update={"workspace": spec.model_copy(update={"digest": pin.digest})}), pin


def hold_chunks(pin: WorkspacePin, upload: Upload, max_mb: float) -> None:
    """Raises unless all are the caller's tenant's own, and unpack to no more than the limit."""
    digests = list(dict.fromkeys(pin.all_chunks))
    if missing := upload.missing(digests):
        message = (
            f"{len(missing):,} of its chunks, such as {missing[0]}, were not sent, or have expired or been "
            "pruned since; submit the job again"
        )
        raise InvalidInput(_UNUSABLE, [Problem("workspace", message)])
    sizes = upload.sizes(digests)
    # The history may be as large as the files, and some of the files may travel with it, for gates alone.
    for what, chunks, times in (("files", pin.chunks, 1), ("history", pin.extra_chunks, 2)):
        size = sum(sizes[digest] for digest in chunks)
        if size > times * max_mb * MB * _WITH_NAMES + _FEW_NAMES_BYTES:
            message = (
                f"its {what} would unpack to {format.size(size)}, over the limit of {max_mb:g} MB; narrow it "
                "with workspace.exclude or workspace.include, or raise limits.max_workspace_mb"
            )
            raise InvalidInput(_UNUSABLE, [Problem("workspace", message)])
