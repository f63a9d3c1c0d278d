"""`inputsFrom`: what earlier runs were asked and what they gave, as files for every call."""

from okstra_workers.contracts.callers import Caller
from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.job import MAX_ATTACHMENTS
from okstra_workers.contracts.pins import Request
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.moves import unknown_run

_OUTCOMES = {
    "passed": "passed: its output was verified",
    "unverified": "unverified: nobody checked its output",
    "failed": "failed: the output below is its last, and did not pass",
    "cancelled": "cancelled: the output below is its last, and did not pass",
}


def accounts_of(ledger: Ledger, run_ids: list[str], caller: Caller) -> dict[str, bytes]:
    """By run. Raises InvalidInput with every run that cannot be used."""
    if len(run_ids) > MAX_ATTACHMENTS:
        raise InvalidInput(f"inputsFrom names {len(run_ids):,} runs, and the limit is {MAX_ATTACHMENTS}.")
    accounts, problems = {}, []
    for index, run_id in enumerate(run_ids):
        try:
            accounts[run_id] = _account(ledger, run_id, caller).encode()
        except InvalidInput as error:
            problems.append(Problem(f"inputsFrom[{index}]", error.summary))
    if problems:
        raise InvalidInput("The job's earlier runs cannot be used:", problems)
    return accounts


def _account(ledger: Ledger, run_id: str, caller: Caller) -> str:
    if not caller.sees(ledger.reads.tenant_of(run_id)):
        raise unknown_run(run_id)
    glance = ledger.reads.glance(run_id)
    run, state = glance.run, glance.state
    if run.finished_at is None:
        raise InvalidInput(f"Run {run_id} has not ended. Wait for it, and submit again.")
    if state.output is None:
        raise InvalidInput(f"Run {run_id} ended as {run.status} with no output. Resume it, or leave it out.")
    output = ledger.texts.read(state.output)
    data = ledger.texts.read(state.data) if state.data else ""
    reason = f"\n{run.failure.code}: {run.failure.message}" if run.failure else ""
    sections = {
        "Outcome": _OUTCOMES[run.status] + reason,
        "Its task": Request.model_validate_json(ledger.texts.read(state.request)).job.task,
        "Its output": output,
        "Its data": "" if data.strip() in output else data,
    }
    texts = [f"## {title}\n\n{text.strip()}" for title, text in sections.items() if text]
    return "\n\n".join([f"# Earlier run {run_id}", *texts]) + "\n"
