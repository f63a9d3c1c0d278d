"""Submitting a revision whose files are a pull request's branch. It needs no folder of its submitter's."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from okstra_workers.config.masking import masked_work
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.attachments import prompt_texts
from okstra_workers.ledger.controls import Kept
from okstra_workers.ledger.delivery_records import Asking
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.job import Budget
from okstra_workers.model.pins import AttachmentPin, Caller, Onto, Request, Revision, Staff, WorkspacePin
from okstra_workers.rules.feedback import ATTACHED, Feedback
from okstra_workers.rules.joint_job import joint_job
from okstra_workers.rules.revised_run import once_committed
from okstra_workers.rules.revising import Committed, EarlierWork
from okstra_workers.service.ended_run import EndedRun
from okstra_workers.service.pinning import attachment_pins
from okstra_workers.service.staffing import staff_of


@dataclass(frozen=True)
class BranchFiles:
    workspace: WorkspacePin
    onto: Onto
    conflicts: Sequence[str] = ()
    markers: int = 0
    """The files in which its merge conflicts, and how many markers that has left."""


class BranchRevising:
    """`run_ids` are one run, or the items that share a pull request."""

    def __init__(self, ledger: Ledger, settings: Settings, run_ids: Sequence[str]) -> None:
        self._ledger, self._settings = ledger, settings
        self._runs = [EndedRun(ledger, run_id) for run_id in run_ids]
        self._first = first = self._runs[0]
        self._is_joint = len(self._runs) > 1
        job = joint_job([each.request.job for each in self._runs]) if self._is_joint else first.request.job
        self.job = job.model_copy(update={"revises": first.id, "reuse": None})
        self.caller = first.request.caller

    def submit(
        self, run_id: str, files: BranchFiles, news: Feedback, allowance: Budget, upload: Upload
    ) -> None:
        """Repeating it starts nothing more."""
        first, instruction = self._first, masked_work(news.instruction)
        attachments, notices = self._attachments(news.attached, upload)
        told = [*first.whole.told, Instruction(text=instruction, at=time.time_ns() // 10**6)]
        work = EarlierWork() if self._is_joint else once_committed(first.work())
        own = {
            "instructions": [instruction],
            "told": len(told),
            "notices": notices + ([] if self._is_joint else first.losses(has_patch=False)),
            "attached": list(news.attached),
            "committed": Committed(instructions=len(told) - 1, markers=files.markers),
            "allowance": allowance,
        }
        stored = work.model_copy(update=own).model_dump_json(exclude_defaults=True)
        chain = [link for each in self._runs for link in each.chain()]
        request = Request(
            job=self.job,
            caller=self.caller,
            staff=self._staff(),
            target=first.request.target,
            workspace=files.workspace,
            attachments=attachments,
            revision=Revision(instruction=instruction, chain=chain, work=digest_of(stored), onto=files.onto),
        )
        seeds = {
            node: first.saved(seed.model_copy(update={"patch": None, "upstream": []}))
            for node, seed in ({} if self._is_joint else first.seeds()).items()
        }
        kept = Kept([stored], sorted(work.texts), told, seeds, seeded_from=first.id)
        scope = run_id if first.whole.run.scope else ""  # An embedded run has a scope of its own.
        self._ledger.controls.submit(run_id, scope, request, kept=kept, asking=Asking(by_following=True))

    def _attachments(self, texts: Mapping[str, str], upload: Upload) -> tuple[list[AttachmentPin], list[str]]:
        """With notices. A job's paths are its submitter's, so what has expired is not read again."""
        earlier = [pin for pin in self._first.request.attachments if not pin.name.startswith(ATTACHED)]
        with Upload(self._ledger.database, Caller()) as probe:
            lost = set(probe.missing(Request(job=self.job, attachments=earlier).chunks))
        held = [pin for pin in earlier if lost.isdisjoint([*pin.chunks, pin.text])]
        notices = [
            f"The attachment {pin.name} has expired, so this revision goes without it."
            for pin in earlier
            if pin not in held
        ]
        contents = [masked_work(text).encode() for text in texts.values()]
        shown = prompt_texts(contents, sum(pin.size for pin in held if pin.text))
        return [*held, *attachment_pins(list(texts), contents, shown, upload)], notices

    def _staff(self) -> Staff:
        """The submitter's, but for the models and gates that have since been configured anew."""
        first, staff = self._first, self._first.request.staff
        if first.whole.run.scope:
            own = staff_of(self._settings)
            models = [(name, pin.capability) for name, pin in own.models.items()]
            gates = [(name, pin.capability) for name, pin in own.gate_pins.items()]
        else:
            adverts = [each.advert for each in self._ledger.reads.workers() if not each.advert.scope]
            models = [(name, pin.capability) for advert in adverts for name, pin in advert.models.items()]
            gates = [each for advert in adverts for each in advert.gates.items()]
        fields = {
            "models": {n: pin for n, pin in staff.models.items() if _stands(n, pin.capability, models)},
            "gate_pins": {n: pin for n, pin in staff.gate_pins.items() if _stands(n, pin.capability, gates)},
            "agents": staff.agents | (first.run.setup.agents if first.run else {}),
        }
        return staff.model_copy(update=fields)


def _stands(name: str, capability: str, offered: Sequence[tuple[str, str]]) -> bool:
    return (name, capability) in offered or name not in dict(offered)
