from okstra_workers.cli import address, result_files, terminal
from okstra_workers.cli.asking import has_person
from okstra_workers.cli.budget_warning import warn_of_batch
from okstra_workers.cli.connection import connect
from okstra_workers.cli.cross_check import with_models
from okstra_workers.cli.following import Follower
from okstra_workers.cli.imports import DelegationPlan, Importer
from okstra_workers.cli.job_arguments import (
    Access,
    Attachments,
    Basis,
    Gates,
    InputsFrom,
    JobFile,
    Models,
    Reuse,
    Task,
    Template,
    WorkspaceFolder,
    job_from,
    with_additions,
)
from okstra_workers.cli.options import BudgetUsd, Config, EmbeddedSlots, FailIf, Labels, Out, ReceiptJson
from okstra_workers.cli.views import opening
from okstra_workers.cli.waiting import Delivery, ready_to_serve, serve
from okstra_workers.config.loading import load_settings
from okstra_workers.jobs.reading import check_gates
from okstra_workers.jobs.templates import CROSS_CHECK


def run(
    job_file: JobFile = None,
    *,
    task: Task = None,
    template: Template = None,
    models: Models = None,
    inputs_from: InputsFrom = None,
    reuse: Reuse = None,
    plan: DelegationPlan = None,
    workspace: WorkspaceFolder = None,
    access: Access = None,
    gates: Gates = None,
    attachments: Attachments = None,
    labels: Labels = None,
    budget_usd: BudgetUsd = None,
    slots: EmbeddedSlots = None,
    fail_if: FailIf = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    """Run a job and print its output. Without redis_url, this brings its own server and worker."""
    importer = Importer(lambda: ready_to_serve(load_settings(config), slots), plan)
    basis = Basis(template, models, inputs_from, reuse)
    basis.check(job_file, task, attachments)
    job = job_from(job_file, task, workspace, access, budget_usd, importer, basis=basis)
    job = with_additions(job, gates, attachments, labels)
    importer.check(job)
    if job.clarifications is None and job.for_each is None and has_person():
        job = job.model_copy(update={"clarifications": "ask"})
    if fail_if is not None:
        from okstra_workers.cli.fail_if import check_against

        check_against(fail_if, job.output_schema)
    settings = importer.settings
    if not address.of_fleet(settings):
        check_gates(job, settings)
    delivery = Delivery(config, as_json, out, fail_if, reuse=job.reuse)
    delivery.check(job)
    result_files.check_writable(importer.results, settings.state_dir)
    opening.warn_without_files(job)
    with connect(settings) as connection:
        if template == CROSS_CHECK:
            job = with_models(job, models, connection)
        warn_of_batch(job, importer, connection)
        started = connection.client.submit(job)
        terminal.say(f"Run {started.run_id}")
        result_files.remember(importer.results, settings.state_dir, started.run_id)
        serve(connection, Follower(started, opening.what_is_shared(job), asks=True), slots, delivery)
