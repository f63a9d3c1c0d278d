"""Workers, spend, health and metrics."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from okstra_workers.api import metrics
from okstra_workers.api.inputs import (
    Admin,
    Drain,
    Health,
    Reader,
    Submitter,
    WebhookSecret,
    read_model,
    takes,
)
from okstra_workers.model.listings import FleetStatus, SpendRow
from okstra_workers.model.receipt import WorkerRecord

router = APIRouter()


@router.get("/v1/workers")
def list_workers(operations: Reader) -> list[WorkerRecord]:
    return operations.workers()


@router.post("/v1/workers/drain", openapi_extra=takes(Drain))
async def drain(operations: Admin, request: Request) -> list[WorkerRecord]:
    """Have the workers of that name finish their calls and exit."""
    return await run_in_threadpool(operations.drain, (await read_model(request, Drain)).name)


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
