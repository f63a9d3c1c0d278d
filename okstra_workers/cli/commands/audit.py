from contextlib import ExitStack, closing
from typing import Annotated

import typer

from okstra_workers.cli import address, terminal
from okstra_workers.cli.connection import has_ledger
from okstra_workers.cli.options import Config, Json
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.audit import Audit, Finding, audit_of
from okstra_workers.embedded import shared_server
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.service.addresses import is_api

OneRun = Annotated[str | None, typer.Argument(metavar="[ID]", help="One run. Default: the whole ledger.")]
_SIGHTINGS_SHOWN = 10


def audit(run_id: OneRun = None, as_json: Json = False, config: Config = None) -> None:
    """Check the record against its invariants. Exits 1 on a breach."""
    found = _audited(load_settings(config), run_id)
    if as_json:
        terminal.show_json(found.model_dump(mode="json"))
    else:
        terminal.show("\n\n".join([*map(_section, found.findings), _closing_line(found)]))
    if found.breaches:
        raise typer.Exit(1)


def _audited(settings: Settings, run_id: str | None) -> Audit:
    url = address.of_fleet(settings)
    if url and is_api(url):
        raise InvalidInput("`audit` works on Redis itself, not through the API. Give Redis's URL with --url.")
    if not has_ledger(settings):
        if run_id is not None:
            raise NotFound(f"There is no run {run_id}: no run has been made in {settings.state_dir} yet.")
        return Audit()
    with ExitStack() as stack:
        ledger = Ledger(url or stack.enter_context(shared_server(settings.state_dir, terminal.say)).url)
        stack.enter_context(closing(ledger.store))
        return audit_of(ledger, run_id)


def _section(finding: Finding) -> str:
    if finding.kind == "todo":
        title = f"To do: {PROGRAM} answer ID"
    elif finding.kind == "defect":
        title = f"Defect in {len(finding.run_ids)} runs: {finding.rule}. {finding.summary}"
    else:
        where = f"run {finding.run_ids[0]}" if finding.run_ids else "the ledger"
        title = f"State of {where}: {finding.rule}. {finding.summary}"
    lines = [f"{one.run_id or 'ledger'}: {one.message}" for one in finding.sightings[:_SIGHTINGS_SHOWN]]
    if more := len(finding.sightings) - len(lines):
        lines.append(f"and {more} more, which --json lists")
    return "\n".join([terminal.one_line(title), *(f"  {terminal.one_line(line)}" for line in lines)])


def _closing_line(found: Audit) -> str:
    broken = len(found.breaches)
    verdict = f"{broken} invariant{'s are' if broken > 1 else ' is'} broken" if broken else "no breach"
    return f"Checked {found.runs} run{'' if found.runs == 1 else 's'}: {verdict}."
