"""Groups failures by signature, and says whose fault each is."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from okstra_workers.config.masking import masked
from okstra_workers.diagnostics.audit import audit_of
from okstra_workers.diagnostics.bug_reports import Cause, ErrorGroup, Source
from okstra_workers.diagnostics.scrubbing import scrubbed
from okstra_workers.ledger.database import moment
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import ErrorClass, FailureCode
from okstra_workers.model.errors import NotFound, OkstraError
from okstra_workers.model.listings import MAX_PAGE, RunQuery
from okstra_workers.model.receipt import Summary
from okstra_workers.rules.failures import REMEDIES
from okstra_workers.service.protocol import Operations, every_item, every_run

_REFUSED = "reply_refused"
_STOPPED = {"cancelled", "handed_back", "abandoned"}
_SERVICE = {"connection", "server_error", "overloaded", "rate_limit", "usage_limit"}
# Their messages quote the work, so only the code is kept.
_WORK = {
    *(_REFUSED, "refusal", "empty_reply", "bad_structured_output", "patch_conflict", "loop_detected"),
    *("verification_failed", "escalation_exhausted", "plan_invalid", "items_failed", "bad_item"),
}
_SUMMING_UP = {"packet_failed", "plan_failed", "synthesis_failed", "verifier_unavailable"}
_CODES = {*ErrorClass, *FailureCode, _REFUSED}
_OF_THE_MACHINE = re.compile(
    r"(?i)no space left|permission ?(denied|error)|read-only file|too many open files|out of memory"
    r"|memoryerror|cannot allocate|quota|ENOSPC|EACCES|ENOMEM|command not found"
)
_BAD_FLAG = re.compile(r"(?i)(unknown|unexpected|unrecognized) (option|argument|flag)")
_BY_CAUSE = {
    "defect": "Probably a defect: `okstra-workers errors plan` drafts a report once it recurs.",
    "setup": "Check the worker with `okstra-workers doctor`; `okstra-workers logs ID` has the detail.",
    "service": "The vendor or the network failed. If it lasts, lower max_parallel or name a fallback.",
    "work": "`okstra-workers logs ID` shows what was refused. Sharpen the task, or use a stronger model.",
}


@dataclass(frozen=True)
class Sighting:
    source: Source
    code: str
    message: str
    run_id: str
    at: datetime
    runtime: str | None = None


def sightings(operations: Operations, since: datetime | None) -> Iterator[Sighting]:
    """Run by run. A batch is one run, and its items' calls are read once, through it."""
    for run in every_run(operations, RunQuery(since=since, limit=MAX_PAGE)):
        with suppress(NotFound):  # pruned a moment ago
            yield from _of_run(operations, run)


def _of_run(operations: Operations, run: Summary) -> Iterator[Sighting]:
    if run.failure and run.failure.code not in _STOPPED:
        at = run.finished_at or run.submitted_at
        yield Sighting("run", run.failure.code, run.failure.message, run.run_id, at)
    for call in every_item(lambda cursor: operations.attempts(run.run_id, cursor, MAX_PAGE)):
        if call.status == "failed" and call.error_class not in _STOPPED:
            code, at = call.error_class or _REFUSED, call.finished_at or call.started_at
            yield Sighting("attempt", code, call.message or "", run.run_id, at, call.runtime)


def audit_sightings(ledger: Ledger, since: datetime | None) -> Iterator[Sighting]:
    """A breach is dated by its run, so that a second audit finds no new sighting."""
    for finding in audit_of(ledger).findings:
        for run_id in finding.run_ids if finding.kind == "defect" else ():
            try:
                at = moment(ledger.reads.stored_summary(run_id).run.submitted_at)
            except (OkstraError, ValueError):
                continue  # pruned, or too damaged to date
            if since is None or at >= since:
                yield Sighting("audit", finding.rule, finding.summary, run_id, at)


def cause_of(seen: Sighting) -> Cause:
    if seen.source == "audit":
        return "defect"
    if seen.code in _WORK or seen.code in _SUMMING_UP:
        return "work"
    if seen.code in _SERVICE:
        return "service"
    ours = seen.code == "internal_error" or seen.message.startswith("The worker failed:")
    misread = seen.code in ("crashed", "truncated_output")
    misused = seen.code == "bad_invocation" and _BAD_FLAG.search(seen.message)
    # A `command` model is the user's own program.
    of_adapter = seen.runtime not in (None, "command") and (misread or misused)
    return "defect" if (ours or of_adapter) and not _OF_THE_MACHINE.search(seen.message) else "setup"


def _group_of(seen: Sighting) -> ErrorGroup:
    code = seen.code if seen.source == "audit" or seen.code in _CODES else "unknown"
    cause, pattern = cause_of(seen), ""
    if code in _SUMMING_UP:  # The attempt's own group has the detail.
        inner = next((word for word in re.findall(r"(\w+)[:.]", seen.message) if word in _CODES), "")
        pattern, cause = inner, "work" if inner in _WORK or not inner else "setup"
        cause = "service" if inner in _SERVICE else cause
    elif seen.source == "audit":
        pattern = seen.message  # the rule's own fixed sentence
    elif code not in _WORK and code != "job_invalid":
        pattern = scrubbed(seen.message)
    identity = "\n".join([seen.source, code, seen.runtime or "", cause, pattern.lower().strip("_ ")])
    remedy = REMEDIES.get(pattern if code in _SUMMING_UP else code, _BY_CAUSE[cause])
    return ErrorGroup(
        signature=digest_of(identity)[-12:],
        source=seen.source,
        code=code,
        runtime=seen.runtime,
        cause=cause,
        pattern=pattern,
        count=1,
        runs=1,
        first_seen=seen.at,
        last_seen=seen.at,
        message=masked(seen.message),
        last_run_id=seen.run_id,
        remedy=remedy.replace(" ID", f" {seen.run_id}"),
    )


def grouped(found: Iterable[Sighting]) -> list[ErrorGroup]:
    """The most frequent first. One run's sightings of a fault must come together."""
    groups: dict[str, ErrorGroup] = {}
    counted_run: dict[str, str] = {}
    for new in map(_group_of, found):
        old = groups.get(new.signature)
        is_new_run = counted_run.get(new.signature) != new.last_run_id
        counted_run[new.signature] = new.last_run_id
        if old:
            first = min(old.first_seen, new.first_seen)
            totals = {"count": old.count + 1, "runs": old.runs + is_new_run, "first_seen": first}
            groups[new.signature] = max(old, new, key=lambda each: each.last_seen).model_copy(update=totals)
        else:
            groups[new.signature] = new
    return sorted(groups.values(), key=lambda group: (-group.count, group.signature))
