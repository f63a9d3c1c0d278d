"""Loading a run, and what a person can do to one: resume it, or reply to what it waits for."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from okstra_workers.ledger.controls import being_pruned, unknown_run
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import WholeRun
from okstra_workers.model.calls import DefaultBudget
from okstra_workers.model.codes import Awaited
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.pins import Caller, Request, Setup
from okstra_workers.model.step import ReadText, RunState
from okstra_workers.rules import budgets
from okstra_workers.rules.advance import reopen
from okstra_workers.rules.run import Run
from okstra_workers.rules.staffing import budget_problems
from okstra_workers.rules.step import Change


def own_run(ledger: Ledger, caller: Caller, run_id: str) -> str:
    """The same id. Another tenant's run is NotFound, like one that does not exist."""
    if not caller.sees(ledger.reads.tenant_of(run_id)):
        raise unknown_run(run_id)
    return run_id


def request_of(state: RunState, read: ReadText) -> Request:
    return Request.model_validate_json(read(state.request))


@lru_cache(maxsize=64)
def _parsed_setup(stored: str) -> Setup:
    return Setup.model_validate_json(stored)


def setup_of(state: RunState, read: ReadText) -> Setup:
    assert state.setup, "the run has not started"
    return _parsed_setup(read(state.setup))


def for_the_rules(whole: WholeRun, read: ReadText) -> Run:
    setup = setup_of(whole.state, read)
    return Run(whole.state, setup, whole.nodes, read, whole.run.halt, whole.run.unmade, told=whole.told)


def resume(ledger: Ledger, run_id: str, budget_usd: float | None, *, embedded: bool) -> None:
    """Reopen an ended run. One that is still going is left as it is."""
    ledger.database.check_format()
    while True:
        whole = ledger.reads.whole(run_id, attempts=False)
        if whole.run.batch:
            raise Conflict(f"Run {run_id} is an item of a batch. Resume the batch, {whole.run.batch}.")
        if whole.run.imported:
            raise Conflict(f"Run {run_id} was imported, so it cannot be resumed. Run its job with --reuse.")
        if whole.run.pruning:
            raise being_pruned(run_id)
        if bool(whole.run.scope) != embedded:
            where = "embedded mode, without redis_url" if whole.run.scope else "a fleet, with redis_url"
            raise Conflict(f"Run {run_id} was started in {where}. Resume it the same way.")
        if whole.run.finished_at is None and budget_usd is None:
            return
        change = _reopening(ledger, whole, budget_usd)
        if ledger.controls.resume(whole, change, budget_usd, _default_budget(ledger, whole)):
            return


def _default_budget(ledger: Ledger, whole: WholeRun) -> DefaultBudget | None:
    """A stored run may have none, and is then given it."""
    if whole.state.setup is None:
        return None
    run = for_the_rules(whole, ledger.texts.read)
    return budgets.default_budget(run.request.job, run.setup)


def resume_item(ledger: Ledger, run_id: str) -> None:
    while (whole := ledger.reads.whole(run_id, attempts=False)).run.finished_at:
        if ledger.controls.resume(whole, _reopening(ledger, whole, None), None, None):
            return


def _reopening(ledger: Ledger, whole: WholeRun, budget_usd: float | None) -> Change:
    stored = whole.run
    if stored.finished_at is not None and not (stored.failure and stored.failure.resumable):
        ending = stored.failure.code if stored.failure else stored.status
        raise Conflict(f"Run {stored.id} ended as {ending}, so it cannot be resumed. Submit a new job.")
    if whole.state.setup is None:
        return Change()
    run = for_the_rules(whole, ledger.texts.read)
    problems = [] if budget_usd is None else budget_problems(budget_usd, run.setup.limits, run.setup.models)
    if problems:
        raise InvalidInput("The run cannot have that budget.", problems)
    return reopen(run)


def reply(ledger: Ledger, run_id: str, decisions: Mapping[Awaited, Callable[[Run], Change]]) -> None:
    """Give a run what it waits for, if that is one of these."""
    whole = ledger.reads.whole(run_id, attempts=False)
    decide = next((decide for what, decide in decisions.items() if what == whole.run.person), None)
    if decide is None:
        actual = f"it waits for {whole.run.person}" if whole.run.person else f"it is {whole.run.status}"
        raise Conflict(f"Run {run_id} is not waiting for {next(iter(decisions))}: {actual}.")
    if not ledger.controls.answer(whole.run, decide(for_the_rules(whole, ledger.texts.read))):
        raise Conflict(f"Run {run_id} was answered, told or stopped just now. See its status, and try again.")
