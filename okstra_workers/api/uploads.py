"""The routes by which a client sends a folder's snapshot, less the chunks that its tenant has already."""

from typing import IO, Annotated, Literal

import zstandard
from fastapi import APIRouter, Header, Path, Request, Response
from pydantic import BaseModel

from okstra_workers.api.inputs import Submitter, Uploader, parsed, with_body
from okstra_workers.api.routes import BYTES, IdempotencyKey, Traceparent, takes
from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, TooLarge
from okstra_workers.model.job import Job
from okstra_workers.model.listings import RunReference
from okstra_workers.model.uploads import CHUNK_BYTES, MOST_ASKED, Digests, OpenUpload, SentJob

router = APIRouter(prefix="/v1/uploads")

MODELS: tuple[type[BaseModel], ...] = (Digests, SentJob)
UploadId = Annotated[str, Path(alias="uploadId", pattern="^[0-9a-f]{32}$")]
_PACKED_BYTES = CHUNK_BYTES + 16 * 1024  # What cannot be compressed grows a little.
_WINDOW_BYTES = 8 * 2**20
_ASKED_BYTES = 128 * MOST_ASKED
_SENT_JOB_BYTES = 3 * MAX_JOB_BYTES  # Quoting can double the job.


@router.post("", status_code=201, openapi_extra=takes(Job, "application/yaml"))
async def open_upload(operations: Submitter, request: Request) -> OpenUpload:
    """Takes the job, with any digest as its workspace, so that a wrong one is refused before its files."""
    return await with_body(request, lambda body: operations.open_upload(body.read()))


@router.post("/{uploadId}/missing", openapi_extra=takes(Digests))
async def find_missing_chunks(operations: Uploader, upload_id: UploadId, request: Request) -> Digests:
    """Those that the tenant lacks. The upload keeps the others."""
    upload = operations.snapshot_upload(upload_id)
    missing = await with_body(
        request, lambda body: upload.missing(parsed(body, Digests).digests), _ASKED_BYTES
    )
    return Digests(digests=missing)


@router.put("/{uploadId}/chunks/{digest}", status_code=204, openapi_extra={"requestBody": {"content": BYTES}})
async def put_chunk(
    operations: Uploader,
    upload_id: UploadId,
    digest: str,
    request: Request,
    encoding: Annotated[Literal["identity", "zstd"], Header(alias="Content-Encoding")] = "identity",
) -> None:
    """Up to 1 MiB when unpacked."""
    upload = operations.snapshot_upload(upload_id)
    await with_body(request, lambda body: upload.put(_chunk_in(body, encoding, digest)), _PACKED_BYTES)


@router.post("/{uploadId}/runs", status_code=202, openapi_extra=takes(SentJob))
async def submit_with_snapshot(
    operations: Submitter,
    upload_id: UploadId,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
    traceparent: Traceparent = None,
) -> RunReference:
    """Submit the job. Whether it is accepted or refused, that ends the upload."""

    def submit(body: IO[bytes]) -> str:
        with operations.snapshot_upload(upload_id).until_answered():
            sent = parsed(body, SentJob)
            return operations.submit(
                sent.job.encode(),
                idempotency_key=idempotency_key,
                traceparent=traceparent,
                sent=sent.snapshot,
            )

    run_id = await with_body(request, submit, _SENT_JOB_BYTES)
    response.headers["Location"] = f"/v1/runs/{run_id}"
    return RunReference(run_id=run_id)


@router.delete("/{uploadId}", status_code=204)
async def release_upload(operations: Uploader, upload_id: UploadId, request: Request) -> None:
    """Give up the chunks that no run keeps."""
    await with_body(request, lambda _: operations.snapshot_upload(upload_id).release(), 0)


def _chunk_in(body: IO[bytes], encoding: str, digest: str) -> bytes:
    if encoding == "zstd":
        body = zstandard.ZstdDecompressor(max_window_size=_WINDOW_BYTES).stream_reader(body)
    try:
        chunk = body.read(CHUNK_BYTES + 1)
    except zstandard.ZstdError as error:
        raise InvalidInput(f"The body cannot be unpacked: {error}. Send it again.") from None
    if len(chunk) > CHUNK_BYTES:
        raise TooLarge(f"The chunk holds over {CHUNK_BYTES >> 20} MiB. Cut it into smaller ones.")
    if digest_of(chunk) != digest:
        raise InvalidInput("The chunk does not match the digest in the path. Send it again.")
    return chunk
