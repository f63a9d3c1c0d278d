from okstra_workers.cli.connection import open_run
from okstra_workers.cli.following import Follower, needs_person
from okstra_workers.cli.options import BudgetUsd, Config, EmbeddedSlots, FailIf, Out, ReceiptJson, RunId
from okstra_workers.cli.waiting import Delivery, command_line, ready_to_serve, serve
from okstra_workers.config.loading import load_settings
from okstra_workers.embedded.worker import is_served, require_means
from okstra_workers.model.errors import Conflict


def resume(
    run_id: RunId,
    *,
    budget_usd: BudgetUsd = None,
    slots: EmbeddedSlots = None,
    fail_if: FailIf = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    """Continue a stopped run and follow it. Finished calls are not made again."""
    settings = ready_to_serve(load_settings(config), slots)
    delivery = Delivery(config, as_json, out, fail_if)
    with open_run(settings, run_id) as (connection, run):
        delivery.check(run)
        if connection.server:
            if is_served(settings, run.run_id):
                follow = command_line(config, "wait", run.run_id)
                raise Conflict(f"Another command is serving this run. To follow it: {follow}")
            require_means(settings, connection.server, run.summary())
        follower = Follower(run, shared="the rest of the run", asks=True)
        follower.skip_history()
        if budget_usd is not None or not needs_person(run.summary()):
            run.resume(budget_usd=budget_usd)
        serve(connection, follower, slots, delivery)
