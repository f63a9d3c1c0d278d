from datetime import UTC, date, datetime
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import connect, has_ledger
from okstra_workers.cli.options import Config, Json
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import usage_since
from okstra_workers.service.usage_table import UsageLine, check_grouping, first_day, grouped, usage_csv
from okstra_workers.views import format

Since = Annotated[
    str, typer.Option("--since", metavar="WHEN", help="Whole UTC days, today included; or YYYY-MM-DD.")
]
By = Annotated[
    str, typer.Option("--by", metavar="WHAT", help="model, role, tenant, day, label or label:KEY.")
]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

_HEADINGS = (
    "Passed",
    "Calls",
    "Unreported",
    "Tokens",
    "Cost",
    "Repaired",
    "Escalated",
    "Esc. cost",
    "Per pass",
)
_KEY = (
    "Esc. cost: the escalations that this row's work caused. Per pass: its cost with those, a passed run.\n"
    "Costs are at list price. A + marks a lower bound."
)


def usage(
    *,
    since: Since = "7d",
    by: By = "model",
    as_json: Json = False,
    as_csv: Csv = False,
    config: Config = None,
) -> None:
    if as_json and as_csv:
        raise InvalidInput("--json and --csv are two formats. Give one.")
    check_grouping(by)
    first = first_day(since, datetime.now(UTC).date())
    lines, total = _read(load_settings(config), first, by)
    if as_json:
        rows = [line.model_dump() for line in lines]
        terminal.show_json({"since": first.isoformat(), "by": by, "rows": rows, "total": total.model_dump()})
    elif as_csv:
        terminal.show(usage_csv(lines).removesuffix("\n"))
    elif total.runs:
        heading = (by.partition(":")[0].capitalize(), *_HEADINGS)
        terminal.show(terminal.columns([heading, *map(_row, [*lines, total])], right=range(1, len(heading))))
        terminal.say(f"\nRuns submitted since {first} 00:00 UTC.\n{_KEY}")
    else:
        terminal.say(f"No run was submitted since {first} 00:00 UTC.")


def _read(settings: Settings, first: date, by: str) -> tuple[list[UsageLine], UsageLine]:
    if not has_ledger(settings):
        return grouped([], by)
    with connect(settings) as connection:
        operations = connection.operations
        ledger = operations.ledger if isinstance(operations, DirectOperations) else None
        if ledger is None:
            terminal.warn("Through the API, pruned runs are left out. Give Redis's URL to include them.")
        return grouped(usage_since(operations, ledger, first), by)


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%} of {whole:,}" if whole else "-"


def _row(line: UsageLine) -> tuple[str, ...]:
    tokens = (line.input_tokens, line.cached_input_tokens, line.cache_write_tokens, line.output_tokens)
    per_pass = format.cost(line.cost_per_passed_run_usd, line.cost_per_passed_run_complete)
    return (
        terminal.one_line(line.name, 60),
        f"{line.passed_runs:,}/{line.runs:,}",
        f"{line.calls:,}",
        f"{line.unreported_calls:,}",
        format.count(sum(filter(None, tokens)), line.tokens_complete),
        format.cost(line.cost_usd, line.cost_complete),
        _share(line.repaired, line.work),
        _share(line.escalated, line.packets),
        format.cost(line.escalation_cost_usd, line.escalation_cost_complete) if line.escalated else "-",
        per_pass if line.passed_runs else "-",
    )
