from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.cli.waiting import command_line
from okstra_workers.config.loading import load_settings
from okstra_workers.model.codes import ENDED_STATUSES


def cancel(run_id: RunId, config: Config = None) -> None:
    with open_run(load_settings(config), run_id) as (_, run):
        if run.summary().status not in ENDED_STATUSES:
            run.cancel()
        status = run.summary().status
    if status == "cancelled":
        terminal.say(f"Run {run.run_id} is cancelled. Finished calls are kept.")
        terminal.say(f"To continue: {command_line(config, 'resume', run.run_id)}")
    else:
        terminal.say(f"Run {run.run_id} had already ended: {status}.")
