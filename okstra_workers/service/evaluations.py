"""Reading an evaluation, and the runs of its items."""

from collections.abc import Iterable

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import StoredAttempt, WholeRun
from okstra_workers.model.calls import Spent, total_usage
from okstra_workers.model.errors import NotFound
from okstra_workers.model.evaluation import Evaluation, Graded
from okstra_workers.model.job import eval_of
from okstra_workers.model.step import ItemEnding
from okstra_workers.rules.advance import loss_of
from okstra_workers.rules.kinds.environment import SetupStep
from okstra_workers.rules.kinds.grade import OfEvaluation
from okstra_workers.rules.kinds.standings import evaluation_in
from okstra_workers.rules.scores import evaluation_of
from okstra_workers.service.runs import for_the_rules, request_of
from okstra_workers.service.unfinished import work_so_far


def read_evaluation(ledger: Ledger, run_id: str) -> Evaluation:
    whole = ledger.reads.whole(run_id, attempts=False)
    job, status, failure = request_of(whole.state, ledger.texts.read).job, whole.run.status, whole.run.failure
    if eval_of(job) is None:
        hint = f"Its batch is {whole.run.batch}." if whole.run.batch else "Its job has no forEach.eval."
        raise NotFound(f"Run {run_id} is no evaluation. {hint}")
    if whole.state.setup is None:
        return evaluation_of(run_id, status, job, None, [], [], failure.message if failure else None)
    run = for_the_rules(whole, ledger.texts.read)
    run.read_together = ledger.texts.read_all
    found = evaluation_in(run, run_id, status, failure)
    ungraded = {
        (step.item.values["commit"], step.item.values["contender"]): child
        for node in whole.nodes.values()
        if isinstance(step := node.step, OfEvaluation) and not node.accepted_text
        if (child := step.run_of(whole.children.get(node.step_id)))
    }

    def with_calls(row: Graded) -> Graded:
        """They are in no figure yet, but have been paid for."""
        child = ungraded.get((row.commit, row.name))
        if child is None:
            return row
        return row.model_copy(update={"run_id": child, **_spent(ledger.reads.whole(child))._asdict()})

    return found.model_copy(update={"runs": list(map(with_calls, found.runs))})


def loss_of_item(ledger: Ledger, run_id: str) -> ItemEnding | None:
    """Where its models have failed a run that has ended, which must then be graded as it stands."""
    whole = ledger.reads.whole(run_id, attempts=False)
    if not (whole.run.failure and whole.state.setup):
        return None
    loss = loss_of(for_the_rules(whole, ledger.texts.read), whole.run.failure)
    return ItemEnding(run=run_id, failure=loss) if loss else None


def work_of_item(ledger: Ledger, run_id: str) -> tuple[str, Spent]:
    """The patch that a run ended with, whatever its status, and what it took."""
    whole, work = ledger.reads.whole(run_id), work_so_far(ledger, run_id)
    for outcome in whole.outcomes.values() if work.left_out else ():
        if outcome.patch:
            ledger.texts.read(outcome.patch)  # Raises if the store lost it, which is no fault of a model's.
    return work.patch, _spent(whole)


def _spent(whole: WholeRun) -> Spent:
    usages = [attempt.usage for attempt in whole.attempts if attempt.paid]
    total = total_usage(usages)
    # Set-ups and baselines are cached, so whoever has a task first would bear them for all.
    own = (attempt for attempt in whole.attempts if not isinstance(whole.steps[attempt.step], SetupStep))
    return Spent(len(usages), total, total.cost_is_complete, _seconds_at_work(own))


def _seconds_at_work(attempts: Iterable[StoredAttempt]) -> float:
    """They come in the order of their starts, and may overlap."""
    total = reached = 0
    for attempt in attempts:
        start = max(attempt.started_at, reached)
        reached = max(attempt.finished_at or start, start)
        total += reached - start
    return total / 1000
