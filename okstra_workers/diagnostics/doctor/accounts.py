"""The pauses that would keep a run waiting."""

import os
import shlex
from contextlib import closing

from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.embedded.shared import shared_server
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.accounts import AccountPause, pause_subject
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.pins import Caller
from okstra_workers.service.accounts import accounts_of
from okstra_workers.views.format import utc_time


def pause_findings(url: str, settings: Settings) -> list[Finding]:
    ledger = Ledger(url)
    with closing(ledger.database):
        accounts = accounts_of(ledger, settings, Caller())
    return [_finding(pause) for account in accounts for pause in account.pauses]


def embedded_pause_findings(settings: Settings) -> list[Finding]:
    """It starts the private server for a moment, unless there has never been a run."""
    if not os.path.lexists(settings.state_dir / "server"):
        return []
    try:
        with shared_server(settings.state_dir, lambda _: None) as server:
            return pause_findings(server.url, settings)
    except OkstraError as error:
        return [Finding("ledger", "problem", str(error), "Runs cannot work until that is done.")]


def _finding(pause: AccountPause) -> Finding:
    subject = pause_subject(pause.account, pause.vendor_model)
    message = f"The {subject} is paused until {utc_time(pause.until)} ({pause.cause}: {pause.message})"
    name = shlex.quote(pause.vendor_model or pause.account)
    remedy = f"Wait, or if the limit has ended early: `{PROGRAM} accounts --resume {name}`."
    return Finding(f"account {pause.account}", "warning", message, remedy)
