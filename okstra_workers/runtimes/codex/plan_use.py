"""How much of a ChatGPT plan is used, from the `rate_limits` that codex records after each turn."""

from okstra_workers.model.calls import PlanUse
from okstra_workers.runtimes.failures import Failure, overage_failure, timestamp
from okstra_workers.runtimes.values import Json, as_amount, as_count, as_object, as_text

_OF_THE_ACCOUNT = ("codex", "")
_WINDOWS = {300: "five_hour", 1440: "one_day", 10080: "seven_day"}
_NEARLY_ALL = 0.99  # The figure is from before the last turn, and the next is on its way when we see it.


def plan_use_in(limits: Json, model_id: str) -> list[PlanUse]:
    """A limit beside the account's is named after its model, which need not be this one."""
    model_only = as_text(limits.get("limit_id")) not in _OF_THE_ACCOUNT
    if model_only and as_text(limits.get("limit_name")).lower() != model_id.lower():
        return []
    uses = []
    for rank in ("primary", "secondary"):
        window = as_object(limits.get(rank))
        if (percent := as_amount(window.get("used_percent"))) is not None:
            minutes = as_count(window.get("window_minutes"))
            name = _WINDOWS.get(minutes, f"{minutes}_minute" if minutes else rank)
            use = PlanUse(
                window=f"{name}_{model_id}" if model_only else name,
                used=min(percent / 100, 1),
                resets_at=timestamp(window.get("resets_at")),
                model_only=model_only,
                in_overage=percent >= 100 and _has_credits(limits),
            )
            uses.append(use)
    return uses


def overage_ahead(limits: Json, uses: list[PlanUse], model_name: str) -> Failure | None:
    """Without credits nothing can be charged, and the vendor says when to stop."""
    return overage_failure(model_name, uses, _NEARLY_ALL) if _has_credits(limits) else None


def _has_credits(limits: Json) -> bool:
    credits = as_object(limits.get("credits"))
    return bool(credits.get("has_credits") or credits.get("unlimited"))
