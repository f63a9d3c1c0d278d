from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import own_files, terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.views.report import report_of
from okstra_workers.views.report_html import as_html
from okstra_workers.views.report_markdown import as_markdown

File = Annotated[Path, typer.Option("--out", metavar="FILE", help="A name that ends in .html or .md.")]
_HTML, _MARKDOWN = (as_html, b"<!-- %s -->"), (as_markdown, b"[//]: # (%s)")
_FORMATS = {".html": _HTML, ".htm": _HTML, ".md": _MARKDOWN, ".markdown": _MARKDOWN}


def report(run_id: RunId, out: File, config: Config = None) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise InvalidInput(f"--out {out} names no format. End it in .html for a page, or .md for Markdown.")
    render, comment = _FORMATS[out.suffix.lower()]
    with open_run(load_settings(config), run_id) as (_, run):
        receipt = run.receipt()
    text = render(report_of(receipt, datetime.now(UTC)))
    own_files.check_replaceable(out, own_files.is_sealed, "a report as this command left it")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        own_files.replace_file(out, own_files.sealed(terminal.as_text(text).encode(), comment))
    except OSError as error:
        reason = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"--out {out} cannot be written: {reason}. Name another file.") from error
    terminal.say(f"Wrote {out}")
