"""Submitting a job. Nothing is enqueued unless all of it is in order."""

import secrets
from datetime import UTC, datetime

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.job import Job
from okstra_workers.contracts.pins import Request, WorkspacePin
from okstra_workers.contracts.receipt import RoleRecord
from okstra_workers.contracts.settings import Settings
from okstra_workers.contracts.steps import RunState
from okstra_workers.engine.staffing import fleet_models, staff_of
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.pipeline.staffing import gates_of, pin_run

FLEET_SCOPE = ""


def new_run_id() -> str:
    return f"{datetime.now(UTC):%y%m%d-%H%M%S}-{secrets.token_hex(5)}"


def submit(
    ledger: Ledger, settings: Settings, job: Job, *, embedded: bool, idempotency_key: str | None = None
) -> str:
    ledger.store.check_format()
    run_id = new_run_id()
    scope = run_id if embedded else FLEET_SCOPE
    request = Request(job=job, staff=staff_of(settings))
    roles = _try_staffing(ledger, request, embedded=embedded)
    ledger.controls.check_room()
    request = request.model_copy(update={"workspace": _snapshot(ledger, settings, job)})
    stored = request.model_dump_json()
    ledger.controls.check_room(len(stored))
    state = RunState(request=digest_of(stored), roles=roles)
    return ledger.controls.submit(run_id, scope, request, state, idempotency_key=idempotency_key)


def _try_staffing(ledger: Ledger, request: Request, *, embedded: bool) -> list[RoleRecord]:
    """Find now what the worker would refuse. Returns the roles, if no worker's settings can change them."""
    staff = request.staff
    if embedded:
        known = ", ".join(staff.gates) or "none"
        if unknown := [name for name in gates_of(request.job) if name not in staff.gates]:
            problems = [
                Problem("gates", f"no gate is named '{name}' (configured: {known})") for name in unknown
            ]
            raise InvalidInput("The job names a gate that is not configured.", problems)
        return pin_run(request, staff, {})[1]
    if staff.models and (staff.roles.worker or request.job.roles.worker):
        pin_run(request, staff, fleet_models(ledger, FLEET_SCOPE))
    return []


def _snapshot(ledger: Ledger, settings: Settings, job: Job) -> WorkspacePin | None:
    if job.workspace is None or job.workspace.path is None:
        return None
    from okstra_workers.workspace import snapshot_folder

    def upload(chunk: bytes) -> str:
        ledger.controls.check_room(len(chunk))
        return ledger.texts.upload(chunk)

    return snapshot_folder(job.workspace, settings.limits.max_workspace_mb, upload)
