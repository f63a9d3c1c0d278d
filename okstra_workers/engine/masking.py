"""Masking an attempt's report, before it is stored anywhere."""

from okstra_workers.contracts.checks import Findings
from okstra_workers.contracts.masking import masked, masked_within, masked_work
from okstra_workers.ledger.records import Report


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
    if report.findings is None and all(text == getattr(result, name) for name, text in texts.items()):
        return report
    findings = _masked_findings(report.findings) if report.findings else None
    return report.model_copy(update={"result": result.model_copy(update=texts), "findings": findings})


def _masked_findings(findings: Findings) -> Findings:
    findings = masked_within(findings)
    gate, changes = findings.gate, findings.changes
    if gate:
        gate = gate.model_copy(update={"output": masked(gate.output)})
    if changes:
        changes = changes.model_copy(update={"problems": [masked(each) for each in changes.problems]})
    return findings.model_copy(update={"gate": gate, "changes": changes})
