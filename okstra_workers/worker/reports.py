"""An attempt's report: masked, and with each fault laid at the right door."""

import logging

from okstra_workers.config.masking import masked, masked_within, masked_work
from okstra_workers.ledger.records import Report, Ticket
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Findings
from okstra_workers.model.codes import ANSWERS, ErrorClass
from okstra_workers.model.errors import MachineFault, StoreUnavailable, WorkspaceUnavailable
from okstra_workers.process.disks import is_machine_fault, speaks_of_no_room
from okstra_workers.runtimes.streams.stored import stream_in
from okstra_workers.worker.custody import Custody
from okstra_workers.worker.disk_watch import DiskWatch

# A disk that takes nothing can end a step in any of these ways.
_MAY_BE_THE_DISKS = frozenset(
    {
        ErrorClass.CRASHED,
        ErrorClass.KILLED,
        ErrorClass.TRUNCATED_OUTPUT,
        ErrorClass.DID_NOT_LAUNCH,
        ErrorClass.BAD_INVOCATION,
        ErrorClass.STALLED,
        ErrorClass.TIMEOUT,
        ErrorClass.WORKSPACE_UNAVAILABLE,
        ErrorClass.GATE_UNAVAILABLE,
        ErrorClass.PATCH_CONFLICT,
    }
)

log = logging.getLogger(__name__)


def with_faults(report: Report, custody: Custody, disks: DiskWatch) -> Report:
    """For an attempt that ran to its end."""
    result = report.result
    if result.error_class in _MAY_BE_THE_DISKS:
        if cause := disks.blame(custody.began, _complaint(result)):
            findings = report.findings if custody.has_called else None
            result = _failed(result, ErrorClass.MACHINE_FAULT, f"{cause}\n{result.message}".strip())
            return Report(ticket=report.ticket, result=result, findings=findings)
    elif custody.has_own_checkout and custody.has_called and result.error_class in (None, *ANSWERS):
        # Only a model that edits or runs commands can be failed by a disk, and still reply.
        return report.model_copy(update={"fault": disks.seen_since(custody.began)})
    return report


def after_error(error: Exception, ticket: Ticket, custody: Custody, disks: DiskWatch) -> Report:
    """For an attempt that raised. A reply that only lacks its checks is kept, for another worker to check."""
    cause = None
    if isinstance(error, StoreUnavailable):
        kind, message = ErrorClass.STORE_UNAVAILABLE, str(error)
    elif isinstance(error, MissingText):
        kind, message = ErrorClass.DATA_LOST, str(error)
    elif isinstance(error, MachineFault):
        kind, message = ErrorClass.MACHINE_FAULT, (cause := str(error))
    elif (cause := disks.blame(custody.began, str(error))) or is_machine_fault(error):
        kind, message = ErrorClass.MACHINE_FAULT, (cause := cause or str(error))
    elif isinstance(error, WorkspaceUnavailable):
        kind, message = ErrorClass.WORKSPACE_UNAVAILABLE, str(error)
    else:
        log.error("Attempt %s could not be made", ticket.attempt, exc_info=error)
        kind, message = ErrorClass.CRASHED, f"The worker failed: {error!r}"
    if not (draft := custody.draft):
        return Report(ticket=ticket, result=CallResult(error_class=kind, message=message))
    if draft.result.error_class != ErrorClass.WORKER_LOST:
        return draft.model_copy(update={"fault": cause})
    return draft.model_copy(update={"result": _failed(draft.result, kind, message)})


def _complaint(result: CallResult) -> str:
    """With the part of its stderr, if any, that says that it had no room."""
    stream = stream_in(result.stream)
    return result.message + next(filter(speaks_of_no_room, stream.stderr() if stream else ()), "")


def _failed(result: CallResult, kind: ErrorClass, message: str) -> CallResult:
    return result.model_copy(update={"error_class": kind.value, "message": message})


def masked_report(report: Report) -> Report:
    """Masking never alters a patch: a file that holds a secret is neither checked out nor captured."""
    result = report.result
    # Only a model writes a reply. Other steps put the worker's own JSON there.
    reply = masked_work(result.text) if report.ticket.model else result.text
    texts = {
        "text": reply,
        "message": masked(result.message),
        "log": masked(result.log),
        "notices": [masked(notice) for notice in result.notices],
    }
    findings = _masked_findings(report.findings) if report.findings else None
    parts = {"result": result.model_copy(update=texts), "findings": findings}
    return report.model_copy(update=parts | {"fault": report.fault and masked(report.fault)})


def _masked_findings(findings: Findings) -> Findings:
    findings = masked_within(findings)
    gate, changes = findings.gate, findings.changes
    if gate:
        gate = gate.model_copy(update={"output": masked(gate.output)})
    if changes:
        changes = changes.model_copy(update={"problems": [masked(each) for each in changes.problems]})
    return findings.model_copy(update={"gate": gate, "changes": changes})
