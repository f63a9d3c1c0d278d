"""What `accounts` shows: who shares a vendor's limits, how much is used, and what is paused."""

from datetime import datetime
from typing import Literal

from okstra_workers.model.base import Document
from okstra_workers.model.calls import Usage


class AccountUse(Document):
    """Calls that have ended, of every tenant."""

    calls: int = 0
    usage: Usage = Usage()


class AccountModel(Document):
    name: str
    vendor_model: str
    """Its `model_id`, or what stands for that. Names that share it are paused together."""
    workers: int = 0
    """The live ones that offer it."""
    allow_overage: bool = False
    """On any of those. With none, in this configuration."""
    today: AccountUse | None = None
    week: AccountUse | None = None
    """Both as in the account."""


class PlanWindow(Document):
    """One of a subscription's allowances, as a call last reported it. It is dropped when it resets."""

    window: str
    """The CLI's name for it, such as `five_hour`."""
    vendor_model: str | None = None
    """Set if it limits that model alone."""
    used: float | None = None
    """1 is all of it."""
    resets_at: datetime | None = None
    reported_at: datetime
    in_overage: bool = False


class Paused(Document):
    account: str
    vendor_model: str | None = None
    """Set if that model alone is paused."""


class AccountPause(Paused):
    cause: Literal["rate_limit", "usage_limit", "overage"]
    """`overage` is our own pause, which does not hold models with `allow_overage`."""
    message: str
    """The vendor's words are left out for a token of one tenant."""
    since: datetime
    until: datetime
    probing: bool = False
    """Its time is over, and one call is finding out whether the limit is too."""


class AccountRecord(Document):
    name: str
    models: list[AccountModel]
    running: int
    max_parallel: int | None = None
    today: AccountUse | None = None
    """In UTC. None for a token of one tenant."""
    week: AccountUse | None = None
    """Today and the six days before."""
    windows: list[PlanWindow]
    in_overage: bool = False
    """Whether a window's last report says that use beyond the plan is being paid for."""
    pauses: list[AccountPause]


def pause_subject(account: str, vendor_model: str | None) -> str:
    return f"model '{vendor_model}' on account '{account}'" if vendor_model else f"account '{account}'"
