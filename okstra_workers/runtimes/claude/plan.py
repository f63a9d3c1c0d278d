"""What claude's `rate_limit_event` says of a subscription."""

import re

from okstra_workers.model.calls import PlanUse
from okstra_workers.runtimes.failures import timestamp
from okstra_workers.runtimes.values import Json, as_amount, as_object, as_text

# The windows that limit one family of models, and a word in the ids of those.
_FAMILIES = {"seven_day_opus": "opus", "seven_day_sonnet": "sonnet", "seven_day_overage_included": "fable"}
_WINDOW_NAME = re.compile(r"\w{1,64}", re.ASCII)
_MAX_WINDOWS = 16


def is_for_one_model(limit: Json) -> bool:
    return as_text(limit.get("rateLimitType")) in _FAMILIES


def plan_use_in(limit: Json, model_id: str) -> list[PlanUse]:
    """The windows that concern that model. The event's own fields are of the one nearest its end."""
    windows = {name: as_object(each) for name, each in as_object(limit.get("unifiedWindows")).items()}
    in_overage = limit.get("isUsingOverage") is True or limit.get("overageInUse") is True
    is_rejected = limit.get("status") == "rejected"
    closest = as_text(limit.get("rateLimitType")) or "overage" * in_overage
    windows[closest] = limit | windows.get(closest, {})
    used = {name: as_amount(window.get("utilization")) for name, window in windows.items()}
    if is_rejected:
        used[closest] = max(used[closest] or 0, 1)
    spent = {closest} if is_rejected else set()
    # What may be spent beyond the plan can run out while the plan has room, and then limits nothing.
    apart = {"overage"} if not in_overage else set()
    concerning = {name for name in windows if _FAMILIES.get(name, "") in model_id} - apart | spent
    names = [name for name in windows if _WINDOW_NAME.fullmatch(name) and name in concerning]
    if in_overage and not spent:
        spent = {name for name in names if (used[name] or 0) >= 1} or {closest}
    return [
        PlanUse(
            window=name,
            used=None if (share := used[name]) is None else min(share, 1),
            resets_at=timestamp(windows[name].get("resetsAt")),
            model_only=name in _FAMILIES,
            in_overage=in_overage and name in spent,
        )
        for name in names[:_MAX_WINDOWS]
        if used[name] is not None or name in spent
    ]


def may_bill_overage(limit: Json) -> bool:
    """Where it cannot, the vendor refuses the next request for nothing, or lets the work finish."""
    return limit.get("overageStatus") != "rejected"
