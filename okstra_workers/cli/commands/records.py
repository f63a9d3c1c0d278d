"""Working on the ledger's records: `errors`, `audit`, `export`, `import` and `prune`."""

import re
import sys
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import RedisTarget, Target
from okstra_workers.cli.options import Json, RunId, argument, option
from okstra_workers.diagnostics import bug_reports, filing, triage
from okstra_workers.diagnostics.audit import Audit, Finding, audit_of
from okstra_workers.diagnostics.bug_reports import ErrorGroup
from okstra_workers.embedded.shrinking import rewrite_journal
from okstra_workers.ledger.controls import unknown_run
from okstra_workers.ledger.database import Database
from okstra_workers.ledger.stores import is_embedded_server
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service import out_files
from okstra_workers.service.archive_files import KIND, MANIFEST
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import prune_runs, why_it_stays
from okstra_workers.views import format
from okstra_workers.views.cells import one_line
from okstra_workers.worker.spool import Spool
from okstra_workers.workspace.cache import clear_unused

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SIGHTINGS_SHOWN = 10


class Action(StrEnum):
    BUNDLE = "bundle"
    PLAN = "plan"
    SUBMIT = "submit"


def errors(
    action: Annotated[
        Action | None,
        argument("bundle|plan|submit", "What to do with the failures. Without it, they are listed."),
    ] = None,
    *,
    since: Annotated[
        str | None, option("--since AGE", "Only runs submitted since: 12h, 7d or a date.")
    ] = None,
    out: Annotated[Path | None, option("--out FILE", "For bundle: the ZIP file to write.")] = None,
    repo: Annotated[str | None, option("--repo OWNER/NAME", "For submit: where to file.")] = None,
    approve: Annotated[
        str | None, option("--approve CODE", "For submit: the code shown with the text.")
    ] = None,
    as_json: Json = False,
    target: Target,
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
    groups = _groups(target, _moment(since) if since is not None else None)
    if action is None:
        _list_errors(groups, as_json)
    elif out is not None:
        _bundle(groups, out)
    elif destination:
        _submit(groups, destination, approve, target.settings.state_dir)
    else:
        _plan(groups, as_json)


def _moment(since: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+)([smhdw])", since):
            return datetime.now(UTC) - timedelta(seconds=int(age[1]) * _SECONDS[age[2]])
        moment = datetime.fromisoformat(since)
    except (ValueError, OverflowError):
        raise InvalidInput(f"--since {since} is no age or date. Write 12h, 7d or 2026-01-31.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _groups(target: Target, since: datetime | None) -> list[ErrorGroup]:
    if not target.has_ledger:
        return []
    with target.connect() as connection:
        operations = connection.operations
        found = triage.sightings(operations, since)
        if isinstance(operations, DirectOperations):  # The audit needs the ledger itself.
            found = chain(found, triage.audit_sightings(operations.ledger, since))
        return triage.grouped(found)


def _list_errors(groups: list[ErrorGroup], as_json: bool) -> None:
    if as_json:
        terminal.show_json([group.model_dump(mode="json") for group in groups])
        return
    if not groups:
        terminal.say("No failures.")
    for group in groups:
        terminal.show(
            f"{group.signature}  {group.code} ({group.source}, {group.cause}): "
            f"{group.count}x in {format.counted(group.runs, 'run')}\n"
            f"  {one_line(group.message, 300) or 'No message.'}\n"
            f"  First {group.first_seen:%Y-%m-%d %H:%M}, last {group.last_seen:%Y-%m-%d %H:%M} UTC, "
            f"in run {group.last_run_id}\n"
            f"  {group.remedy}\n"
        )


def _is_bundle(path: Path) -> bool:
    return out_files.is_zip_of(path, "errors.json", "errors.json", "okstra.errors.v1")


def _bundle(groups: list[ErrorGroup], out: Path) -> None:
    out_files.check_replaceable(out, _is_bundle, "a bundle of errors")
    try:
        out_files.replace_file(out, bug_reports.bundle(group.facts() for group in groups))
    except OSError as error:
        raise InvalidInput(f"Could not write {out}: {error.strerror}. Give another --out.") from None
    terminal.say(f"Wrote {out}, with {format.counted(len(groups), 'kind')} of failure.")


def _plan(groups: list[ErrorGroup], as_json: bool) -> None:
    drafts = bug_reports.drafts(group.facts() for group in groups)
    if as_json:
        terminal.show_json([d.model_dump(include={"signature", "title", "body"}) for d in drafts])
    elif drafts:
        terminal.show("\n\n".join(filing.Post(draft, None).shown() for draft in drafts))
    else:
        terminal.say("No defect was seen in two or more runs.")


def _submit(groups: list[ErrorGroup], repo: str, approval: str | None, state_dir: Path) -> None:
    drafts = bug_reports.drafts(group.facts() for group in groups)
    with filing.tracker(repo, state_dir) as tracker:
        posts = [post for draft in drafts if (post := tracker.post_for(draft))]
        if not posts:
            terminal.say("Nothing new to report.")
            return
        text = "\n\n".join([f"Destination: {repo}", *(post.shown() for post in posts)])
        terminal.show(text + "\n")
        _require_approval(digest_of(text)[-12:], approval, repo)
        for post in posts:
            terminal.show(f"Sent: {tracker.send(post)}")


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


def audit(
    run_id: Annotated[str | None, argument("ID", "One run. Default: the whole ledger.")] = None,
    *,
    as_json: Json = False,
    target: Target,
) -> None:
    """Check the record against its invariants. Exits 1 on a breach."""
    found = Audit()
    if run_id is not None:
        target.require_run(run_id)
    if target.has_ledger:
        with target.open_redis() as operations:
            found = audit_of(operations.ledger, run_id)
    if as_json:
        terminal.show_json(found.model_dump(mode="json"))
    else:
        sections = [_section(finding, target) for finding in found.findings]
        terminal.show("\n\n".join([*sections, _closing_line(found)]))
    if found.breaches:
        raise typer.Exit(1)


def _section(finding: Finding, target: Target) -> str:
    if finding.kind == "todo":
        title = f"To do: {finding.summary}"
    elif finding.kind == "defect":
        title = f"Defect in {len(finding.run_ids)} runs: {finding.rule}. {finding.summary}"
    else:
        where = f"run {finding.run_ids[0]}" if finding.run_ids else "the ledger"
        title = f"State of {where}: {finding.rule}. {finding.summary}"
    lines = [f"{one.run_id or 'ledger'}: {one.message}" for one in finding.sightings[:_SIGHTINGS_SHOWN]]
    if finding.kind == "todo":
        lines = [
            f"{line} To answer: {target.command_line('answer', str(one.run_id))}"
            for line, one in zip(lines, finding.sightings, strict=False)
        ]
    if more := len(finding.sightings) - len(lines):
        lines.append(f"and {more} more, which --json lists")
    return "\n".join([one_line(title), *(f"  {one_line(line)}" for line in lines)])


def _closing_line(found: Audit) -> str:
    broken = len(found.breaches)
    verdict = f"{broken} invariant{'s are' if broken > 1 else ' is'} broken" if broken else "no breach"
    return f"Checked {format.counted(found.runs, 'run')}: {verdict}."


def export(
    run_id: RunId,
    out: Annotated[Path, option("--out FILE", "The archive, such as run.zip.")],
    target: RedisTarget,
) -> None:
    target.require_redis()
    if not target.has_ledger:
        raise unknown_run(run_id)
    out_files.check_replaceable(out, _is_archive, "an archive of a run")
    with target.open_redis() as operations:
        export_run(operations.ledger, run_id, out)
    terminal.say(f"Wrote run {run_id} to {out}. It holds the run's prompts, replies and logs.")


def _is_archive(path: Path) -> bool:
    return out_files.is_zip_of(path, f"{MANIFEST}|sha256/[0-9a-f]+", MANIFEST, KIND)


def import_(
    file: Annotated[Path, argument("FILE", "An archive that `export` wrote.")],
    target: RedisTarget,
) -> None:
    """Restore a run from an archive, and print its id."""
    target.require_redis()
    with open_archive(file) as archive, target.open_redis() as operations:
        if not import_run(operations.ledger, archive):
            terminal.say("The ledger has this run already. Nothing was changed.")
        terminal.show(archive.dumps[0].id)


def _seconds(age: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,7})([smhdw])", age)):
        raise InvalidInput(f"--older-than {age} is not an age. Give a number and s, m, h, d or w, as in 30d.")
    return int(match[1]) * _SECONDS[match[2]]


def _shrink_if_embedded(database: Database, state_dir: Path, seconds: int) -> None:
    if is_embedded_server(database.url, state_dir):
        clear_unused(state_dir / "workspaces", seconds)
        Spool(state_dir / "spool" / "embedded").drop_old()
        with database.redis() as connection:
            rewrite_journal(connection)


def prune(
    older_than: Annotated[str, option("--older-than AGE", "Since the run ended, such as 30d or 12h.")],
    *,
    dry_run: Annotated[bool, option("--dry-run", "List the runs, and remove nothing.")] = False,
    as_json: Json = False,
    target: RedisTarget,
) -> None:
    """Remove ended runs for good, resumable ones too, and print their ids. Uploads that are as old go too.

    Spend totals stay."""
    seconds = _seconds(older_than)
    target.require_redis()
    pruned: list[str] = []
    busy: dict[str, str] = {}
    if target.has_ledger:
        with target.open_redis() as operations:
            for run_id, gone in prune_runs(operations.ledger, seconds, dry_run=dry_run):
                if not gone:
                    busy[run_id] = why_it_stays(operations.ledger, run_id)
                    continue
                pruned.append(run_id)
                if not as_json:
                    terminal.show(run_id)
            if not dry_run:
                _shrink_if_embedded(operations.ledger.database, target.settings.state_dir, seconds)
    if as_json:
        terminal.show_json({"dryRun": dry_run, "pruned": pruned, "busy": list(busy)})
        return
    for run_id, reason in busy.items():
        terminal.warn(f"Run {run_id} stays for now: {reason}")
    count = format.counted(len(pruned), "run")
    terminal.say(f"{'Would remove' if dry_run else 'Removed'} {count} that ended over {older_than} ago.")
