"""The fleet's processes: workers, the API, Flower and the MCP server."""

from contextlib import closing, suppress
from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import DEFAULT_SLOTS, RedisTarget, Target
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
from okstra_workers.service.tokens import make_token
from okstra_workers.views import format
from okstra_workers.views.accounts import accounts_text
from okstra_workers.views.cells import columns
from okstra_workers.views.text import calls_table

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
    records = []
    if target.has_ledger:
        with target.connect() as connection:
            records = connection.client.workers()
    if as_json:
        terminal.show_json([record.model_dump(mode="json") for record in records])
    elif records:
        terminal.show(columns([("Worker", "Host", "Busy", "Up", "Models"), *map(_worker_row, records)]))
        for record in filter(lambda record: record.out, records):
            terminal.show(f"\n{record.name} is out, and takes no steps. {record.out}")
        if running := [call for record in records for call in record.running]:
            terminal.show("\n" + calls_table(running, with_run=True))
    elif target.fleet_url:
        terminal.say(f"No worker is live. To start one: {PROGRAM} worker")
    else:
        terminal.say("No worker is live. Without redis_url, each run brings its own.")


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
            lift = connection.command_line("accounts", "--resume", "NAME")
    if as_json:
        terminal.show_json([record.model_dump(mode="json") for record in records])
    elif records:
        terminal.show(accounts_text(records))
        terminal.say("\nDays are in UTC, and costs at list price.")
        if any(record.pauses for record in records):
            terminal.say(f"To lift the pauses of an account or a model: {lift}")
    else:
        terminal.say("No account has been used in the last 7 days, and no live worker offers one.")


def _lift_pauses(name: str, as_json: bool, target: Target) -> None:
    if not target.has_ledger:
        raise NotFound(f"Nothing named '{name}' is paused: no run has been made yet.")
    with target.connect() as connection:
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
    if lifted and connection.server:
        terminal.say(f"To continue a run that has stopped to wait: {connection.command_line('resume', 'ID')}")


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
    port: Port = 8000,
    new_token: Annotated[bool, option("--new-token", "Replace the token made on the first start.")] = False,
    target: RedisTarget,
) -> None:
    """Serve the HTTP API and the dashboard.

    Where no token is configured, one is made and printed on the first start.
    """
    settings = target.settings
    if not settings.redis_url:
        raise InvalidInput(
            "`serve` needs a fleet, and no Redis is configured. Set redis_url in the configuration or "
            f"OKSTRA_WORKERS_REDIS_URL. Or use `{PROGRAM} up`, which starts everything on this machine."
        )
    if new_token and settings.api.tokens:
        raise InvalidInput(
            "--new-token is for a fleet with no configured token. Change [api.tokens] instead."
        )

    from okstra_workers.api import server
    from okstra_workers.web.app import create_dashboard

    configure_logging(settings)
    with closing(DirectOperations(settings.redis_url, settings)) as operations:
        api = server.create_app(settings, operations)
        dashboard = create_dashboard(operations, api.state.authenticator)
        with listen(host, port, "--host or --port") as listener, suppress(KeyboardInterrupt):
            if settings.api.tokens:
                _warn_if_unreachable(operations)
            else:
                _make_token(operations, replace=new_token)
            terminal.say(f"API and dashboard: {http_url(*listener.getsockname()[:2])}")
            server.run(api, dashboard, listener)


def _warn_if_unreachable(operations: DirectOperations) -> None:
    try:
        operations.ping()
    except Unreachable as error:
        terminal.warn(f"{error} Until then, requests get 503.")


def _make_token(operations: DirectOperations, *, replace: bool) -> None:
    if secret := make_token(operations.ledger.controls, replace=replace):
        terminal.say(f"Token, with every scope and shown only once: {secret}")
    else:
        terminal.say(
            f"The token is the one shown on the first start. `{PROGRAM} serve --new-token` replaces it."
        )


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
