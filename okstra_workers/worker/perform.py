"""Doing one claimed step on this machine."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from okstra_workers.config.masking import learn_secrets, masked, masked_within, masked_work
from okstra_workers.config.settings import Settings
from okstra_workers.gates.running import Gates
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Claim, Report
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Collision, Findings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import GateUnavailable, PatchConflict, Unreachable, WorkspaceUnavailable
from okstra_workers.model.pins import is_attachment_path
from okstra_workers.rules.audit import matching
from okstra_workers.runtimes import CallMonitor
from okstra_workers.service.runs import setup_of
from okstra_workers.worker.assignment import Assignment, Done, Patience, failed
from okstra_workers.worker.items import ItemStarter
from okstra_workers.worker.model_call import ModelCalls
from okstra_workers.workspace import Workspaces

log = logging.getLogger(__name__)


class Performer:
    def __init__(
        self, ledger: Ledger, scope: str, settings: Settings, scratch: Path, patiently: Patience
    ) -> None:
        learn_secrets(settings)
        self._ledger = ledger
        self._settings = settings
        self._patiently = patiently
        self._workspaces = Workspaces(
            settings.state_dir / "workspaces",
            lambda digest: patiently(lambda: ledger.texts.chunk(digest)),
            settings.limits.max_workspace_mb,
        )
        self._gates = Gates(settings)
        self._items = ItemStarter(ledger, scope)
        self._calls = ModelCalls(ledger.moves(scope), settings, self._workspaces, scratch, patiently)

    def draft(self, preview: object) -> Any:
        """Every prompt is made after its claim."""

    def perform(self, claim: Claim, monitor: CallMonitor) -> Report:
        ticket, findings = claim.ticket, None
        try:
            setup = setup_of(claim.work.state, self._read)
            result, findings = self._do(Assignment(claim, setup, monitor, self._read))
            if notices := setup.workspace and self._workspaces.notices(setup.workspace):
                result = result.model_copy(update={"notices": [*result.notices, *notices]})
        except WorkspaceUnavailable as error:
            result = failed(ErrorClass.WORKSPACE_UNAVAILABLE, error)
        except Unreachable:
            raise
        except Exception as error:  # a full disk, say: another worker may do better
            log.exception("Attempt %s could not be made", ticket.attempt)
            result = failed(ErrorClass.CRASHED, f"The worker failed: {error!r}")
        return masked_report(Report(ticket=ticket, result=result, findings=findings))

    def close(self) -> None:
        self._workspaces.close()

    def _do(self, task: Assignment) -> Done:
        try:
            if task.ticket.model:
                return self._calls.call(task, task.setup.models[task.ticket.model])
            if item := task.step.item:
                return self._patiently(lambda: self._items.start(task.work, task.setup, item)), None
            if task.step.stage == "listing":
                return self._list_items(task), None
            if task.step.gate:
                return self._gate(task, task.step.gate)
            if task.step.stage == "combine":
                return CallResult(), Findings(
                    changes=self._workspaces.combine(task.workspace, task.patch_texts())
                )
        except PatchConflict as conflict:
            names = [patch.packet_id for patch in task.patches]
            collision = Collision(
                later=names[conflict.later],
                touching=[names[index] for index in conflict.earlier],
                before=names[: conflict.later],
                paths=conflict.paths,
            )
            return failed(ErrorClass.PATCH_CONFLICT, conflict), Findings(collision=collision)
        job = task.setup.job
        assert job.workspace
        pin = self._workspaces.pin_ref(job.workspace, task.setup.caller.allowed_repos, job.protected_paths)
        return CallResult(text=pin.model_dump_json()), None

    def _list_items(self, task: Assignment) -> CallResult:
        batch = task.setup.job.for_each
        assert batch and batch.glob
        with self._workspaces.checkout(task.workspace) as checkout:
            paths = sorted(matching([batch.glob], list(checkout.files())))
        return CallResult(text=json.dumps([path for path in paths if not is_attachment_path(path)]))

    def _read(self, digest: str) -> str:
        return self._patiently(lambda: self._ledger.texts.read(digest))

    def _gate(self, task: Assignment, name: str) -> Done:
        gate, stop, ran = self._settings.gates[name], task.monitor.stopping, None
        strict = self._settings.require_proven_isolation or task.setup.require_proven_isolation
        strict = strict or task.setup.caller.needs_gate_sandbox
        changed = sorted({path for patch in task.patches for path in patch.paths})

        @contextmanager
        def unpatched() -> Iterator[Path]:
            with self._workspaces.checkout(task.workspace) as original:
                yield original.path

        try:
            with self._workspaces.checkout(task.workspace, task.patch_texts()) as checkout:
                where = (name, gate, checkout.path, task.workspace.digest)
                if task.step.stage == "setup":
                    self._gates.prepare(*where, stop, require_sandbox=strict)
                else:
                    ran = self._gates.run(*where, changed, stop, require_sandbox=strict, unpatched=unpatched)
        except GateUnavailable as error:
            if not stop.is_set():
                return failed(ErrorClass.GATE_UNAVAILABLE, error), None
        if stop.is_set():
            return failed(ErrorClass.CANCELLED, "The gate was stopped."), None
        unconfined = f"Gate '{name}' ran without a sandbox, with all the rights of the worker's user."
        return CallResult(notices=[unconfined] if ran and not ran.sandboxed else []), Findings(gate=ran)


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
