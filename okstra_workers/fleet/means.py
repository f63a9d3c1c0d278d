"""An embedded run has no other worker, so it would wait for ever for a model or gate that its own lacks."""

from contextlib import closing

from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.pins import Request
from okstra_workers.contracts.receipt import Summary
from okstra_workers.contracts.settings import Settings
from okstra_workers.fleet.embedded import is_served
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.pipeline.staffing import gates_of
from okstra_workers.server import Server


def require_means(settings: Settings, server: Server, summary: Summary) -> None:
    """Refuse to set a run going again that a worker with these settings could not finish."""
    if summary.finished_at and not (summary.failure and summary.failure.resumable):
        return  # It will not run again, and the ledger says why.
    if is_served(settings, summary.run_id):
        return  # By a worker with settings of its own.
    gates = [name for name in _gates(server, summary.run_id) if name not in settings.gates]
    problems = [*_changed_models(summary, settings), *(Problem(f"gates.{n}", "is missing") for n in gates)]
    if problems:
        raise InvalidInput(
            "This run needs settings that are not as they were. Restore them, or start a new run.", problems
        )


def _changed_models(summary: Summary, settings: Settings) -> list[Problem]:
    served = {(name, model.runtime, model.model_id, model.effort) for name, model in settings.models.items()}
    missing = {
        role.model: ", ".join(filter(None, [role.runtime, role.model_id, role.effort]))
        for role in summary.roles
        if (role.model, role.runtime, role.model_id, role.effort) not in served
    }
    return [Problem(f"models.{name}", f"was {wanted}") for name, wanted in missing.items()]


def _gates(server: Server, run_id: str) -> list[str]:
    ledger = Ledger(server.url)
    with closing(ledger.store):
        glance = ledger.reads.glance(run_id)
        if not glance.run.scope:
            return []  # It is not an embedded run, and is refused for that.
        return gates_of(Request.model_validate_json(ledger.texts.read(glance.state.request)).job)
