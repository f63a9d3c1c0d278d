"""The cost of a call whose CLI states none."""

from decimal import Decimal

from okstra_workers.model.calls import Usage
from okstra_workers.model.pins import Price


def priced(usage: Usage, model_id: str | None, price: Price | None, turn_tokens: int | None = None) -> Usage:
    if usage.cost_usd is not None:
        return usage
    cost = list_cost(usage, model_id, turn_tokens)
    if cost is None and price is not None:
        cost = _configured_cost(usage, price)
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


def _configured_cost(usage: Usage, price: Price) -> float:
    millionths = (
        usage.input_tokens * price.input
        + usage.cached_input_tokens * (price.input if price.cached_input is None else price.cached_input)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return millionths / 1_000_000
