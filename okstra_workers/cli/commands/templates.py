from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.options import Config, Json
from okstra_workers.jobs.templates import NAMES, purpose_of, template_path
from okstra_workers.model.codes import PROGRAM

Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="Absent: list them.")]


def templates(name: Name = None, as_json: Json = False, config: Config = None) -> None:
    """List the job templates, or print one as a job file to copy."""
    if name is not None:
        text = template_path(name).read_text(encoding="utf-8")
        if as_json:
            terminal.show_json({"name": name, "purpose": purpose_of(name), "text": text})
        else:
            terminal.show(text.removesuffix("\n"))
    elif as_json:
        terminal.show_json([{"name": each, "purpose": purpose_of(each)} for each in NAMES])
    else:
        terminal.show(terminal.columns((each, purpose_of(each)) for each in NAMES))
        terminal.say(f'\nTo run one:  {PROGRAM} run --template NAME --task "..." --workspace .')
        terminal.say(f"To copy one: {PROGRAM} templates NAME > job.yaml")
