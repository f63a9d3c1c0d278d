"""Submitting, reading and controlling runs."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from okstra_workers.api.inputs import (
    Abandonment,
    Answers,
    Approval,
    Controller,
    Reader,
    Resumption,
    RunReference,
    Submitter,
    read_bytes,
    read_model,
    takes,
)
from okstra_workers.model.job import Job
from okstra_workers.model.listings import (
    MAX_FILE_BYTES,
    MAX_PAGE,
    FileRecord,
    Page,
    RunQuery,
    RunStatus,
    SnapshotExcerpt,
)
from okstra_workers.model.receipt import (
    AttemptLog,
    AttemptRecord,
    PacketRecord,
    ProposedPlan,
    Receipt,
    Summary,
)
from okstra_workers.model.webhooks import WebhookDelivery

router = APIRouter(prefix="/v1")

RunId = Annotated[str, Path(alias="runId")]
AttemptId = Annotated[str, Path(alias="attemptId")]
Cursor = Annotated[str | None, Query(description="The `nextCursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Labels = Annotated[
    list[Annotated[str, Field(pattern="^[^=]+=")]],
    Query(default_factory=list, description="KEY=VALUE. A run must have all that are given."),
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="The same key and job give the same run; with another job, 409.",
    ),
]
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@router.post("/runs", status_code=202, openapi_extra=takes(Job, "application/yaml"))
async def submit(
    operations: Submitter,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
    traceparent: Annotated[str | None, Header(description="W3C trace context, to be continued.")] = None,
) -> RunReference:
    """Submit a job of up to 8 MiB."""
    body = await read_bytes(request)
    run_id = await run_in_threadpool(
        operations.submit, body, idempotency_key=idempotency_key, traceparent=traceparent
    )
    response.headers["Location"] = f"/v1/runs/{run_id}"
    return RunReference(run_id=run_id)


@router.post("/files", status_code=201, openapi_extra={"requestBody": {"content": _BYTES}})
async def upload(operations: Submitter, request: Request) -> FileRecord:
    """Store up to 50 MiB, for a job to name by digest as an attachment or as its workspace."""
    return await run_in_threadpool(operations.upload, await read_bytes(request, MAX_FILE_BYTES))


@router.get("/runs")
def list_runs(
    operations: Reader,
    label: Labels,
    status: RunStatus | None = None,
    tenant: str | None = None,
    since: datetime | None = None,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> Page[Summary]:
    """Newest first. A page may be short, or even empty, and still have a next one."""
    labels = dict(pair.split("=", 1) for pair in label)
    if len(labels) < len(set(label)):
        return Page[Summary](items=[])  # No run has two values for one label.
    query = RunQuery(status=status, labels=labels, tenant=tenant, since=since, cursor=cursor, limit=limit)
    return operations.runs(query)


@router.get("/runs/{runId}")
def get_summary(operations: Reader, run_id: RunId) -> Summary:
    return operations.summary(run_id)


@router.get("/runs/{runId}/receipt")
def get_receipt(operations: Reader, run_id: RunId) -> Receipt:
    return operations.receipt(run_id)


@router.get("/runs/{runId}/overview")
def get_overview(operations: Reader, run_id: RunId) -> Receipt:
    """The receipt without its packets, their evidence and its attempts."""
    return operations.overview(run_id)


@router.get("/runs/{runId}/packets")
def list_packets(
    operations: Reader, run_id: RunId, cursor: Cursor = None, limit: Limit = 100
) -> Page[PacketRecord]:
    """In the plan's order."""
    return operations.packets(run_id, cursor, limit)


@router.get("/runs/{runId}/attempts")
def list_attempts(
    operations: Reader, run_id: RunId, cursor: Cursor = None, limit: Limit = 100
) -> Page[AttemptRecord]:
    """In order of start."""
    return operations.attempts(run_id, cursor, limit)


@router.get("/runs/{runId}/attempts/{attemptId}/log")
def get_attempt_log(operations: Reader, run_id: RunId, attempt_id: AttemptId) -> AttemptLog:
    return operations.attempt_log(run_id, attempt_id)


@router.get("/runs/{runId}/snapshot")
def get_snapshot(operations: Reader, run_id: RunId) -> SnapshotExcerpt:
    """The originals of the files that the patch edits. 404 once the snapshot is no longer kept."""
    return operations.snapshot(run_id)


@router.get("/runs/{runId}/webhooks")
def list_webhooks(operations: Reader, run_id: RunId) -> Page[WebhookDelivery]:
    """Each with its tries. One page holds them all."""
    return Page[WebhookDelivery](items=operations.webhooks(run_id))


@router.post("/runs/{runId}/cancel")
def cancel(operations: Controller, run_id: RunId) -> Summary:
    """Stop a run. Finished calls are kept."""
    operations.cancel(run_id)
    return operations.summary(run_id)


@router.post("/runs/{runId}/resume", openapi_extra=takes(Resumption))
async def resume(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Continue a stopped run."""
    body = await read_model(request, Resumption)
    await run_in_threadpool(operations.resume, run_id, body.budget_usd)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/runs/{runId}/answer", openapi_extra=takes(Answers))
async def answer(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Answer the planner's questions."""
    body = await read_model(request, Answers)
    await run_in_threadpool(operations.answer, run_id, body.answers, assume=body.assume)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/runs/{runId}/approve", openapi_extra=takes(Approval))
async def approve(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Approve the proposed plan, or an edited one in its place."""
    edited = (await read_model(request, Approval)).plan
    await run_in_threadpool(operations.approve, run_id, ProposedPlan(**dict(edited)) if edited else None)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/attempts/{attemptId}/abandon", openapi_extra=takes(Abandonment))
async def abandon(operations: Controller, attempt_id: AttemptId, request: Request) -> RunReference:
    """Stop one running attempt. Its step is retried."""
    body = await read_model(request, Abandonment)
    return RunReference(run_id=await run_in_threadpool(operations.abandon, attempt_id, body.reason))
