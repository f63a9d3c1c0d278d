"""The API's routes, and the bodies that they take and give."""

from datetime import datetime
from typing import IO, Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from okstra_workers.api import events, metrics
from okstra_workers.api.inputs import (
    Admin,
    Controller,
    Downloader,
    Reader,
    Submitter,
    parsed,
    read_model,
    with_body,
)
from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.base import Document
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.fields import Amount, Count, Filled, Text
from okstra_workers.model.job import EditedPlan, Job
from okstra_workers.model.labels import pair_in
from okstra_workers.model.listings import (
    MAX_FILE_BYTES,
    MAX_PAGE,
    FileRecord,
    FleetStatus,
    Page,
    RunQuery,
    RunReference,
    RunStatus,
    SnapshotExcerpt,
    SpendRow,
)
from okstra_workers.model.packet_lists import PacketPage, PacketStatus
from okstra_workers.model.receipt import (
    AttemptLog,
    AttemptRecord,
    Event,
    ProposedPlan,
    Receipt,
    Summary,
    WebhookDelivery,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript
from okstra_workers.service.job_reading import read_job
from okstra_workers.service.protocol import revision_of

router = APIRouter()

RunId = Annotated[str, Path(alias="runId")]
AttemptId = Annotated[str, Path(alias="attemptId")]
Cursor = Annotated[str | None, Query(description="The `nextCursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Labels = Annotated[
    list[Annotated[str, Field(pattern="^[^=]+=")]],
    Query(default_factory=list, description='KEY=VALUE, or "KEY"=VALUE. A run must have them all.'),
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
Traceparent = Annotated[str | None, Header(description="W3C trace context, to be continued.")]
BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_STREAM = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
# Checked here, because one id that Redis refuses would fail the read that all streams share.
_EVENT_ID = r"^([0-9]{1,18}(-[0-9]{1,18})?)?$"
_MAX_WAIT_SECONDS = 30


class _Body(Document):
    model_config = ConfigDict(extra="forbid")


class Resumption(_Body):
    budget_usd: Amount | None = Field(default=None, description="A new budget for the whole run.")


class Revision(_Body):
    text: Filled = Field(description="What should change.")
    budget_usd: Amount | None = Field(default=None, description="The new run's own budget.")


class Telling(_Body):
    text: Filled = Field(description="The instruction.")
    packet_id: Text | None = Field(default=None, description="The one packet that it is for.")


class Answers(_Body):
    answers: dict[Filled, Text] = Field(
        default={},
        description="By question: an option's number, or words. A number in double quotes is words.",
    )
    assume: bool = Field(default=False, description="Let the planner assume what is left unanswered.")


class Approval(_Body):
    plan: EditedPlan | None = Field(default=None, description="Absent: the plan as it was proposed.")


class Delivery(_Body):
    """A term that is left out stays as the job, or an earlier request, set it."""

    follow: bool = Field(default=False, description="Revise it for red checks, comments and conflicts.")
    draft: bool = Field(default=False, description="Open it as a draft.")
    base: Filled | None = Field(default=None, description="The branch to merge into.")
    branch: Filled | None = Field(default=None, description="The branch to make.")
    review: Count | None = Field(default=None, description="Post the findings on this pull request instead.")
    together: bool = Field(default=False, description="A batch's items of one repository share a request.")
    force: bool = Field(default=False, description="Deliver a run that did not pass, as a draft.")


class Abandonment(_Body):
    reason: Filled = Field(description="It goes on the receipt.")


class Drain(_Body):
    name: Filled = Field(description="A worker's name or id.")


class AccountResumption(_Body):
    name: Filled = Field(description="An account's name, or a model's.")


class WebhookSecret(Document):
    secret: str


class Health(Document):
    status: str = "ok"


MODELS: tuple[type[BaseModel], ...] = (
    Job,
    Resumption,
    Revision,
    Telling,
    Answers,
    Approval,
    Delivery,
    Abandonment,
    Drain,
    AccountResumption,
)
"""Those that `takes` may name."""


def takes(model: type[BaseModel], *other_media_types: str) -> dict[str, Any]:
    """The OpenAPI of a route whose body is this model."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}Input"}}
    required = any(field.is_required() for field in model.model_fields.values())
    content = dict.fromkeys(("application/json", *other_media_types), schema)
    return {"requestBody": {"required": required, "content": content}}


@router.post("/v1/runs", status_code=202, openapi_extra=takes(Job, "application/yaml"))
async def submit(
    operations: Submitter,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
    traceparent: Traceparent = None,
) -> RunReference:
    """Submit a job of up to 8 MiB."""
    run_id = await with_body(
        request,
        lambda body: operations.submit(body.read(), idempotency_key=idempotency_key, traceparent=traceparent),
    )
    response.headers["Location"] = f"/v1/runs/{run_id}"
    return RunReference(run_id=run_id)


@router.post("/v1/files", status_code=201, openapi_extra={"requestBody": {"content": BYTES}})
async def upload(operations: Submitter, request: Request) -> FileRecord:
    """Store up to 50 MiB, for a job to name by digest as an attachment or as its workspace."""
    return await with_body(request, operations.upload, MAX_FILE_BYTES)


@router.get("/v1/runs")
def list_runs(
    operations: Reader,
    label: Labels,
    status: RunStatus | None = None,
    tenant: str | None = None,
    since: datetime | None = None,
    needs_person: Annotated[
        bool, Query(alias="needsPerson", description="Only runs that wait for an answer or an approval.")
    ] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> Page[Summary]:
    """Newest first. A page may be short, or even empty, and still have a next one."""
    labels = dict(map(pair_in, label))
    if len(labels) < len(set(label)):
        return Page[Summary](items=[])  # No run has two values for one label.
    query = RunQuery(status=status, labels=labels, tenant=tenant, since=since, cursor=cursor, limit=limit)
    return operations.runs(query.model_copy(update={"needs_person": needs_person}))


@router.get("/v1/runs/{runId}")
def get_summary(operations: Reader, run_id: RunId) -> Summary:
    return operations.summary(run_id)


@router.get("/v1/runs/{runId}/receipt")
def get_receipt(operations: Reader, run_id: RunId) -> Receipt:
    return operations.receipt(run_id)


@router.get("/v1/runs/{runId}/overview")
def get_overview(operations: Reader, run_id: RunId, brief: bool = False) -> Receipt:
    """The receipt without its packets, their evidence and its attempts.

    `brief` also leaves out a batch's `data`, and all of its `output` but the summary.
    """
    return operations.overview(run_id, brief=brief)


@router.get("/v1/runs/{runId}/evaluation")
def get_evaluation(operations: Reader, run_id: RunId) -> Evaluation:
    """What a job with `forEach.eval` has found so far. 404 for any other run."""
    return operations.evaluation(run_id)


@router.get("/v1/runs/{runId}/packets")
def list_packets(
    operations: Reader,
    run_id: RunId,
    cursor: Cursor = None,
    limit: Limit = 100,
    status: PacketStatus | None = None,
    search: Annotated[
        str | None, Query(description="Words of a packet's id, or of an item's values.")
    ] = None,
    failures_first: Annotated[bool, Query(alias="failuresFirst")] = False,
) -> PacketPage:
    """In the plan's order. With `failuresFirst`: failed, then running and pending, then the rest."""
    return operations.packets(
        run_id, cursor, limit, status=status, search=search, failures_first=failures_first
    )


@router.get("/v1/runs/{runId}/attempts")
def list_attempts(
    operations: Reader, run_id: RunId, cursor: Cursor = None, limit: Limit = 100
) -> Page[AttemptRecord]:
    """In order of start."""
    return operations.attempts(run_id, cursor, limit)


@router.get("/v1/runs/{runId}/attempts/{attemptId}/log")
def get_attempt_log(operations: Reader, run_id: RunId, attempt_id: AttemptId) -> AttemptLog:
    return operations.attempt_log(run_id, attempt_id)


@router.get("/v1/runs/{runId}/attempts/{attemptId}/transcript")
def get_transcript(
    operations: Reader,
    run_id: RunId,
    attempt_id: AttemptId,
    after: int | None = None,
    before: int | None = None,
    texts: bool = False,
) -> Transcript:
    """A window on what a call said, ran and changed, also while it runs. By default, the latest."""
    return operations.transcript(run_id, attempt_id, after=after, before=before, texts=texts)


@router.get("/v1/runs/{runId}/attempts/{attemptId}/stream", response_class=PlainTextResponse)
def get_attempt_stream(operations: Downloader, run_id: RunId, attempt_id: AttemptId) -> Response:
    """The call's whole stdout and stderr, masked. 404 says why there is none."""
    pieces = operations.attempt_stream(run_id, attempt_id)
    return StreamingResponse(pieces, media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})


@router.get("/v1/runs/{runId}/diff")
def get_diff(operations: Reader, run_id: RunId) -> WorkSoFar:
    """The patch, or of a run that is open, failed or cancelled, the work so far."""
    return operations.diff(run_id)


@router.get("/v1/runs/{runId}/snapshot")
def get_snapshot(operations: Reader, run_id: RunId) -> SnapshotExcerpt:
    """The originals of the files that the patch edits. 404 once the snapshot is no longer kept."""
    return operations.snapshot(run_id)


@router.get("/v1/runs/{runId}/webhooks")
def list_webhooks(operations: Reader, run_id: RunId) -> Page[WebhookDelivery]:
    """Each with its tries. One page holds them all."""
    return Page[WebhookDelivery](items=operations.webhooks(run_id))


@router.post("/v1/runs/{runId}/cancel")
def cancel(operations: Controller, run_id: RunId) -> Summary:
    """Stop a run. Finished calls are kept. Of a run that has ended, stop its delivery and the following."""
    operations.cancel(run_id)
    return operations.summary(run_id)


@router.post("/v1/runs/{runId}/resume", openapi_extra=takes(Resumption))
async def resume(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Continue a stopped run."""
    body = await read_model(request, Resumption)
    await run_in_threadpool(operations.resume, run_id, body.budget_usd)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/v1/runs/{runId}/tell", openapi_extra=takes(Telling))
async def tell(operations: Controller, run_id: RunId, request: Request) -> Told:
    """Give an open run a further instruction. Running calls stop, and go on with it."""
    body = await read_model(request, Telling)
    return await run_in_threadpool(operations.tell, run_id, body.text, body.packet_id)


@router.post("/v1/runs/{runId}/revise", status_code=202, openapi_extra=takes(Revision))
async def revise(
    operations: Submitter,
    run_id: RunId,
    request: Request,
    *,
    response: Response,
    idempotency_key: IdempotencyKey = None,
    traceparent: Traceparent = None,
) -> RunReference:
    """Start a run that continues an ended one. To set more of its job, submit one with `revises`."""

    def start(content: IO[bytes]) -> str:
        body = parsed(content, Revision)
        job = read_job(revision_of(operations.summary(run_id).run_id, body.text, body.budget_usd))
        return operations.submit(job, idempotency_key=idempotency_key, traceparent=traceparent)

    started = await with_body(request, start)
    response.headers["Location"] = f"/v1/runs/{started}"
    return RunReference(run_id=started)


@router.post("/v1/runs/{runId}/answer", openapi_extra=takes(Answers))
async def answer(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Answer the planner's questions."""
    body = await read_model(request, Answers)
    await run_in_threadpool(operations.answer, run_id, body.answers, assume=body.assume)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/v1/runs/{runId}/approve", openapi_extra=takes(Approval))
async def approve(operations: Controller, run_id: RunId, request: Request) -> Summary:
    """Approve the proposed plan, or an edited one in its place. Or accept a patch's changes to tests."""
    edited = (await read_model(request, Approval)).plan
    await run_in_threadpool(operations.approve, run_id, ProposedPlan(**dict(edited)) if edited else None)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/v1/runs/{runId}/refuse")
async def refuse(operations: Controller, run_id: RunId) -> Summary:
    """Refuse a patch's changes to tests. The work is done again, with the tests as they were."""
    await run_in_threadpool(operations.refuse, run_id)
    return await run_in_threadpool(operations.summary, run_id)


@router.post("/v1/runs/{runId}/deliver", status_code=202, openapi_extra=takes(Delivery))
async def deliver(operations: Submitter, run_id: RunId, request: Request) -> Summary:
    """Have the fleet open or update a pull request for a run, or for each item of a batch."""
    body = await read_model(request, Delivery)
    return await run_in_threadpool(operations.deliver, run_id, **dict(body))


@router.post("/v1/runs/{runId}/deliver/approve", status_code=202)
def approve_workflows(operations: Controller, run_id: RunId) -> Summary:
    """Let the run's patch be pushed, though it changes CI workflows."""
    return operations.approve_workflows(run_id)


@router.post("/v1/attempts/{attemptId}/abandon", openapi_extra=takes(Abandonment))
async def abandon(operations: Controller, attempt_id: AttemptId, request: Request) -> RunReference:
    """Stop one running attempt. Its step is retried."""
    body = await read_model(request, Abandonment)
    return RunReference(run_id=await run_in_threadpool(operations.abandon, attempt_id, body.reason))


@router.get(
    "/v1/runs/{runId}/events",
    response_model=list[Event],
    responses={
        200: {"content": {_STREAM: {"schema": {"description": "Each message's data is an Event."}}}},
        204: {"description": "The run has ended, and the stream would be empty."},
    },
)
async def follow_events(
    operations: Reader,
    run_id: RunId,
    request: Request,
    after: Annotated[str | None, Query(pattern=_EVENT_ID, description="An event's id.")] = None,
    wait: Annotated[float, Query(ge=0, description="For a page: seconds, of which 30 count.")] = 0,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID", pattern=_EVENT_ID)] = None,
) -> Response | list[Event]:
    """Server-sent events until the run ends. With `Accept: application/json`, one page."""
    hub: events.EventHub = request.app.state.hub
    after = last_event_id or after or None
    accepted = request.headers.get("accept", "")
    if "application/json" in accepted and _STREAM not in accepted:
        page = await run_in_threadpool(operations.events, run_id, after)
        return page if page or not wait else await hub.next_page(run_id, after, min(wait, _MAX_WAIT_SECONDS))
    first = await run_in_threadpool(events.read_page, operations, run_id, after)
    if first is None:
        return Response(status_code=204)
    stream = events.stream(hub, operations, run_id, after, first)
    return StreamingResponse(stream, media_type=_STREAM, headers=_UNBUFFERED)


@router.get("/v1/workers")
def list_workers(operations: Reader) -> list[WorkerRecord]:
    return operations.workers()


@router.post("/v1/workers/drain", openapi_extra=takes(Drain))
async def drain(operations: Admin, request: Request) -> list[WorkerRecord]:
    """Have the workers of that name finish their calls and exit."""
    return await run_in_threadpool(operations.drain, (await read_model(request, Drain)).name)


@router.get("/v1/accounts")
def list_accounts(operations: Reader) -> list[AccountRecord]:
    """Each with its plan's use and its pauses. Calls and cost are only for a token of every tenant."""
    return operations.accounts()


@router.post("/v1/accounts/resume", openapi_extra=takes(AccountResumption))
async def resume_account(operations: Admin, request: Request) -> list[AccountPause]:
    """Lift the pauses of an account, or of one model. Gives those that were in force."""
    body = await read_model(request, AccountResumption)
    return await run_in_threadpool(operations.resume_account, body.name)


@router.get("/v1/fleet")
def get_fleet(operations: Reader) -> FleetStatus:
    return operations.fleet()


@router.get("/v1/spend")
def get_spend(operations: Reader, days: Annotated[int, Query(ge=1, le=3660)] = 30) -> list[SpendRow]:
    """By day, tenant and model."""
    return operations.spend(days)


@router.get("/v1/webhook-secret")
def get_webhook_secret(operations: Submitter, response: Response) -> WebhookSecret:
    """What the tenant's webhooks are signed with."""
    response.headers["Cache-Control"] = "no-store"
    return WebhookSecret(secret=operations.webhook_secret())


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(_reader: Reader, request: Request) -> PlainTextResponse:
    """The whole fleet's, for Prometheus. They name no tenant and no run."""
    return PlainTextResponse(metrics.render(request.app.state.operations), media_type=metrics.MEDIA_TYPE)


@router.get("/healthz")
async def check_health() -> Health:
    """The process is up."""
    return Health()


@router.get("/readyz")
def check_readiness(request: Request) -> Health:
    """The ledger answers."""
    request.app.state.operations.ping()
    return Health()
