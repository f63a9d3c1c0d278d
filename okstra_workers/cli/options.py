"""Options and arguments that several commands share."""

import math
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.model.errors import InvalidInput


def _or_given_earlier(context: typer.Context, path: Path | None) -> Path | None:
    """`--config` may also stand before the command's name."""
    chosen = path or context.find_root().params.get("config")
    return Path(chosen) if chosen else None


def _positive(amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return amount


def _sound_expression(expression: str | None) -> str | None:
    if expression is not None:
        from okstra_workers.cli.fail_if import check

        check(expression)
    return expression


def labels_in(pairs: list[str] | None) -> dict[str, str]:
    labels = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InvalidInput(f"--label {pair} is not KEY=VALUE. Write it as --label team=payments.")
        labels[key] = value
    return labels


Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        callback=_or_given_earlier,
        help="The configuration. Default: $OKSTRA_WORKERS_CONFIG, else your own okstra.toml.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ReceiptJson = Annotated[bool, typer.Option("--json", help="Print the receipt instead of the output.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="A run's label. Repeatable.")
]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Save the output, handoffs, patch and receipt here."),
]
FailIf = Annotated[
    str | None,
    typer.Option(
        "--fail-if",
        metavar="EXPR",
        callback=_sound_expression,
        help="Exit 1 if this JMESPath finds anything in the data. Needs an outputSchema.",
    ),
]
BudgetUsd = Annotated[
    float | None,
    typer.Option("--budget-usd", metavar="N", callback=_positive, help="The run's budget, at list price."),
]
EmbeddedSlots = Annotated[
    int | None,
    typer.Option("--slots", metavar="N", min=1, help="Calls at once, without a fleet. Default: 4."),
]
