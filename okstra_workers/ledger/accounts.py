"""What the ledger keeps of accounts: their pauses, their plans' windows and their use."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.ledger.database import Database, moment
from okstra_workers.model.accounts import AccountPause, AccountUse, PlanWindow
from okstra_workers.model.base import Document


class _Day(AccountUse):
    measured: int
    age: int
    """In days."""


class ModelUse(Document):
    account: str
    name: str
    vendor_model: str
    days: list[_Day]


class StoredAccounts(Document):
    pauses: list[AccountPause]
    windows: list[tuple[str, PlanWindow]]
    """Each with its account."""
    uses: list[ModelUse]


def _pause(limit: dict[str, Any]) -> AccountPause:
    return AccountPause(
        account=limit["name"],
        vendor_model=limit.get("model"),
        cause="overage" if limit.get("overage") else limit["errorClass"],
        message=limit["message"],
        since=moment(limit["since"]),
        until=moment(limit["ends"]),
        probing="probe" in limit,
    )


def _window(stored: dict[str, Any]) -> tuple[str, PlanWindow]:
    times = {name: moment(stored[name]) for name in ("resetsAt", "reportedAt") if name in stored}
    return stored["account"], PlanWindow.model_validate(stored | times)


def read_accounts(database: Database) -> StoredAccounts:
    answer = database.call("accounts")
    return StoredAccounts(
        pauses=list(map(_pause, answer["pauses"])),
        windows=list(map(_window, answer["windows"])),
        uses=list(map(ModelUse.model_validate, answer["uses"])),
    )


def lift_pauses(
    database: Database, accounts: Sequence[str], models: Sequence[tuple[str, str]]
) -> list[AccountPause]:
    """All of those accounts', and those of the pairs of account and vendor model. Gives what was in force."""
    return list(map(_pause, database.call("account_resume", accounts=accounts, models=models)["lifted"]))
