"""The pauses that are worth a person's look, away from the fleet's page."""

from collections.abc import Sequence

from okstra_workers.model.accounts import AccountRecord
from okstra_workers.model.listings import BacklogCause
from okstra_workers.model.receipt import Summary
from okstra_workers.service.protocol import Operations
from okstra_workers.views.waiting import pauses_among


def pauses_holding(operations: Operations, waiting: Sequence[Summary | BacklogCause]) -> list[AccountRecord]:
    """The accounts whose pauses any of them names as its cause."""
    paused = [pause for each in waiting for pause in each.waiting_pauses]
    return [account for account in operations.accounts() if pauses_among(paused, [account])] if paused else []


def lasting_pauses(operations: Operations) -> list[AccountRecord]:
    """Those that hold back the caller's steps. A rate limit ends before anyone could act on it."""

    def lasting(accounts: list[AccountRecord]) -> list[AccountRecord]:
        return [each for each in accounts if any(pause.cause != "rate_limit" for pause in each.pauses)]

    if not lasting(operations.accounts()):
        return []  # The backlog is dearer to read.
    causes = [cause for line in operations.fleet().backlog for cause in line.causes]
    return lasting(pauses_holding(operations, causes))
