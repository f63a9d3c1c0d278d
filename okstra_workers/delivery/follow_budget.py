"""The budgets that a pull request's revisions draw on, as the ledger has them now."""

from okstra_workers.delivery.turn import Turn
from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.following import Following
from okstra_workers.model.job import Budget
from okstra_workers.rules.shared_budget import Pool, spent_in


def pools_of(turn: Turn) -> list[Pool]:
    """The run's own, and its batch's."""
    ledger, own = turn.operations.ledger, turn.progress.following
    run = ledger.reads.head(turn.order.run_id)
    if run.batch is None:
        return [_pool(run, [own])]
    others = [
        each.progress.following
        for each in ledger.deliveries.of_batch(run.batch)
        if each.order.run_id != run.id and (each.order.terms.follow or each.progress.following.spent)
    ]
    batch = _pool(ledger.reads.head(run.batch), [own, *others])
    return [batch] if turn.order.terms.together else [batch, _pool(run, [own])]


def _pool(run: StoredRun, followings: list[Following]) -> Pool:
    limits = [run.budget.usd, (run.default_budget or {}).get("limit")]
    limit = Budget(usd=min(filter(None, limits), default=None), tokens=run.budget.tokens)
    return Pool(run.id, limit, spent_in(run.usage), followings)
