"""What one turn of a delivery does, and what becomes of the delivery when that fails."""

import logging
import random
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import Settings
from okstra_workers.delivery.following import follow
from okstra_workers.delivery.opening import deliver_patches
from okstra_workers.delivery.pacing import Later, Paced, await_turn
from okstra_workers.delivery.reviewing import post_review
from okstra_workers.delivery.turn import Turn, naming_run
from okstra_workers.forges.access import reach
from okstra_workers.forges.forge import Forge
from okstra_workers.ledger.deliveries import Leased, LeaseLost
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Progress
from okstra_workers.model.errors import DeliveryRefused, ForgeAway, InvalidInput, OkstraError, Unreachable
from okstra_workers.model.receipt import Receipt
from okstra_workers.process.own_folder import OwnFolder
from okstra_workers.process.removal import remove_tree
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.targets import check_target
from okstra_workers.views.run import RunView

_LONGEST_WAIT_SECONDS = 300
_OWN_FAULTS = 5
_WAITING = "It is tried again until it answers."


log = logging.getLogger(__name__)


def wait_after(outages: int) -> float:
    return float(min(2 ** min(outages - 1, 20), _LONGEST_WAIT_SECONDS)) * random.uniform(1, 1.1)


class Carrying:
    def __init__(
        self, leased: Leased, operations: DirectOperations, settings: Settings, stopped: threading.Event
    ) -> None:
        self._leased, self._operations, self._settings, self._stopped = leased, operations, settings, stopped
        self._deliveries = operations.ledger.deliveries
        self._progress, self._held = leased.progress, bool(leased.held)

    def make_turn(self, folder: OwnFolder) -> None:
        try:
            with ExitStack() as stack:
                scratch = Path(tempfile.mkdtemp(dir=folder.path()))
                stack.callback(remove_tree, scratch)
                after = self._advance(self._turn(scratch, stack))
        except (LeaseLost, Unreachable):
            raise
        except Later as later:
            self._settle(later.seconds * random.uniform(1, 1.1))
        except ForgeAway as away:
            if away.retry_after:
                self._deliveries.pause(self._leased, away.retry_after)
            self._wait(f"{away} {_WAITING}", away.retry_after)
        except InvalidInput as refusal:
            self._fail(str(refusal))
        except Exception as error:  # Such as a full disk, which another worker may not have.
            if not isinstance(error, OkstraError | OSError):
                log.exception("The delivery of run %s failed", self._leased.order.run_id)
            cause = str(error) if isinstance(error, OkstraError) else f"{type(error).__name__}: {error}."
            if self._progress.outages < _OWN_FAULTS or self._progress.number:
                self._wait(f"{cause} {_WAITING}", getattr(error, "retry_after", None))
            else:
                self._fail(cause)
        else:
            has_waited = (self._progress.note or "").endswith(_WAITING)
            self._settle(after, outages=0, note=None if has_waited else self._progress.note)

    def _turn(self, scratch: Path, stack: ExitStack) -> Turn:
        order = self._leased.order
        reached = reach(self._settings, order.target.url, order.tenant, own=not order.by_fleet)
        if order.to_forge and not reached.forge:
            raise DeliveryRefused(
                f"No [forges.NAME] here serves {order.target.url}. Use `{PROGRAM} deliver {order.run_id}` "
                "with the configuration that the run was submitted with."
            )
        if forge := reached.forge:
            stack.callback(forge.close)
            paced = Paced(forge, partial(self._pace, "writes", forge.write_limits))
            reached = replace(reached, forge=cast(Forge, paced))
        return Turn(order, self._progress, reached, self._operations, self._settings, scratch, self._store)

    def _advance(self, turn: Turn) -> float | None:
        """Gives the seconds until the next turn."""
        order = turn.order
        runs = self._deliverable(turn)
        if self._held or (runs and turn.progress.base is None):
            workspace = self._operations.overview(order.wanted[0]).workspace
            commit = workspace.commit if workspace else None
            (scratch := turn.scratch / "check").mkdir()
            turn.save(base=check_target(order, turn.reach, commit, scratch, turn.progress))
        if self._held:
            self._deliveries.release(self._leased)
            self._held = False
        if runs and turn.reach.forge:  # before any work with git
            await_turn(partial(self._pace, "writes", turn.forge.write_limits), count=False)
        if order.terms.review:
            for run in runs:
                post_review(turn, run.run_id)
            return None
        if runs:
            deliver_patches(turn, runs)
        if not turn.progress.number or self._leased.progress.state == "merged":
            return None
        if not runs:
            await_turn(partial(self._pace, "looks", turn.forge.look_limits), count=True)
        return follow(turn)

    def _deliverable(self, turn: Turn) -> list[Receipt]:
        if self._leased.awaits_approval:
            return []
        in_order = sorted(self._leased.ended, key=lambda run_id: (len(run_id), run_id))  # of items' numbers
        runs = list(map(self._operations.receipt, in_order))
        reasons = {run.run_id: why for run in runs if (why := self._why_not(run))}
        turn.pass_over(reasons)
        return [run for run in runs if run.run_id not in reasons]

    def _why_not(self, run: Receipt) -> str | None:
        order = self._leased.order
        has_work = run.output if order.terms.review else run.patch or run.unfinished_patch or run.revises
        if not RunView(run).succeeded and not (has_work and run.run_id in order.forced):
            on_request = f" To deliver it anyway: `{PROGRAM} deliver {run.run_id} --force`."
            return f"Run {run.run_id} did not pass, so it is not delivered.{on_request if has_work else ''}"
        return None if has_work else f"Run {run.run_id} changed nothing, so there is nothing to deliver."

    def _pace(self, kind: str, limits: Sequence[tuple[int, float]], count: bool) -> float:
        self._check_going()
        return self._deliveries.pace(self._leased, limits, count=count, kind=kind)

    def _store(self, progress: Progress, event: str | None) -> None:
        self._check_going()
        self._deliveries.save(self._leased, progress, event and masked(event))
        self._progress = progress

    def _check_going(self) -> None:
        if self._stopped.is_set():
            raise LeaseLost("The courier has stopped.")

    def _wait(self, cause: str, at_least: float | None) -> None:
        outages, note = self._progress.outages + 1, masked(cause)
        event = note if outages == 1 else None
        self._settle(max(at_least or 0, wait_after(outages)), event, outages=outages, note=note)

    def _fail(self, cause: str) -> None:
        order = self._leased.order
        note = masked(naming_run(cause, [order.run_id, *order.wanted][-1]))
        if self._held:
            self._deliveries.refuse(self._leased, note)
        self._settle(None, f"The delivery failed. {note}", state="failed", note=note, outages=0)

    def _settle(self, after: float | None, event: str | None = None, **changes: object) -> None:
        if event:
            log.info("%s", event)
        self._deliveries.settle(self._leased, self._progress.model_copy(update=changes), after, event)
