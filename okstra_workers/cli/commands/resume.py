from okstra_workers.cli.attending import Delivery, command_line, ready_to_serve, serve
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.following import Follower
from okstra_workers.cli.options import BudgetUsd, Config, EmbeddedSlots, Out, ReceiptJson, RunId
from okstra_workers.contracts.errors import Conflict, InvalidInput, Problem
from okstra_workers.contracts.receipt import Summary
from okstra_workers.contracts.settings import Settings
from okstra_workers.contracts.settings_input import load_settings
from okstra_workers.fleet.embedded import is_served


def resume(
    run_id: RunId,
    *,
    budget_usd: BudgetUsd = None,
    slots: EmbeddedSlots = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    """Continue a stopped run and follow it. Finished calls are not made again."""
    settings = ready_to_serve(load_settings(config), slots)
    delivery = Delivery(config, as_json, out)
    with open_run(settings, run_id) as (connection, run):
        delivery.check()
        if connection.server:
            if is_served(settings, run.run_id):
                follow = command_line(config, "wait", run.run_id)
                raise Conflict(f"Another command is serving this run. To follow it: {follow}")
            _require_models(run.summary(), settings)
        follower = Follower(run, shared="the rest of the run")
        follower.skip_history()
        run.resume(budget_usd=budget_usd)
        serve(connection, follower, slots, delivery)


def _require_models(summary: Summary, settings: Settings) -> None:
    """The embedded worker is the only one, so the run would wait for ever for a model that it lacks."""
    if summary.finished_at and not (summary.failure and summary.failure.resumable):
        return  # It will not run again, and `resume` says why.
    served = {(name, model.runtime, model.model_id, model.effort) for name, model in settings.models.items()}
    missing = {
        role.model: ", ".join(filter(None, [role.runtime, role.model_id, role.effort]))
        for role in summary.roles
        if (role.model, role.runtime, role.model_id, role.effort) not in served
    }
    if missing:
        raise InvalidInput(
            "This run needs models that are not configured as they were. Restore them, or start a new run.",
            [Problem(f"models.{name}", f"was {wanted}") for name, wanted in missing.items()],
        )
