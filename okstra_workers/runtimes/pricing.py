"""The cost of a call whose CLI states none."""

from okstra_workers.contracts.calls import Usage
from okstra_workers.contracts.settings import Price


def priced(usage: Usage, model_id: str | None, price: Price | None) -> Usage:
    if usage.cost_usd is not None:
        return usage
    cost = list_cost(usage, model_id)
    if cost is None and price is not None:
        cost = _configured_cost(usage, price)
    return usage.model_copy(update={"cost_usd": cost})


def list_cost(usage: Usage, model_id: str | None) -> float | None:
    """From the table that ships inside genai-prices."""
    if not model_id:
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens,
        cache_read_tokens=usage.cached_input_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        return float(genai_prices.calc_price(counts, model_id).total_price)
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
