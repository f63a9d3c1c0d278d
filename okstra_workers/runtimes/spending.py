"""What a call costs where its CLI does not say, and whether its budgets have that much left."""

import threading
from collections.abc import Callable, Sequence
from decimal import Decimal

from okstra_workers.model.calls import Allowance, Usage
from okstra_workers.model.pins import Price

COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens")
_GRACE_SECONDS = 0.5
_URGENT_SHARE = 1 / 32
_EPSILON = 1e-9


def priced(usage: Usage, model_id: str | None, price: Price | None, turn_tokens: int | None = None) -> Usage:
    if usage.cost_usd is not None:
        return usage
    cost = list_cost(usage, model_id, turn_tokens)
    if cost is None and price is not None:
        millionths = (
            usage.input_tokens * price.input
            + usage.cached_input_tokens * (price.input if price.cached_input is None else price.cached_input)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        )
        cost = millionths / 1_000_000
    return usage.model_copy(update={"cost_usd": cost})


def list_cost(usage: Usage, model_id: str | None, turn_tokens: int | None = None) -> float | None:
    """From the table that ships inside genai-prices.

    A long-context rate goes by the input of one request. For a sum of several, `turn_tokens` is that of each.
    """
    if not model_id:
        return None
    import genai_prices

    whole_input = usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens
    # One turn's share is priced. It has few digits, so that the parts of the input still add up exactly.
    share = Decimal(f"{turn_tokens / whole_input:.6g}") if turn_tokens and whole_input > turn_tokens else 1
    counts = genai_prices.Usage(
        input_tokens=whole_input * share,
        cache_read_tokens=usage.cached_input_tokens * share,
        cache_write_tokens=usage.cache_write_tokens * share,
        output_tokens=usage.output_tokens * share,
    )
    try:
        return float(genai_prices.calc_price(counts, model_id).total_price / share)
    except (LookupError, ValueError):
        return None


def has_list_price(model_id: str | None) -> bool:
    return list_cost(Usage(), model_id) is not None


def split_usage(all_input: int, cached: int, written: int, output: int) -> Usage:
    """For a vendor whose count of the input includes what the cache read and wrote."""
    return Usage(
        input_tokens=max(all_input - cached - written, 0),
        cached_input_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )


def usage_beyond(total: Usage, part: Usage) -> Usage:
    """The tokens that the total has and the part does not."""
    return Usage(**{name: max(getattr(total, name) - getattr(part, name), 0) for name in COUNTS})


def _used(allowance: Allowance, usage: Usage | None) -> float:
    if usage is None:
        return 0
    if allowance.kind == "tokens":
        return usage.input_tokens + usage.cache_write_tokens + usage.output_tokens
    return usage.cost_usd or 0


class Spending:
    """The call's thread tells it the usage, and the heartbeat's what is left."""

    def __init__(self, stopping: threading.Event) -> None:
        self.stopped_by: Allowance | None = None
        self.on_urgent_news: Callable[[], None] = lambda: None
        """Called when other calls should hear of this one's usage before the next heartbeat."""
        self._stopping = stopping
        self._allowances: Sequence[Allowance] = ()
        self._usage: Usage | None = None
        self._told: Usage | None = None
        self._in_grace = False
        self._lock = threading.RLock()

    @property
    def usd_left(self) -> float | None:
        return min((each.left for each in self._allowances if each.kind != "tokens"), default=None)

    def reached(self, usage: Usage | None, share: float = 1) -> Allowance | None:
        """The limit of whose remainder `usage` takes that share or more."""
        return next((each for each in self._allowances if _used(each, usage) >= share * each.left), None)

    def allow(self, allowances: Sequence[Allowance]) -> None:
        with self._lock:
            self._allowances, self._told = allowances, self._usage
            self._review()

    def note(self, usage: Usage) -> None:
        with self._lock:
            before, self._usage = self._usage, usage
            over = self._crossed()
            if over and self._in_grace and _used(over, usage) > _used(over, before):
                self._stop_if_over()
            self._review()
            if over or any(map(self._is_urgent, self._allowances)):
                self.on_urgent_news()

    def _is_urgent(self, allowance: Allowance) -> bool:
        told = _used(allowance, self._told)
        return _used(allowance, self._usage) - told > _URGENT_SHARE * max(allowance.left - told, 0)

    def _crossed(self) -> Allowance | None:
        over = (each for each in self._allowances if _used(each, self._usage) > each.left + _EPSILON)
        return next(over, None)

    def _review(self) -> None:
        """A last turn's usage comes just ahead of its result, so a call that uses no more gets a moment."""
        if self._crossed() and not self._in_grace:
            self._in_grace = True
            timer = threading.Timer(_GRACE_SECONDS, self._stop_if_over)
            timer.daemon = True
            timer.start()

    def _stop_if_over(self) -> None:
        with self._lock:
            over = self._crossed()
            self._in_grace = over is not None
            if over and not self._stopping.is_set():
                self.stopped_by = over
                self._stopping.set()
