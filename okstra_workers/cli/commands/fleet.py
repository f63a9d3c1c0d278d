"""The fleet's processes: workers, the API, Flower and the MCP server."""

import os
from contextlib import closing, suppress
from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import DEFAULT_SLOTS, RedisTarget, Target
from okstra_workers.cli.hints import how_to_lift
from okstra_workers.cli.made_token import (
    API_PORT,
    NewToken,
    changed_flags,
    is_replaced_beside_a_server,
    offer_token,
    replace_token,
)
from okstra_workers.cli.options import EmbeddedSlots, Json, Slots, argument, option, port_option
from okstra_workers.client import Client
from okstra_workers.config.logs import configure_logging
from okstra_workers.config.urls import http_url
from okstra_workers.model.accounts import pause_subject
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, NotFound, Unreachable
from okstra_workers.model.pins import LOCAL_TENANT, Caller
from okstra_workers.model.receipt import WorkerRecord
from okstra_workers.process.serving import listen
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.staffing import check_models, with_detected_models
from okstra_workers.views import format
from okstra_workers.views.accounts import accounts_text
from okstra_workers.views.cells import bullet, columns
from okstra_workers.views.text import calls_table
from okstra_workers.views.waiting import backlog_lines, pauses_among

_STOPPED_RUNS_NAMED = 100
Host = Annotated[str, option("--host HOST", "The address to listen on.")]
Port = Annotated[int, port_option("--port", "The port to listen on.")]


def worker(
    *,
    slots: Slots = None,
    name: Annotated[
        str | None, option("--name NAME", "Shown in lists and receipts. Default: HOST-PID.")
    ] = None,
    target: RedisTarget,
) -> None:
    settings = with_detected_models(target.require_fleet())
    check_models(settings, settings.models)

    from okstra_workers.worker.celery.running import run_worker

    run_worker(settings, slots, name)


def workers(*, as_json: Json = False, target: Target) -> None:
    """List the live workers, and each running call's stage, last progress and usage so far."""
    records, backlog = [], []
    if target.has_ledger:
        with target.connect() as connection:
            records = connection.client.workers()
            backlog = [] if as_json else backlog_lines(connection.operations.fleet().backlog)
    if as_json:
        terminal.show_json([record.model_dump(mode="json") for record in records])
    elif records:
        terminal.show(columns([("Worker", "Host", "Busy", "Up", "Models"), *map(_worker_row, records)]))
        for record in filter(lambda record: record.out, records):
            terminal.show(f"\n{record.name} is out, and takes no steps. {record.out}")
        if running := [call for record in records for call in record.running]:
            terminal.show("\n" + calls_table(running, with_run=True))
    elif target.fleet_url:
        terminal.say(f"No worker is live. To start one: {target.command_line('worker')}")
    else:
        terminal.say("No worker is live. Without redis_url, each run brings its own.")
    if backlog:
        terminal.show("\n" * bool(records) + "\n".join(["Backlog:", *map(bullet, backlog)]))


def _worker_row(record: WorkerRecord) -> tuple[str, ...]:
    return (
        record.name + (" (draining)" if record.draining else " (out)" if record.out else ""),
        record.host,
        f"{record.busy}/{record.slots}",
        format.elapsed(record.started_at),
        ", ".join(name + (" (suspended)" if name in record.benched else "") for name in record.models),
    )


def accounts(
    *,
    name: Annotated[
        str | None, option("--resume NAME", "Lift the pauses of this account, or of this model alone.")
    ] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    """Show each account's calls and cost, how much of its plan is used, and what is paused."""
    if name is not None:
        _lift_pauses(name, as_json, target)
        return
    records = []
    if target.has_ledger:
        with target.connect() as connection:
            records = connection.client.accounts()
    if as_json:
        terminal.show_json([record.model_dump(mode="json") for record in records])
    elif records:
        terminal.show(accounts_text(records))
        terminal.say("\nDays are in UTC, and costs at list price.")
        for pause in (pause for record in records for pause in record.pauses):
            terminal.say(how_to_lift(pause, connection))
    else:
        terminal.say("No account has been used in the last 7 days, and no live worker offers one.")


def _lift_pauses(name: str, as_json: bool, target: Target) -> None:
    from okstra_workers.embedded.worker import is_served

    if not target.has_ledger:
        raise NotFound(f"Nothing named '{name}' is paused: no run has been made yet.")
    with target.connect() as connection:
        before = connection.client.accounts()
        waiting = connection.client.runs(_STOPPED_RUNS_NAMED, status="waiting") if connection.server else []
        lifted = connection.client.resume_account(name)
        paused = [record for record in connection.client.accounts() if record.pauses]
    if as_json:
        terminal.show_json([pause.model_dump(mode="json") for pause in lifted])
    for pause in lifted:
        terminal.say(f"Lifted the pause of {pause_subject(pause.account, pause.vendor_model)}.")
    if not lifted:
        terminal.say(f"'{name}' has no pause of its own.")
    for pause in (pause for record in paused for pause in record.pauses):
        terminal.say(f"Still paused: {pause_subject(pause.account, pause.vendor_model)}.")
    for run in waiting:
        held_by = pauses_among(run.waiting_pauses, before)
        if any(pause in lifted for pause in held_by) and not is_served(target.settings, run.run_id):
            resume = connection.command_line("resume", run.run_id)
            terminal.say(f"To continue a run that has stopped to wait: {resume}")


def drain(name: Annotated[str, argument("NAME", "As `workers` shows it.")], target: Target) -> None:
    """Have a worker take no new calls, finish those that are running, and exit."""
    target.require_fleet()
    with target.connect() as connection:
        for each in connection.client.drain(name):
            terminal.say(f"Worker {each.name} on {each.host} is draining. Calls left: {each.busy}.")


def abandon(
    attempt_id: Annotated[str, argument("ATTEMPT", "As `status ID` or `workers` shows it.")],
    reason: Annotated[str, option("--reason TEXT", "Why; it goes on the receipt.")],
    target: Target,
) -> None:
    """Stop one running attempt and record why. Its step is retried, and loses none of its attempts."""
    if not target.has_ledger:
        raise NotFound(f"No attempt '{attempt_id}' is running: no run has been made yet.")
    with target.connect() as connection:
        run_id = connection.operations.abandon(attempt_id, reason)
    terminal.say(f"Attempt {attempt_id} of run {run_id} is abandoned. Its step will be retried.")


def flower(*, host: Host = "127.0.0.1", port: Port = 5555, target: RedisTarget) -> None:
    """Start Flower, Celery's monitor, read-only.

    Beyond loopback it needs a login: set FLOWER_BASIC_AUTH to USER:PASSWORD.
    """
    settings = target.require_fleet()

    from okstra_workers.worker.celery.flower import run_flower

    run_flower(settings, host, port, terminal.say)


def serve(
    *,
    host: Host = "127.0.0.1",
    port: Port = API_PORT,
    new_token: NewToken = False,
    under_up: Annotated[
        str | None, option("--under-up COMMAND", "From `up`: how to start a worker beside it.", hidden=True)
    ] = None,
    target: RedisTarget,
) -> None:
    """Serve the HTTP API and the dashboard.

    Where no token is configured, one is made and printed on the first start.
    """
    settings = target.settings
    if new_token and is_replaced_beside_a_server(target, host, port):
        return
    if new_token and not settings.redis_url and target.has_ledger:
        replace_token(target)
        terminal.say(f"It is for the API of `{target.command_line('up')}`, since no Redis is configured.")
        return
    if not settings.redis_url:
        raise InvalidInput(
            "`serve` needs a fleet, and no Redis is configured. Set redis_url in the configuration or "
            f"OKSTRA_WORKERS_REDIS_URL. Or use `{PROGRAM} up`, which starts everything on this machine."
        )

    from okstra_workers.api import server
    from okstra_workers.web.app import create_dashboard

    configure_logging(settings)
    with closing(DirectOperations(settings.redis_url, settings)) as operations:
        api = server.create_app(settings, operations)
        dashboard = create_dashboard(operations, api.state.authenticator)
        dashboard.state.worker_command = under_up
        dashboard.state.folder_key = os.environ.pop("UP_FOLDER_KEY", "") if under_up else ""
        with listen(host, port, "--host or --port") as listener, suppress(KeyboardInterrupt):
            if settings.api.tokens:
                _warn_if_unreachable(operations)
            elif not under_up:
                flags = changed_flags(host=(host, "127.0.0.1"), port=(listener.getsockname()[1], API_PORT))
                remedy = target.command_line("serve", "--new-token", *flags)
                offer_token(operations, remedy, replace=new_token)
            terminal.say(f"API and dashboard: {http_url(*listener.getsockname()[:2])}")
            server.run(api, dashboard, listener)


def _warn_if_unreachable(operations: DirectOperations) -> None:
    try:
        operations.ping()
    except Unreachable as error:
        terminal.warn(f"{error} Until then, requests get 503.")


def mcp(*, slots: EmbeddedSlots = None, target: Target) -> None:
    """Serve the Model Context Protocol on stdin and stdout, so that an agent can submit and read runs.

    Without a fleet it brings its own server and workers, and cancels their runs when it exits.
    """
    from okstra_workers.mcp.hosts import EmbeddedHost, FleetHost
    from okstra_workers.mcp.server import serve_stdio

    target.refuse_slots(slots)
    if url := target.fleet_url:
        serve_stdio(FleetHost(Client(url, settings=target.settings)))
    else:
        serve_stdio(EmbeddedHost(target.settings, slots or DEFAULT_SLOTS))


def webhook_secret(
    *,
    tenant: Annotated[str, option("--tenant NAME", "The tenant whose secret to print.")] = LOCAL_TENANT,
    target: RedisTarget,
) -> None:
    """Print the secret that signs a tenant's webhooks. It is made on first use."""
    if target.api_url and not target.fleet_url:
        raise InvalidInput("Through the API, the secret is at GET /v1/webhook-secret. Or set redis_url.")
    with target.open_redis() as operations:
        terminal.show(operations.as_caller(Caller(tenant=tenant)).webhook_secret())
