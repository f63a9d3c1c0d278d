"""Taking one call's checkpoints: now and then while it runs, and when it has ended."""

import logging
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context

from okstra_workers.config.masking import masked_within
from okstra_workers.ledger.records import Saved
from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Checkpoint, Conversation
from okstra_workers.model.checks import Changes
from okstra_workers.model.errors import Unreachable
from okstra_workers.rules.audit import forbidden_paths
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.worker.assignment import Assignment
from okstra_workers.worker.conversations import Pieces, program_of
from okstra_workers.worker.earlier_work import Earlier
from okstra_workers.workspace.capture import WritableCheckout
from okstra_workers.workspace.restoring import without

log = logging.getLogger(__name__)


class Checkpoints:
    """No failure of its own may cost the call. `checkout` is a writing call's."""

    def __init__(
        self, task: Assignment, call: Call, checkout: WritableCheckout | None, earlier: Earlier
    ) -> None:
        self._task, self._call, self._checkout, self._earlier = task, call, checkout, earlier
        self._pieces = Pieces()
        self._stored = set(earlier.conversation.pieces if earlier.conversation else ())
        """The digests that the ledger holds for the node."""
        self._last: Checkpoint | None = None
        self._record: Mapping[str, bytes] = {}
        self._taking = threading.Lock()
        self._ended = threading.Event()

    @contextmanager
    def periodically(self) -> Iterator[None]:
        ended, seconds = self._ended, self._task.settings.limits.checkpoint_seconds

        def repeat() -> None:
            while not ended.wait(seconds):
                with self._taking:
                    if not ended.is_set():
                        self._store_one()

        if not math.isinf(seconds):
            threading.Thread(
                target=copy_context().run, args=(repeat,), name="checkpoints", daemon=True
            ).start()
        try:
            yield
        finally:
            ended.set()

    def changed_paths(self) -> list[str] | None:
        """So far. None once the call has ended, and during a checkpoint, which may wait for the store."""
        if not (self._checkout and self._taking.acquire(blocking=False)):
            return None
        try:
            return None if self._ended.is_set() else self._checkout.changes_so_far().paths
        finally:
            self._taking.release()

    @property
    def is_busy(self) -> bool:
        return self._taking.locked()

    def await_idle(self) -> None:
        """After the call, and before anything else reads or removes its checkout."""
        with self._taking:
            pass

    def at_the_end(self, changes: Changes | None, *, has_replied: bool) -> None:
        """It is left in custody, and travels with the result."""
        if changes and (transcriber := self._task.monitor.transcriber):
            transcriber.note_changed(changes.paths)
        try:
            self._read_record()
            self._task.custody.saved = self._saved(changes, has_replied=has_replied)
        except Exception as error:
            log.warning("Could not take the call's last checkpoint: %r", error)

    def _store_one(self) -> None:
        try:
            self._read_record()  # First, so that it tells of no edit that the patch lacks.
            changes = self._checkout.changes_so_far() if self._checkout else None
            saved = self._saved(changes)
            if saved and saved.checkpoint != self._last and not self._store(saved):
                self._store(self._saved(changes) or saved)
        except Exception as error:
            level = logging.DEBUG if isinstance(error, Unreachable) else logging.WARNING
            log.log(level, "Could not take a checkpoint, and will try again: %r", error)

    def _store(self, saved: Saved) -> bool:
        checkpoint = saved.checkpoint
        if self._last and self._last.patch == checkpoint.patch:
            saved = saved.model_copy(update={"patch": ""})
        self._stored, self._last = set(), None  # Without an answer, what the ledger holds is unknown.
        if is_stored := self._task.moves.checkpoint(self._task.ticket, saved):
            self._stored, self._last = (
                set(saved.conversation.pieces if saved.conversation else ()),
                checkpoint,
            )
        return is_stored

    def _read_record(self) -> None:
        try:
            self._record = runtime_of(self._call.model).conversation(self._call) or self._record
        except Exception as error:  # The files are still worth keeping.
            log.warning("Could not read the call's conversation: %r", error)

    def _saved(self, changes: Changes | None, *, has_replied: bool = False) -> Saved | None:
        task, custody, step = self._task, self._task.custody, self._task.work.step
        if self._checkout and not (changes and self._checkout.path.is_dir()):
            return None  # The last one is better than one without its files.
        patch, left_out = self._audited(changes) if changes else ("", [])
        custody.progressed = custody.progressed or bool(self._record) or patch != self._earlier.files.patch
        # A reply is the node's work from now on, even one that added nothing.
        if not (custody.progressed or (has_replied and task.work.checkpoint)):
            return None
        if self._checkout and changes and not has_replied and self._checkout.is_stashed(changes):
            return None
        conversation, pieces = self._conversation(left_out)
        checkpoint = Checkpoint(
            attempt=task.ticket.attempt,
            step=task.work.step_id,
            try_number=step.try_number if isinstance(step, ModelStep) else None,
            patch=digest_of(patch) if patch else None,
            upstream=[each.digest for each in task.patches] if patch else [],
            conversation=digest_of(conversation.model_dump_json()) if conversation else None,
        )
        return Saved(
            checkpoint=checkpoint,
            patch=patch,
            conversation=conversation,
            pieces=pieces,
            usage=task.monitor.usage,
        )

    def _audited(self, changes: Changes) -> tuple[str, list[str]]:
        """The patch that may be kept, and the changed paths that it lacks."""
        forbidden = forbidden_paths(self._task.setup.job, self._task.work.step.packet, changes.paths)
        patch, kept = without(changes.patch, [*forbidden, *changes.escaping_links])
        return patch, sorted(set(changes.paths).difference(kept))

    def _conversation(self, left_out: list[str]) -> tuple[Conversation | None, list[bytes]]:
        call, work, monitor = self._call, self._task.work, self._task.monitor
        before = self._earlier.conversation
        files, pieces = self._pieces.cut(self._record or call.conversation, self._stored)
        if not self._record:  # It has yet to hear this call's prompt.
            unheard = {"files": files, "left_out": sorted({*left_out, *self._earlier.left_out})}
            return before and masked_within(before.model_copy(update=unheard)), pieces
        refused = before.refused_in(work.step_id) if before else []
        conversation = Conversation(
            runtime=call.model.runtime,
            model=call.model_name,
            program=program_of(call.model),
            files=files,
            folder=str(call.cwd),
            step=work.step_id,
            inputs={node.step.node: node.mark for node in work.inputs},
            heard=len(work.told),
            left_out=left_out,
            is_masked=self._pieces.has_masked or bool(before and before.is_masked),
            files_read=sorted({*monitor.files_read, *(before.files_read if before else ())}),
            unseen_reads=monitor.unseen_reads or bool(before and before.unseen_reads),
            refused_edits=sorted({*monitor.refused_edits, *refused}),
        )
        return masked_within(conversation), pieces
