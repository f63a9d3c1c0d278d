"""One worker's part in the fleet, around Celery's pool: joining, heartbeat, sweeping and leaving."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from okstra_workers.config.logs import name_process
from okstra_workers.config.masking import masked
from okstra_workers.config.settings import Settings, vendor_model_of
from okstra_workers.delivery.courier import Courier
from okstra_workers.forges.access import offers
from okstra_workers.gates.running import sandbox_for, sandbox_for_lines
from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS, hide_password
from okstra_workers.ledger.database import Database
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Advert, Grant, Moved
from okstra_workers.ledger.retention import Retention
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import GateUnavailable, InvalidInput, StoreUnavailable, Unreachable
from okstra_workers.model.step import ANY_WORKER, SANDBOX, gate_capability
from okstra_workers.process.heap import return_free_memory
from okstra_workers.process.keepers import KEEPERS
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker.attempts import Attempts
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.disk_watch import DiskWatch
from okstra_workers.worker.heartbeats import Heartbeats
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.perform import StepRunner
from okstra_workers.worker.replay import Replayer
from okstra_workers.worker.spool import Spool
from okstra_workers.worker.store_watch import StoreWatch
from okstra_workers.worker.telemetry import Telemetry
from okstra_workers.worker.webhooks import WebhookSender

_LONGEST_BEAT_SECONDS = 1.0
_PAUSE_SECONDS = 0.5
_SHORT_PAUSE_SECONDS = 0.1
_POLLS_A_QUEUE_CHECK = 4
_FREE_MEMORY_SECONDS = 1.0
_LEAVING_SECONDS = 0.02
_STORE_PAUSE_SECONDS = 15
_DAY_SECONDS = 24 * 3600

log = logging.getLogger(__name__)


class Broker(Protocol):
    """What a node needs of Celery."""

    def send(self, grants: Sequence[Grant]) -> None: ...

    def some_queue_owners(self) -> list[str]: ...

    def remove_queue(self, worker_id: str) -> None: ...


class Node:
    def __init__(self, broker: Broker, settings: Settings, scope: str) -> None:
        assert settings.redis_url
        self.id = secrets.token_hex(8)
        self.refusal: InvalidInput | None = None
        """Why the worker had to stop, if it had to."""
        self._settings, self._scope = settings, scope
        self._staff = staff_of(settings)
        self._lease_ms = round(settings.limits.lease_seconds * 1000)
        # Without this worker's settings: a producer's job is pinned like that of any bare submitter.
        store = StoreChoice.of(settings.redis_url, settings, is_worker=True)
        self.operations = DirectOperations(settings.redis_url, store=store)
        self._ledger = self.operations.ledger
        self._ledger.database.check_format()
        self._beat_due = threading.Event()
        self._store = StoreWatch(self._ledger.database.stores, self.id, self._beat_due.set)
        try:
            self._ledger.database.stores.outside()  # So that submitters find it.
        except StoreUnavailable as error:
            self._store.failed(error)
        self._moves = self._ledger.moves(scope)
        self._broker = broker
        self._webhooks = WebhookSender(self._ledger.webhooks, scope, settings)
        self._courier = None if scope else Courier.for_fleet(self.operations, settings)  # else its command's
        address = "embedded" if scope else digest_of(hide_password(settings.redis_url))[-16:]
        spool = Spool(settings.state_dir / "spool" / address)
        self.outages = Outages(self._store)
        self._disks = DiskWatch(settings.state_dir, self._beat_due.set)
        self._runner = StepRunner(self._ledger, scope, settings, self.outages, self._disks)
        self.coordinator = Coordinator(self._ledger, scope, self._staff, self._broker.send)
        self._telemetry = Telemetry(self.id, self._runner.setup_of)
        self.attempts = Attempts(
            self.id,
            self._moves,
            self._runner,
            self.coordinator,
            spool,
            self.outages,
            self._disks,
            self._telemetry,
            self._beat_due.set,
        )
        self._replayer = Replayer(
            spool, self._ledger.reads, self._moves, self.coordinator, self.attempts, self.outages
        )
        # Connections of their own: nothing queues before a heartbeat, and each reconnect is noticed.
        # A heartbeat gives up on a dead connection in time to renew the lease on a new one.
        timeout = min(SOCKET_TIMEOUT_SECONDS, max(1, settings.limits.lease_seconds / 3))
        own_database = Database(settings.redis_url, self.outages.watcher(), timeout)
        self._heartbeats = Heartbeats(Moves(own_database, scope), self._lease_ms)
        self._sweeper = Moves(Database(settings.redis_url, self.outages.watcher()), scope)
        self._draining = threading.Event()
        self._left = threading.Event()
        self._heartbeat_thread: threading.Thread | None = None
        self._disconnected = False
        self._out: str | None = None
        self._is_sweeping = False

    @property
    def started(self) -> bool:
        return self._heartbeat_thread is not None

    def start(self, name: str, slots: int, on_left: Callable[[], None]) -> None:
        """Join the fleet. `on_left` is called once the worker has drained and left it."""
        if self.started:
            return
        name_process(workerId=self.id, workerName=name)
        serve = partial(self._serve_until_drained, self._advert(name, slots), on_left)
        self._heartbeat_thread = threading.Thread(target=serve, name="heartbeat", daemon=True)
        self._heartbeat_thread.start()

    def signalled(self) -> None:
        """The first signal drains the worker, and a second hands its calls back."""
        if self._draining.is_set():
            self.attempts.hand_back()
        self._drain()

    def stop_now(self) -> None:
        self._drain()
        self.attempts.hand_back()

    def await_leaving(self) -> None:
        self._drain()
        if self._heartbeat_thread:
            self._heartbeat_thread.join()

    def _drain(self) -> None:
        self._draining.set()
        self._beat_due.set()

    def _advert(self, name: str, slots: int) -> Advert:
        pins, models = self._staff.models.values(), self._settings.models
        accounts = self._settings.accounts.items()
        gates = {name: gate_capability(name) for name in self._settings.gates}
        defined = [pin.capability for pin in self._staff.gate_pins.values()]
        # An embedded worker has no other to defer to.
        refusals = {} if self._scope else self._gate_refusals()
        return Advert(
            id=self.id,
            name=name,
            host=socket.gethostname(),
            pid=os.getpid(),
            scope=self._scope,
            slots=slots,
            lease_ms=self._lease_ms,
            started_at=round(time.time() * 1000),
            offers=dict.fromkeys([ANY_WORKER, SANDBOX, *gates.values(), *defined], "")
            | {pin.capability: pin.account for pin in pins},
            gates=gates,
            refusals=refusals,
            model_names={pin.capability: pin.name for pin in pins},
            vendor_models={pin.capability: vendor_model_of(pin.name, models[pin.name]) for pin in pins},
            # Not in the pins, since a submitter's pin takes the place of the worker's.
            allow_overage={pin.capability: True for pin in pins if models[pin.name].allow_overage},
            caps={account: terms.max_parallel for account, terms in accounts if terms.max_parallel},
            forges=[] if self._scope else offers(self._settings),
            pins={pin.name: pin.model_dump_json() for pin in pins},
        )

    def _gate_refusals(self) -> dict[str, str]:
        refusals = {}
        try:
            sandbox_for_lines()
        except GateUnavailable as refusal:
            log.warning("%s", refusal)
            refusals[SANDBOX] = str(refusal)
        for name, gate in self._settings.gates.items():
            try:
                sandbox_for(name, gate, required=self._settings.require_proven_isolation)
            except GateUnavailable as refusal:
                log.warning("%s", refusal)
                for capability in (gate_capability(name), self._staff.gate_pins[name].capability):
                    refusals[capability] = str(refusal)
        return refusals

    def _serve_until_drained(self, advert: Advert, on_left: Callable[[], None]) -> None:
        interval = min(_LONGEST_BEAT_SECONDS, self._lease_ms / 4000)
        self._guarded(self._replayer.look)
        self._guarded(lambda: self._beat(advert))
        threading.Thread(target=self._housekeeping, name="sweeper", daemon=True).start()
        self._start_loop("webhooks", lambda: self._webhooks.poll(advert.name, self._heartbeats.poll_seconds))
        if courier := self._courier:
            self._start_loop("deliveries", lambda: courier.poll(self._heartbeats.poll_seconds))
        log.info("Worker %s joined with %d slots: %s", advert.name, advert.slots, ", ".join(advert.pins))
        while not self._draining.wait(_SHORT_PAUSE_SECONDS):
            self._beat_due.wait(0 if self._disconnected else interval - _SHORT_PAUSE_SECONDS)
            self._guarded(lambda: self._beat(advert))
        self._finish_calls(advert, interval)
        self._leave(advert.name)
        on_left()

    def _finish_calls(self, advert: Advert, interval: float) -> None:
        log.info("Draining: running calls finish, and no new one starts. A second signal hands them back")
        last_beat = 0.0
        while not (last_beat and self.attempts.idle):
            if time.monotonic() > last_beat + (_SHORT_PAUSE_SECONDS if self._beat_due.is_set() else interval):
                last_beat = time.monotonic()
                self._guarded(lambda: self._beat(advert))
            else:
                time.sleep(_LEAVING_SECONDS)

    def _leave(self, name: str) -> None:
        self._left.set()
        self.outages.given_up.set()
        with suppress(Unreachable):
            self._moves.leave(self.id)
            self._broker.remove_queue(self.id)
        self._guarded(lambda: self._webhooks.close(name))
        if self._courier:
            self._guarded(self._courier.close)
        self._telemetry.close()
        self._runner.close()
        log.info("Worker %s has left the fleet", name)

    def _beat(self, advert: Advert) -> None:
        self._beat_due.clear()
        out = self._why_out(advert.name)
        try:
            reply = self._heartbeats.beat(
                advert.model_copy(update={"out": out}) if out else advert,
                self.attempts.progress(),
                draining=self._draining.is_set(),
                whole=self.outages.settling,
                spooled=self._replayer.waiting,
            )
        except Unreachable as error:
            if not self._disconnected:
                log.warning("%s Calls go on, and their results wait on disk.", error)
            self._disconnected = True
            self.outages.unsettle()
            return
        except InvalidInput as other_format:
            self.refusal = other_format
            self.stop_now()
            return
        if self._disconnected:
            log.info("Redis is back")
        self._disconnected = False
        self.attempts.obey(reply)
        if reply.draining and not self._draining.is_set():
            log.info("The `drain` command was given for this worker")
            self._draining.set()

    def _why_out(self, name: str) -> str | None:
        out = masked(" ".join(filter(None, [self._disks.cause, self._store.cause]))) or None
        if out and out != self._out:
            log.warning("Worker %s is out, and takes no steps until this is mended: %s", name, out)
        elif self._out and not out:
            log.info("Worker %s takes steps again", name)
        self._out = out
        return out

    def _housekeeping(self) -> None:
        """All that may take long, so that none of it delays a heartbeat."""
        self._start_loop("disks", self._watch_disks)
        self._start_loop("store", lambda: self._store.look(self._left))
        self._guarded(self._take_over)
        self._start_loop("second sweeper", self._sweep_meanwhile)
        self._start_loop("replay", self._replay)
        self._start_loop("queues", self._tidy_queues)
        self._start_loop("retention", self._expire_or_wait)
        self._start_loop("memory", self._free_memory)
        self._repeat(self._sweep)

    def _take_over(self) -> None:
        """Deliver what earlier workers on this machine left, before their steps are run again."""
        self._guarded(self._replayer.replay)
        # An embedded run has one worker at a time, so any other is dead.
        for worker_id in self._ledger.reads.worker_ids(self._scope) if self._scope else ():
            if worker_id != self.id:
                self._moves.leave(worker_id)
                self._broker.remove_queue(worker_id)

    def _sweep(self) -> None:
        if not self._store.works.is_set():  # The rules read the store, so others decide.
            self._sweep_once(self._sweeper, decides=False)
            self._left.wait(self._heartbeats.poll_seconds)
            return
        try:
            self._is_sweeping = True
            moved = self._sweep_once(self._sweeper, decides=True)
        finally:
            self._is_sweeping = False
        if not (moved.grants or moved.undecided):
            self._sweeper.await_wake(self._heartbeats.poll_seconds)

    def _sweep_meanwhile(self) -> None:
        """A decision can take long, as when the store has frozen, and leases and deadlines must not wait."""
        if not self._left.wait(2 * self._heartbeats.poll_seconds) and self._is_sweeping:
            self._sweep_once(self._moves, decides=False)

    def _sweep_once(self, moves: Moves, *, decides: bool) -> Moved:
        moved = moves.sweep(self._lease_ms, decides=decides)
        self.coordinator.follow_up(moved)
        for worker_id in moved.dead_workers:
            self._broker.remove_queue(worker_id)
        return moved

    def _watch_disks(self) -> None:
        self._disks.look(self._runner.make_room)
        self._left.wait(_PAUSE_SECONDS)

    def _replay(self) -> None:
        self._left.wait(_SHORT_PAUSE_SECONDS if self.outages.settling else _PAUSE_SECONDS)
        self._replayer.replay()

    def _tidy_queues(self) -> None:
        """A late message, or a sweep whose reply was lost, leaves a dead worker's queue behind."""
        self._left.wait(_POLLS_A_QUEUE_CHECK * self._heartbeats.poll_seconds)
        for worker_id in self._broker.some_queue_owners():
            if not self._ledger.reads.knows_worker(worker_id):
                self._broker.remove_queue(worker_id)

    def _free_memory(self) -> None:
        self._left.wait(_FREE_MEMORY_SECONDS)
        KEEPERS.retire_unused()
        return_free_memory()

    def _expire_or_wait(self) -> None:
        """It goes on while the store is full, since it may free room there."""
        try:
            self._expire()
        except StoreUnavailable:
            self._left.wait(_STORE_PAUSE_SECONDS)

    def _expire(self) -> None:
        age = self._settings.retention_days * _DAY_SECONDS
        retention = Retention(self._ledger.database)
        more = (age and retention.drop_some_bulk(age)) or retention.release_an_upload()
        self._ledger.database.stores.outside()  # It may have been away when this worker started.
        more = retention.delete_some_objects() or more
        self._left.wait(_LEAVING_SECONDS if more else max(_PAUSE_SECONDS, min(age or _DAY_SECONDS, 60)))

    def _start_loop(self, name: str, action: Callable[[], None]) -> None:
        threading.Thread(target=self._repeat, args=(action,), name=name, daemon=True).start()

    def _repeat(self, action: Callable[[], None]) -> None:
        while not self._left.is_set():
            if not self._guarded(action):
                self._left.wait(_PAUSE_SECONDS)

    def _guarded(self, action: Callable[[], object]) -> bool:
        """No failure may end a background thread."""
        try:
            action()
        except StoreUnavailable as error:
            self._store.failed(error)
            return False
        except Unreachable:
            return False
        except Exception:
            log.exception("A background job failed, and will be tried again")
            return False
        return True
