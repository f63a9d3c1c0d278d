from contextlib import suppress
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.budget_warning import warn_of_batch
from okstra_workers.cli.connection import connect, fleet_settings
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
from okstra_workers.cli.options import BudgetUsd, Config, Json, Labels
from okstra_workers.cli.views import opening
from okstra_workers.jobs.templates import CROSS_CHECK
from okstra_workers.model.errors import InvalidInput, OkstraError

IdempotencyKey = Annotated[
    str | None,
    typer.Option(
        "--idempotency-key", metavar="KEY", help="Submitting again with this key gives the same run."
    ),
]


def submit(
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
    idempotency_key: IdempotencyKey = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    importer = Importer(lambda: fleet_settings(config, "submit"), plan)
    basis = Basis(template, models, inputs_from, reuse)
    basis.check(job_file, task, attachments)
    job = job_from(job_file, task, workspace, access, budget_usd, importer, basis=basis)
    job = with_additions(job, gates, attachments, labels)
    if importer.results:
        raise InvalidInput(
            "`submit` returns at once, so it cannot write the results of an okstra jobs file. Use `run`."
        )
    importer.check(job)
    settings = importer.settings
    opening.warn_without_files(job)
    with connect(settings) as connection:
        if template == CROSS_CHECK:
            job = with_models(job, models, connection)
        warn_of_batch(job, importer, connection)
        run = connection.client.submit(job, idempotency_key=idempotency_key)
        if as_json:
            terminal.show_json({"runId": run.run_id})
        else:
            terminal.show(run.run_id)
        with suppress(OkstraError):  # The job is in: a failing exit would invite a second one.
            Follower(run, opening.what_is_shared(job)).announce(run.summary(), terminal.say)
