"""A job from a file, from flags, or from both. A flag wins over the file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli.imports import JOB_HELP, Importer
from okstra_workers.cli.options import labels_in
from okstra_workers.jobs.reading import load_job, parse_job
from okstra_workers.jobs.templates import CROSS_CHECK, RECAP, template_path
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job

JobFile = Annotated[Path | None, typer.Argument(metavar="[JOB]", help=JOB_HELP)]
Task = Annotated[str | None, typer.Option("--task", metavar="TEXT", help="What to do.")]
WorkspaceFolder = Annotated[
    Path | None, typer.Option("--workspace", metavar="FOLDER", help="The files that the models may read.")
]
Access = Annotated[
    str | None,
    typer.Option("--access", metavar="LEVEL", help="none, read or write. Default: read with a workspace."),
]
Gates = Annotated[
    list[str] | None,
    typer.Option("--gate", metavar="NAME", help="A configured gate to pass, besides the job's. Repeatable."),
]
Attachments = Annotated[
    list[Path] | None,
    typer.Option(
        "--attach",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A file that every call is given. Repeatable.",
    ),
]
Template = Annotated[
    str | None, typer.Option("--template", metavar="NAME", help="In place of JOB. `templates` lists them.")
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="NAME", help="A model that cross-check asks. Repeatable. Default: all."),
]
InputsFrom = Annotated[
    list[str] | None,
    typer.Option("--inputs-from", metavar="ID", help="A run whose output every call is given. Repeatable."),
]
Reuse = Annotated[
    str | None, typer.Option("--reuse", metavar="ID", help="Take over this run's unchanged results.")
]


@dataclass(frozen=True)
class Basis:
    """What a job builds on."""

    template: str | None = None
    models: list[str] | None = None
    inputs_from: list[str] | None = None
    reuse: str | None = None

    def check(self, path: Path | None, task: str | None, attachments: list[Path] | None) -> None:
        if self.models and self.template != CROSS_CHECK:
            raise InvalidInput(
                f"--model goes with --template {CROSS_CHECK}. Elsewhere, set roles in the job."
            )
        if self.template is None:
            return
        template_path(self.template)
        if path is not None:
            raise InvalidInput(f"There are two jobs: the file {path} and --template. Keep one.")
        if self.template == RECAP and not self.inputs_from:
            raise InvalidInput(f"{RECAP} needs the runs to read. Name each with --inputs-from ID.")
        if task is None and not self.inputs_from and not attachments:
            raise InvalidInput('The template has nothing to work on. Give --task "what to do".')


_NO_BASIS = Basis()


def job_from(
    path: Path | None,
    task: str | None,
    workspace: Path | None,
    access: str | None,
    budget_usd: float | None,
    importer: Importer | None = None,
    *,
    basis: Basis = _NO_BASIS,
) -> Job:
    flags: dict[str, object] = {
        "task": task,
        "workspace": None if workspace is None else {"path": str(workspace.expanduser().resolve())},
        "access": access,
        "budget": None if budget_usd is None else {"usd": budget_usd},
        "inputsFrom": basis.inputs_from or None,
        "reuse": basis.reuse,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    if basis.template is not None:
        return load_job(template_path(basis.template), given, folder=Path())
    if path is not None:
        return load_job(path, given, convert=importer.convert if importer else None)
    if task is None:
        raise InvalidInput('There is no job. Name a job file, or give --task "what to do".')
    return parse_job(given)


def with_additions(
    job: Job, gates: list[str] | None, attachments: list[Path] | None, labels: list[str] | None
) -> Job:
    """These flags add to the job's own: a flag never takes a check away."""
    additions: dict[str, object] = {}
    if gates:
        additions["gates"] = list(dict.fromkeys([*job.gates, *gates]))
    if attachments:
        additions["attachments"] = [
            *job.attachments,
            *({"path": str(path.absolute())} for path in attachments),
        ]
    if labels:
        additions["labels"] = job.labels | labels_in(labels)
    return parse_job(job.model_dump(exclude_unset=True) | additions) if additions else job
