"""Performing one claimed step on this machine: the step's kind says what to do, and these tools do it."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache, partial

from okstra_workers.config.masking import learn_secrets
from okstra_workers.config.settings import Settings
from okstra_workers.forges.access import offers, permits, reach
from okstra_workers.gates.culprits import Patches
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Claim, Report, Work
from okstra_workers.model.calls import CallResult, Spent
from okstra_workers.model.checks import Changes, Collision, Findings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import (
    DeliveryRefused,
    GateUnavailable,
    InvalidInput,
    PatchConflict,
    StoreUnavailable,
    Unreachable,
)
from okstra_workers.model.fields import is_http_url
from okstra_workers.model.job import checks_of, eval_of
from okstra_workers.model.mining import History, Key, PastCommit, Proved
from okstra_workers.model.pins import Request, Setup, WorkspacePin, reach_of
from okstra_workers.model.step import Item, PatchRef, Preflight
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.rules.kinds.item import ItemStep
from okstra_workers.rules.reuse import Reusable, item_key
from okstra_workers.rules.step import Done
from okstra_workers.service.evaluations import loss_of_item, work_of_item
from okstra_workers.service.runs import resume_item, setup_of
from okstra_workers.service.staffing import gate_pin
from okstra_workers.service.submission import submit_item
from okstra_workers.views.printed import way_to_all_of
from okstra_workers.worker.assignment import Assignment
from okstra_workers.worker.custody import Custody
from okstra_workers.worker.disk_watch import DiskWatch
from okstra_workers.worker.evaluating import Evaluating
from okstra_workers.worker.gating import Gating
from okstra_workers.worker.model_call import call_model, failed
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.reports import after_error, masked_report, with_faults
from okstra_workers.worker.scratch import Scratch
from okstra_workers.workspace.checkouts import Workspaces
from okstra_workers.workspace.repository import Login

_BEFORE_A_CALL = (ErrorClass.MACHINE_FAULT, ErrorClass.STORE_UNAVAILABLE, ErrorClass.DATA_LOST)


def _forge_login(settings: Settings, url: str, tenant: str, *, own: bool) -> Login | None:
    """None leaves the fetch to the worker's own git credentials, as for an ssh address."""
    if not (is_http_url(url) and (own or permits(offers(settings), url, tenant))):
        return None
    try:
        reached = reach(settings, url, tenant, own=own)
    except DeliveryRefused:
        return None
    if reached.forge:
        reached.forge.close()
    return reached.url, reached.git_environment


class StepRunner:
    def __init__(
        self, ledger: Ledger, scope: str, settings: Settings, outages: Outages, disks: DiskWatch
    ) -> None:
        learn_secrets(settings)
        self._disks = disks
        self._read = lambda digest: outages.retry(lambda: ledger.texts.read(digest))
        self._scratch = Scratch(settings.state_dir / "scratch")
        self._chunk = lambda digest: outages.retry(lambda: ledger.texts.chunk(digest))
        self._workspaces = Workspaces(
            settings.state_dir / "workspaces",
            self._chunk,
            settings.limits.max_workspace_mb,
            partial(_forge_login, settings, own=bool(scope)),
        )
        self._tools_for = partial(
            _Tools,
            settings=settings,
            workspaces=self._workspaces,
            scratch=self._scratch,
            moves=ledger.moves(scope),
            read=self._read,
            chunk=self._chunk,
            outages=outages,
            disks=disks,
            items=_ItemStarter(ledger, scope),
        )

    def setup_of(self, work: Work) -> Setup:
        return setup_of(work.state, self._read)

    def perform(self, claim: Claim, custody: Custody) -> Report:
        """What it made on disk is left for the `custody` to remove."""
        try:
            tools = self._tools_for(claim.ticket, claim.work, self.setup_of(claim.work), custody)
            result, findings = tools.perform()
            if notices := tools.setup.workspace and self._workspaces.notices(tools.workspace):
                result = result.model_copy(update={"notices": [*result.notices, *notices]})
            report = Report(ticket=claim.ticket, result=result, findings=findings)
            report = with_faults(report, custody, self._disks)
        except Exception as error:
            if isinstance(error, Unreachable) and not isinstance(error, StoreUnavailable):
                raise
            report = after_error(error, claim.ticket, custody, self._disks)
        if not custody.has_called and (claim.work.tries.kept or report.result.error_class in _BEFORE_A_CALL):
            report = report.model_copy(update={"uncalled": True})
        return masked_report(custody.completed(report))

    def make_room(self) -> None:
        self._workspaces.make_room()

    def close(self) -> None:
        self._workspaces.close()
        self._scratch.remove()


class _ItemStarter:
    """Starts the run of one item of a batch, and reads what it did."""

    def __init__(self, ledger: Ledger, scope: str) -> None:
        self._ledger = ledger
        self._scope = scope
        # Every item of a batch needs these, and both grow with the batch.
        recent, read = lru_cache(maxsize=4), ledger.texts.read
        self._request = recent(lambda digest: Request.model_validate_json(read(digest)))
        self._earlier = recent(lambda digest: Reusable.model_validate_json(read(digest)))

    def start(self, work: Work, setup: Setup, item: Item) -> CallResult:
        """Safe to repeat: an item is started, or taken up again, once in each epoch of its batch."""
        assert isinstance(work.step, ItemStep)
        if work.child:
            child = self._ledger.reads.stored_summary(work.child).run
            if child.batch_epoch == work.epoch or child.failure is None:
                return CallResult()
            if eval_of(setup.job) and (lost := loss_of_item(self._ledger, child.id)):
                return CallResult(text=lost.model_dump_json())
            if child.failure.resumable:
                resume_item(self._ledger, child.id)
                return CallResult()
        batch = self._request(work.state.request)
        earlier = self._earlier(batch.reusable).items.get(item_key(item.values)) if batch.reusable else None
        run_id = f"{work.run_id}.{item.number}" + (f".{work.epoch}" if work.child else "")
        try:
            request = work.step.request(batch, setup, self._ledger.texts.read)
            submit_item(self._ledger, run_id, self._scope, request, work, earlier)
        except InvalidInput as error:
            return CallResult(error_class=ErrorClass.BAD_ITEM, message=str(error))
        return CallResult()

    def work_of(self, run_id: str) -> tuple[str, Spent]:
        return work_of_item(self._ledger, run_id)


@dataclass(frozen=True)
class _Tools(Assignment):
    """The `Tools` of the rules."""

    items: _ItemStarter

    def perform(self) -> Done:
        try:
            return self.work.step.perform(self)
        except GateUnavailable as error:
            if self.monitor.stopping.is_set():
                return failed(ErrorClass.CANCELLED, error), None
            if is_machine_fault(error):
                raise
            message = self._with_way_to(error.output, str(error))
            return CallResult(
                error_class=ErrorClass.GATE_UNAVAILABLE, message=message, log=error.output
            ), None
        except PatchConflict as conflict:
            names = [patch.packet_id for patch in self.patches]
            collision = Collision(
                later=names[conflict.later],
                touching=[names[index] for index in conflict.earlier],
                before=names[: conflict.later],
                paths=conflict.paths,
            )
            return failed(ErrorClass.PATCH_CONFLICT, conflict), Findings(collision=collision)

    def _with_way_to(self, log: str, message: str) -> str:
        """Where the message has only the end of what goes into this attempt's log."""
        is_whole = log.strip() in message
        return message if is_whole else f"{message}\n{way_to_all_of(self.ticket.run, self.ticket.attempt)}"

    def call_model(self) -> Done:
        return call_model(self)

    def pin_workspace(self) -> WorkspacePin:
        job, caller = self.setup.job, self.setup.caller
        assert job.workspace
        delivered_for = caller.owner if job.deliver else None
        return self.workspaces.pin_ref(
            job.workspace, caller.allowed_repos, job.protected_paths, delivered_for, reach_of(job)
        )

    def list_files(self) -> Collection[str]:
        with self.workspaces.pinned(self.workspace) as tree:
            return tree.paths()

    def combine_patches(self) -> Changes:
        return self.workspaces.combine(self.workspace, self.patch_texts())

    def start_item(self, item: Item) -> CallResult:
        return self.outages.retry(lambda: self.items.start(self.work, self.setup, item))

    def work_of_item(self, run_id: str) -> tuple[str, Spent]:
        return self.outages.retry(lambda: self.items.work_of(run_id))

    def try_environment(self) -> Done:
        projects, notices, log = self.workbench.try_environment()
        if projects != self.setup.projects:  # A set-up has failed.
            self.require_sound_disks("\n".join(notices))
            notices[-1] = self._with_way_to(log, notices[-1])
        return CallResult(text=json.dumps(projects), notices=notices, log=log), None

    def try_gate(self, name: str, *, with_baseline: bool) -> Done:
        pin = None
        if name not in checks_of(self.setup.job):
            self.workbench.try_gate(name)
            pin = gate_pin(name, self.settings.gates[name])
        baseline = self._gating(name, []).baseline() if with_baseline else None
        return CallResult(text=Preflight(pin=pin, baseline=baseline).model_dump_json()), None

    def run_gate(self, name: str, *, find_culprits: bool) -> Done:
        patches = Patches.of(self.work.inputs) if find_culprits else None
        ran = self._gating(name, self.patches).prove(patches, may_guess=self.work.step.round == 1)
        unconfined = f"Gate '{name}' ran without a sandbox, with all the rights of the worker's user."
        result = CallResult(log=ran.whole_output, notices=[] if ran.sandboxed else [unconfined])
        return result, Findings(gate=ran.model_copy(update={"whole_output": ""}))

    def read_history(self) -> tuple[History, list[str]]:
        return self._evaluating.history()

    def prove_commit(self, commit: PastCommit, broken_projects: Collection[str]) -> Proved:
        return self._evaluating.prove(commit, broken_projects)

    def grade(self, key: Key, patch: str) -> tuple[bool, str | None]:
        return self._evaluating.grade(key, patch)

    @property
    def _evaluating(self) -> Evaluating:
        return Evaluating(self.workbench, self.require_sound_disks)

    def _gating(self, name: str, patches: list[PatchRef]) -> Gating:
        self.show_command(self.workbench.gate(name).line)
        return Gating(self.workbench, name, patches, self.read, self.require_sound_disks)
