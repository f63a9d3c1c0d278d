"""Which budgets a run has, and what is said when one of them stops it."""

import math
from collections.abc import Mapping
from typing import Any

from okstra_workers.config.settings import DEFAULT_BUDGET_USD
from okstra_workers.model.calls import Allowance, BudgetLimit, DefaultBudget
from okstra_workers.model.job import Budget, Job, eval_of
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Result
from okstra_workers.rules.step import Terms
from okstra_workers.views import format

OF_A_WHOLE_RUN = frozenset({"default", "usd", "maxBudgetUsd", "tokens", "dailyUsd"})
"""Where one of these stops an item, it is the batch's."""


def _default_usd(limits: Mapping[str, Any]) -> float:
    return float(limits.get("default_budget_usd", DEFAULT_BUDGET_USD))


def default_budget(submitted: Job, setup: Setup) -> DefaultBudget | None:
    """None if the job has a dollar budget of its own, or a ceiling binds it first."""
    usd = _default_usd(setup.limits)
    if submitted.budget.usd or usd >= (setup.job.budget.usd or math.inf):
        return None
    # A forecast holds calls back. That is for a figure that somebody chose, on models that have a cost.
    chosen = "default_budget_usd" in setup.limits
    return DefaultBudget(usd=usd, forecast=chosen and all(pin.reports_cost for pin in setup.models.values()))


def terms_of(submitted: Job, setup: Setup, allowance: Budget | None) -> Terms:
    """An `allowance` is what is left of a budget that earlier runs have drawn on."""
    budget, default = setup.job.budget, default_budget(submitted, setup)
    if allowance and allowance.tokens:
        budget = budget.model_copy(update={"tokens": allowance.tokens})
    if not (allowance and allowance.usd):
        return Terms(budget, default)
    if budget.usd:
        return Terms(budget.model_copy(update={"usd": min(budget.usd, allowance.usd)}), None)
    return Terms(budget, DefaultBudget(usd=allowance.usd, forecast=False))  # Its models may have no price.


def limit_of(allowance: Allowance, setup: Setup) -> BudgetLimit:
    at_ceiling = allowance.kind == "usd" and allowance.limit >= setup.limits.get("max_budget_usd", math.inf)
    return "maxBudgetUsd" if at_ceiling else allowance.kind


def stops_the_run(result: Result) -> bool:
    """Optional work is left out to stay within a budget. Once the budget is overrun, the run stops."""
    allowance = result.exhausted
    if allowance is None or allowance.kind == "perPacketUsd":
        return False
    return not result.final or (allowance.kind == "default" and allowance.left <= 0)


def explain(result: Result, allowance: Allowance, setup: Setup) -> str:
    amount = f"{allowance.limit:,.0f}" if allowance.kind == "tokens" else format.budget(allowance.limit)
    whose = "The batch's" if allowance.in_item else "The run's"
    # The ledger fills in each ID.
    resume, raised = "`okstra-workers resume ID`", "`okstra-workers resume ID --budget-usd N`"
    reuse = "run the job again with `--reuse ID`, which keeps what is finished."
    is_evaluated = bool(eval_of(setup.job) or setup.is_of_the_past)
    reuse = "start another evaluation." if is_evaluated else reuse
    # `resume` refuses a dollar budget that could not be measured.
    is_priced = all(pin.reports_cost for pin in setup.models.values())
    in_its_place = f"{raised} goes on under a dollar budget in its place. Or raise it, and {reuse}"
    # The rest of the run may succeed without this part, and then cannot be resumed.
    for_a_part = (
        f"If the {'batch' if allowance.in_item else 'run'} fails, {raised} goes on without this limit, "
        f"up to N in all. Or raise it, and {reuse}"
    )
    for_a_part = "It is graded as it stands." if is_evaluated else for_a_part
    name, remedy = {
        "default": (
            f"{whose} default budget",
            f"{resume} goes on with another {format.budget(_default_usd(setup.limits))}"
            f"{'; with `--budget-usd N`, up to N in all' if is_priced else ''}. "
            "For new runs, set budget.usd or limits.default_budget_usd (inf lifts it).",
        ),
        "usd": (f"{whose} budget", f"{raised} goes on, up to N in all."),
        "maxBudgetUsd": (f"{whose} budget", f"max_budget_usd allows no more for one run. To go on, {reuse}"),
        "tokens": (f"{whose} budget.tokens", in_its_place if is_priced else f"Raise it, and {reuse}"),
        "perPacketUsd": ("The packet's budget.perPacketUsd", for_a_part),
        "perItemUsd": ("The item's forEach.perItemUsd", for_a_part),
        "dailyUsd": (
            "The token's daily_usd",
            f"{resume} goes on after midnight UTC. A job that sets no budget.usd is also held to that "
            "amount in all, so give it more with `--budget-usd N`.",
        ),
    }[limit_of(allowance, setup)]
    if result.final:
        return f"{name} does not cover it: {result.message} {remedy}"
    return f"{name} of {amount} is spent. {remedy}"


def after_items(count: int) -> str:
    """For a batch that failed, where this many items were stopped by perItemUsd or perPacketUsd."""
    return (
        f"{count:,} reached a budget of {'its' if count == 1 else 'their'} own. `okstra-workers resume "
        "ID --budget-usd N` goes on without that limit, up to N for the whole batch."
    )
