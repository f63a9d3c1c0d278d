import re
import sys
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import own_files, terminal
from okstra_workers.cli.connection import connect, has_ledger
from okstra_workers.cli.options import Config, Json
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics import bug_reports, filing, triage
from okstra_workers.diagnostics.error_facts import ErrorGroup, IssueDraft
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.direct import DirectOperations


class Action(StrEnum):
    BUNDLE = "bundle"
    PLAN = "plan"
    SUBMIT = "submit"


Chosen = Annotated[Action | None, typer.Argument(metavar="[bundle|plan|submit]", show_default=False)]
Since = Annotated[
    str | None, typer.Option("--since", metavar="AGE", help="Only runs submitted since: 12h, 7d or a date.")
]
Out = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="For bundle: the ZIP file to write.")]
Repo = Annotated[str | None, typer.Option("--repo", metavar="OWNER/NAME", help="For submit: where to file.")]
Approve = Annotated[
    str | None, typer.Option("--approve", metavar="CODE", help="For submit: the code shown with the text.")
]


def errors(
    action: Chosen = None,
    since: Since = None,
    out: Out = None,
    repo: Repo = None,
    approve: Approve = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Group failures across runs. `bundle` writes them anonymised, `plan` drafts an issue for each
    recurring defect, and `submit` files the drafts through gh, once you approve their text."""
    if (action == Action.BUNDLE) != (out is not None):
        raise InvalidInput("`bundle` and --out go together: errors bundle --out errors.zip")
    if action != Action.SUBMIT and (repo or approve):
        raise InvalidInput("--repo and --approve belong to `errors submit`.")
    if as_json and action in (Action.BUNDLE, Action.SUBMIT):
        raise InvalidInput(f"`errors {action}` prints no JSON. Drop --json.")
    destination = filing.destination(repo) if action == Action.SUBMIT else None
    settings = load_settings(config)
    groups = _groups(settings, _moment(since) if since is not None else None)
    if action is None:
        _list(groups, as_json)
    elif out is not None:
        _bundle(groups, out)
    elif destination:
        _submit(bug_reports.drafts(group.facts() for group in groups), destination, approve, settings)
    else:
        _plan(bug_reports.drafts(group.facts() for group in groups), as_json)


def _moment(since: str) -> datetime:
    units = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
    try:
        if age := re.fullmatch(r"(\d+)([smhdw])", since):
            return datetime.now(UTC) - timedelta(**{units[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(since)
    except (ValueError, OverflowError):
        raise InvalidInput(f"--since {since} is no age or date. Write 12h, 7d or 2026-01-31.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _groups(settings: Settings, since: datetime | None) -> list[ErrorGroup]:
    if not has_ledger(settings):
        return []
    with connect(settings) as connection:
        operations = connection.operations
        found = triage.sightings(operations, since)
        if isinstance(operations, DirectOperations):  # The audit needs the ledger itself.
            found = chain(found, triage.audit_sightings(operations.ledger, since))
        return triage.grouped(found)


def _list(groups: list[ErrorGroup], as_json: bool) -> None:
    if as_json:
        terminal.show_json([group.model_dump(mode="json") for group in groups])
        return
    if not groups:
        terminal.say("No failures.")
    for group in groups:
        terminal.show(
            f"{group.signature}  {group.code} ({group.source}, {group.cause}): "
            f"{group.count}x in {group.runs} run{'s' * (group.runs != 1)}\n"
            f"  {terminal.one_line(group.message, 300) or 'No message.'}\n"
            f"  First {group.first_seen:%Y-%m-%d %H:%M}, last {group.last_seen:%Y-%m-%d %H:%M} UTC, "
            f"in run {group.last_run_id}\n"
            f"  {group.remedy.replace(' ID', f' {group.last_run_id}')}\n"
        )


def _is_bundle(path: Path) -> bool:
    return own_files.is_zip_of(path, "errors.json", "errors.json", "okstra.errors.v1")


def _bundle(groups: list[ErrorGroup], out: Path) -> None:
    own_files.check_replaceable(out, _is_bundle, "a bundle of errors")
    try:
        own_files.replace_file(out, bug_reports.bundle(group.facts() for group in groups))
    except OSError as error:
        raise InvalidInput(f"Could not write {out}: {error.strerror}. Give another --out.") from None
    terminal.say(f"Wrote {out}, with {len(groups)} kind{'s' * (len(groups) != 1)} of failure.")


def _plan(drafts: list[IssueDraft], as_json: bool) -> None:
    if as_json:
        terminal.show_json([d.model_dump(include={"signature", "title", "body"}) for d in drafts])
    elif drafts:
        terminal.show("\n\n".join(filing.Letter(draft, None).shown() for draft in drafts))
    else:
        terminal.say("No defect was seen in two or more runs.")


def _submit(drafts: list[IssueDraft], repo: str, approval: str | None, settings: Settings) -> None:
    with filing.tracker(repo, settings.state_dir) as tracker:
        letters = [letter for draft in drafts if (letter := tracker.letter(draft))]
        if not letters:
            terminal.say("Nothing new to report.")
            return
        text = "\n\n".join([f"Destination: {repo}", *(letter.shown() for letter in letters)])
        terminal.show(text + "\n")
        _require_approval(digest_of(text)[-12:], approval, repo)
        for letter in letters:
            terminal.show(f"Sent: {tracker.send(letter)}")


def _require_approval(code: str, approval: str | None, repo: str) -> None:
    if approval == code:
        return
    if approval is not None:
        raise InvalidInput(
            "Nothing was sent: that code is not of this text and destination. "
            "Run the command without --approve, and read the text again."
        )
    if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty():
        terminal.prompt(f"Send this to {repo}? Type yes: ")
        if sys.stdin.readline().strip().lower() == "yes":
            return
    terminal.say(f"Nothing was sent. To send exactly this text, add: --approve {code}")
    raise typer.Exit(3)
