from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import saving, terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.contracts.errors import InvalidInput
from okstra_workers.contracts.settings_input import load_settings
from okstra_workers.reports.report import report_of
from okstra_workers.reports.report_html import as_html
from okstra_workers.reports.report_markdown import as_markdown

File = Annotated[Path, typer.Option("--out", metavar="FILE", help="A name that ends in .html or .md.")]
_FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".markdown": as_markdown}


def report(run_id: RunId, out: File, config: Config = None) -> None:
    render = _FORMATS.get(out.suffix.lower())
    if render is None:
        raise InvalidInput(f"--out {out} names no format. End it in .html for a page, or .md for Markdown.")
    with open_run(load_settings(config), run_id) as (_, run):
        receipt = run.receipt()
    text = render(report_of(receipt, datetime.now(UTC)))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        saving.replace_file(out, terminal.as_text(text))
    except OSError as error:
        reason = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"--out {out} cannot be written: {reason}. Name another file.") from error
    terminal.say(f"Wrote {out}")
