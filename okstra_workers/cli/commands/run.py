from okstra_workers.cli import terminal
from okstra_workers.cli.attending import Delivery, ready_to_serve, serve
from okstra_workers.cli.connection import connect
from okstra_workers.cli.following import Follower
from okstra_workers.cli.job_arguments import Access, JobFile, Task, WorkspaceFolder, job_from
from okstra_workers.cli.options import BudgetUsd, Config, EmbeddedSlots, Out, ReceiptJson
from okstra_workers.cli.views import opening
from okstra_workers.contracts.settings_input import load_settings


def run(
    job_file: JobFile = None,
    *,
    task: Task = None,
    workspace: WorkspaceFolder = None,
    access: Access = None,
    budget_usd: BudgetUsd = None,
    slots: EmbeddedSlots = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    """Run a job and print its output. Without redis_url, this brings its own server and worker."""
    job = job_from(job_file, task, workspace, access, budget_usd)
    settings = ready_to_serve(load_settings(config), slots)
    delivery = Delivery(config, as_json, out)
    delivery.check()
    opening.warn_without_files(job)
    with connect(settings) as connection:
        started = connection.client.submit(job)
        terminal.say(f"Run {started.run_id}")
        serve(connection, Follower(started, opening.what_is_shared(job)), slots, delivery)
