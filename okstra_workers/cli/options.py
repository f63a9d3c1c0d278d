"""Options and arguments that several commands share."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from okstra_workers.model.codes import TOKEN_VARIABLE, URL_VARIABLE
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.labels import pair_in


def option(usage: str, text: str, **settings: Any) -> Any:
    """`usage` is as `--help` shows it, such as "--out DIR"."""
    flag, _, metavar = usage.partition(" ")
    return typer.Option(flag, metavar=metavar or None, help=text, **settings)


def argument(metavar: str, text: str, **settings: Any) -> Any:
    return typer.Argument(metavar=metavar, help=text, **settings)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: a parameter whose type is a dataclass gives way to that one's fields."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def flattened(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flattened.__dict__["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return flattened


def _or_earlier_config(context: typer.Context, path: Path | None) -> Path | None:
    """`--config` may also stand before the command's name."""
    chosen = path or context.find_root().params.get("config")
    return Path(chosen) if chosen else None


def _or_earlier_url(context: typer.Context, url: str | None) -> str | None:
    return context.find_root().params.get("url") if url is None else url


def _url_option(text: str) -> Any:
    return option("--url URL", text, callback=_or_earlier_url)


def _positive(amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return amount


def budget_option(text: str) -> Any:
    return option("--budget-usd N", text, callback=_positive)


def _sound_expression(expression: str | None) -> str | None:
    if expression is not None:
        from okstra_workers.rules.fail_if import check

        check(expression)
    return expression


def labels_in(pairs: list[str] | None) -> dict[str, str]:
    labels = {}
    for pair in pairs or []:
        key, value = pair_in(pair)
        if not key or "=" not in pair:
            raise InvalidInput(f"--label {pair} is not KEY=VALUE. Write it as --label team=payments.")
        labels[key] = value
    return labels


Config = Annotated[
    Path | None,
    option(
        "--config FILE",
        "The configuration. Default: $OKSTRA_WORKERS_CONFIG, else your own okstra.toml.",
        callback=_or_earlier_config,
    ),
]
Url = Annotated[
    str | None,
    _url_option(f"The fleet's API or Redis. Default: ${URL_VARIABLE}. The token is ${TOKEN_VARIABLE}."),
]
RedisUrl = Annotated[str | None, _url_option("The fleet's Redis, in place of redis_url.")]
Json = Annotated[bool, option("--json", "Print JSON.")]
ReceiptJson = Annotated[bool, option("--json", "Print the receipt instead of the output.")]
RunId = Annotated[str, argument("ID", "The run's id.")]
EmbeddedSlots = Annotated[
    int | None, option("--slots N", "Calls at once, without a fleet. Default: 4.", min=1)
]
Slots = Annotated[
    int | None,
    option("--slots N", "Calls at once. Default: one for each 512 MiB of free memory, up to 8.", min=1),
]
Checks = Annotated[
    list[str] | None,
    option("--check COMMAND", "A shell line that must exit 0, besides the job's. Repeatable."),
]
SetupLines = Annotated[
    list[str] | None,
    option(
        "--setup COMMAND",
        "A shell line that prepares the environment, or false. Repeatable. Default: chosen.",
    ),
]
CandidatesAtOnce = Annotated[
    bool, option("--candidates-at-once", "Run those tries at once, which is faster and pays for them all.")
]
TestChanges = Annotated[
    str | None,
    option(
        "--test-changes CHOICE",
        "For a patch that needs its own changes to tests: ask, allow or refuse. Default: the job's, or ask.",
    ),
]
KnownFailures = Annotated[
    str | None,
    option(
        "--known-failures CHOICE",
        "allow lets tests that failed before go on failing. Default: the job's, or refuse.",
    ),
]
Attachments = Annotated[
    list[Path] | None,
    option("--attach FILE", "A file that every call is given. Repeatable.", exists=True, dir_okay=False),
]
Labels = Annotated[list[str] | None, option("--label KEY=VALUE", "A run's label. Repeatable.")]
JOB_HELP = "A job file, YAML or JSON; - for stdin. Experimental: an agentlas work order or okstra jobs file."
DelegationPlan = Annotated[
    Path | None, option("--plan FILE", "Experimental: an agentlas work order's delegation plan.")
]


Follow = Annotated[
    bool, option("--follow", "Revise the pull request for red checks, review comments and conflicts.")
]
Draft = Annotated[bool, option("--draft", "Open the pull request as a draft.")]
Review = Annotated[
    int | None, option("--review N", "Post the findings as a review on this pull request.", min=1)
]


@dataclass(frozen=True)
class DeliveryOptions:
    """They add to a job's own `deliver`."""

    pr: Annotated[bool, option("--pr", "Push the patch to a branch, and open a pull request.")] = False
    follow: Follow = False
    draft: Draft = False
    review: Review = None

    def as_fields(self) -> dict[str, object]:
        terms = {"pullRequest": self.pr, "follow": self.follow, "draft": self.draft, "review": self.review}
        given = {name: value for name, value in terms.items() if value}
        return {"deliver": given} if given else {}


@dataclass(frozen=True)
class ResultOptions:
    """How the user asks for a run's result."""

    fail_if: Annotated[
        str | None,
        option(
            "--fail-if EXPR",
            "Exit 1 if this JMESPath finds anything in the data. Needs an outputSchema.",
            callback=_sound_expression,
        ),
    ] = None
    out: Annotated[Path | None, option("--out DIR", "Save the output, handoffs, patch and receipt here.")] = (
        None
    )
    as_json: ReceiptJson = False


def port_option(flag: str, text: str) -> Any:
    return option(f"{flag} PORT", f"{text} 0 picks a free one.", min=0, max=65535)
