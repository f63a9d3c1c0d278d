"""What one call of a model may spend, and what it used and returned."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import ConfigDict, Field, field_validator

from okstra_workers.model.base import Document, empty_list

BudgetLimit = Literal["default", "usd", "maxBudgetUsd", "tokens", "perPacketUsd", "perItemUsd", "dailyUsd"]


class DefaultBudget(Document):
    """The bound on a run whose job sets no `budget.usd`. It counts the costs that are known."""

    usd: float
    """What the run starts with, and what each `resume` from its stop adds."""
    forecast: bool
    """Whether admission weighs calls ahead, as it does for a job's own budget."""


class Allowance(Document):
    """One limit, as it stands for one call."""

    kind: BudgetLimit
    limit: float
    left: float
    """The limit, less what all other calls have used so far. It is in tokens or dollars, like the limit."""
    in_item: bool = False
    """Whether the call is one of a batch's item."""


MAX_REPLY_BYTES = 2 * 1024 * 1024
_LATEST_RESET = 2**32


class Usage(Document):
    """The three input counts do not overlap, and output includes reasoning."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    complete: bool = True
    """False when some of the use went unreported, so that the figures are a lower bound."""
    unpriced: bool = Field(default=False, exclude_if=lambda unpriced: not unpriced)
    """True when the cost leaves out tokens that have no price, so that it is a lower bound."""

    @property
    def lacks_price(self) -> bool:
        """Never for an unfinished count, whose cost may be yet to come. `lacks_price` in Lua must agree."""
        used = self.input_tokens or self.cached_input_tokens or self.cache_write_tokens or self.output_tokens
        return self.unpriced or bool(self.complete and used and self.cost_usd is None)

    @property
    def cost_is_complete(self) -> bool:
        """The one rule by which a cost is exact. Otherwise it is a lower bound, or unknown."""
        return self.complete and not self.lacks_price


def total_usage(usages: Iterable[Usage | None]) -> Usage:
    """Add what is known. None stands for a call that reported nothing."""
    reports = list(usages)
    known = [usage for usage in reports if usage is not None]
    costs = [usage.cost_usd for usage in known if usage.cost_usd is not None]
    return Usage(
        input_tokens=sum(usage.input_tokens for usage in known),
        cached_input_tokens=sum(usage.cached_input_tokens for usage in known),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in known),
        output_tokens=sum(usage.output_tokens for usage in known),
        cost_usd=round(sum(costs), 9) if costs else None,
        complete=len(known) == len(reports) and all(usage.complete for usage in known),
        unpriced=bool(costs) and any(usage.lacks_price for usage in known),
    )


class Spent(NamedTuple):
    """What one run took."""

    calls: int
    usage: Usage
    priced: bool
    """Whether every call had a cost."""
    seconds: float


class PlanUse(Document):
    """How much of one of a subscription's allowances is used, as its CLI reports."""

    window: str
    """The CLI's name for it, such as `five_hour`."""
    used: float | None = None
    """From 0 to 1."""
    resets_at: float | None = None
    """In seconds since the epoch."""
    model_only: bool = False
    """Whether it limits only the call's model, and not its whole account."""
    in_overage: bool = False
    """Whether use beyond it is being paid for."""

    @field_validator("used", "resets_at")
    @classmethod
    def _is_plausible(cls, number: float | None) -> float | None:
        """Anything else counts as not reported. The ledger could not store it, or `accounts` show it."""
        return number if number is not None and 0 <= number < _LATEST_RESET else None


class CallResult(Document):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    text: str = ""
    """The reply; after a failure, whatever part of it arrived. Always encodable as UTF-8."""
    error_class: str | None = None
    message: str = ""
    """The CLI's own words for the failure."""
    retry_at: float | None = None
    """When a limit resets, in seconds since the epoch."""
    model_only: bool = False
    """Whether that limit is on this model alone."""
    avoided_overage: bool = False
    """Whether it was we who stopped the call at that limit, where the vendor might have charged for more."""
    plan_use: list[PlanUse] = empty_list()
    exhausted: Allowance | None = None
    """The budget that stopped the call."""
    usage: Usage | None = None
    model_id: str | None = None
    files_read: list[str] | None = None
    """Paths relative to the checkout. None where the runtime cannot show reads."""
    unseen_reads: bool = False
    """It may have read more, as by a script."""
    refused_edits: list[str] = empty_list()
    """The files that the CLI would not let the model change."""
    notices: list[str] = empty_list()
    log: str = ""
    """In a spool of format 1: the ends of the process's stdout and stderr."""
    stream: bytes = b""
    """All that it printed, masked and compressed. It is stored in place of `log`."""
