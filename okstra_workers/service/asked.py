"""What a run was asked, as its receipt shows it."""

from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.job import access_of, checks_of, configured_gates
from okstra_workers.model.outcome import Asked, BudgetRecord
from okstra_workers.model.pins import Request, Setup


def asked_of(run: StoredRun, terms: Setup | Request) -> Asked:
    """Until a run has started, its terms are those of its request."""
    job, started = terms.job, isinstance(terms, Setup)
    if isinstance(terms, Setup):
        names, pins = terms.gates, terms.gate_pins
    else:
        names, pins = configured_gates(job), terms.staff.gate_pins
    limits = run.budget if started else job.budget
    usd, default = run.budget.usd or limits.usd, (run.default_budget or {}).get("limit")
    is_default = default is not None and not (usd and usd <= default)
    budget = BudgetRecord(
        usd=default if is_default else usd,
        is_default=is_default or not (started or usd or run.batch),
        tokens=limits.tokens,
        per_packet_usd=limits.per_packet_usd,
        per_item_usd=job.for_each.per_item_usd if job.for_each else None,
    )
    gates = {name: pins[name].command if name in pins else None for name in names}
    return Asked(
        criteria=job.criteria,
        gates=gates | checks_of(job),
        budget=budget,
        writes=access_of(job) == "write",
        is_typed=job.output_schema is not None,
    )
