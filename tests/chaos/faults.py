"""The faults. All come from outside the product, and one counts only if it hit something."""

import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.chaos import jobs
from tests.chaos.calls import CallLog
from tests.chaos.proxy import CALLBACK_MESSAGE, CHECKPOINT, SCRIPTS, STEP_MESSAGE
from tests.chaos.twins import CHECKPOINT_SECONDS
from tests.support.fleet import PATIENCE, until

WEIGHTS = {
    "kill_worker": 3,
    "drain_worker": 2,
    "stop_worker": 2,
    "pause_worker": 1,
    "kill_redis": 2,
    "freeze_redis": 1,
    "kill_cli": 3,
    "drop_message": 3,
    "duplicate_message": 4,
    "drop_callback": 2,
    "lose_reply": 5,
    "lose_checkpoint_reply": 1,
}
STORAGE_WEIGHTS = {"kill_store": 1, "freeze_store": 2, "fill_state_dir": 3, "fill_tmpdir": 2}
_SLOTS = 8
HANDOVER_SECONDS = 1.0
_RECOVERY_SECONDS = 2


@dataclass(frozen=True)
class Cut:
    """A fault that may cut calls off: those of one worker, or the one with this process id."""

    at: float
    worker: str | None = None
    pid: int | None = None
    ended_after: float = 0
    """A call that ended before this had the time to reach the ledger."""


@dataclass
class Filling:
    """A time in which one of a worker's disks was full."""

    place: str
    began: float
    ends: float


class Faults:
    """Each method that has a weight takes a number in [0, 1), and returns whether it found a target."""

    def __init__(self, fleet, proxy, lease, prefix, store=None, disks=None):
        self.cuts, self.fillings, self.standstills, self.drained = [], [], [], set()
        self._log = CallLog(fleet.model)
        self._store, self._disks, self._full = store, disks, {}
        self._fleet, self._proxy, self._lease, self._prefix = fleet, proxy, lease, prefix
        self._places, self._stopped = {}, {}
        self._done, self._traps = Counter(), []

    @property
    def landed(self):
        return self._done + Counter(kind for kind, trap in self._traps if trap.sprung.is_set())

    def start_worker(self, place):
        """A worker has a name of its own, and the folder of the one whose place it takes."""
        name = f"{place}.{len(self._fleet.workers)}"
        model = self._fleet.model.settings(env={"WORKER": name})
        state_dir, tmpdir = (self._fleet.folder / f"{kind}-{place}" for kind in ("state", "tmp"))
        if self._disks and place not in self._places:
            self._disks.mount(state_dir)
            self._disks.mount(tmpdir)
        self._places[place] = self._fleet.start_worker(
            name,
            _SLOTS,
            prefix=[*self._prefix, f"TMPDIR={tmpdir}"] if self._disks else self._prefix,
            wait=False,
            redis_url=self._proxy.url,
            store_url=self._store and self._store.url,
            state_dir=str(state_dir),
            models=dict.fromkeys(jobs.MODELS, model),
            limits={
                "lease_seconds": self._lease,
                "max_attempts": 10,
                "checkpoint_seconds": CHECKPOINT_SECONDS,
            },
        )
        return self._places[place]

    def inject(self, kind, draw):
        outcome = getattr(self, kind)(draw)
        if outcome is True:
            self._done[kind] += 1
        elif outcome:
            self._traps.append((kind, outcome))
        return bool(outcome)

    def tend(self):
        """End the stops and fillings whose time is up. Returns the workers that exited by themselves."""
        for folder, filling in list(self._full.items()):
            if time.time() < filling.ends:
                self._disks.fill(folder)
            else:
                self._disks.free(folder)
                self._full.pop(folder).ends = time.time()
        for place, wakes_at in list(self._stopped.items()):
            if time.monotonic() >= wakes_at:
                self._places[place].signal(signal.SIGCONT)
                del self._stopped[place]
        exited = {place: w for place, w in self._places.items() if w.process.poll() is not None}
        for place in exited:
            self.start_worker(place)
        # A worker refuses to start while Redis is down, and its supervisor starts it again.
        return [worker for worker in exited.values() if "joined with" in worker.log]

    @property
    def all_over(self):
        return not (self._stopped or self._full)

    def _open_calls(self):
        return [call for call in self._log.unended() if self._process_of(call)]

    def _process_of(self, call):
        with suppress(psutil.Error):
            process = psutil.Process(call["pid"])
            return process if str(self._fleet.model.folder) in process.cmdline() else None

    def _busy_place(self, draw):
        busy = {call["worker"] for call in self._open_calls()}
        places = [p for p, worker in self._places.items() if worker.name in busy and p not in self._stopped]
        return places[int(draw * len(places))] if places else None

    def _note_cut(self, place):
        earliest = time.time() - HANDOVER_SECONDS
        for began, ended in reversed(self.standstills):
            if ended >= earliest:
                earliest -= ended - began
        self.cuts.append(Cut(time.time(), worker=self._places[place].name, ended_after=earliest))

    @contextmanager
    def _standstill(self):
        """A time in which results cannot be handed over."""
        began = time.time()
        yield
        self.standstills.append((began, time.time()))

    def kill_worker(self, draw):
        if place := self._busy_place(draw):
            self._places[place].kill()
            self._note_cut(place)
            self.start_worker(place)
        return bool(place)

    def drain_worker(self, draw):
        """With a second signal, which hands its calls back. In an outage that is no better than a kill."""
        place = self._busy_place(draw)
        ends = [ended for _, ended in self.standstills] + [f.ends for f in self.fillings if f.place == place]
        if not place or time.time() < max(ends, default=0) + _RECOVERY_SECONDS:
            return False
        worker = self._places[place]
        worker.signal(signal.SIGTERM)
        until(lambda: "Draining" in worker.log, f"worker {worker.name} to drain")
        worker.signal(signal.SIGTERM)
        worker.process.wait(PATIENCE)
        self.drained.add(worker.name)
        self.start_worker(place)
        return True

    def _stop(self, draw, seconds):
        if place := self._busy_place(draw):
            self._places[place].signal(signal.SIGSTOP)
            self._stopped[place] = time.monotonic() + seconds
        return place

    def stop_worker(self, draw):
        """For longer than its lease."""
        if place := self._stop(draw, self._lease * (1.2 + draw)):
            self._note_cut(place)
        return bool(place)

    def pause_worker(self, draw):
        """For a fifth of its lease, which cuts nothing off."""
        if place := self._stop(draw, 0):
            with self._standstill():
                time.sleep(self._lease / 5)
            self.tend()
        return bool(place)

    def kill_redis(self, draw):
        with self._standstill():
            self._fleet.server.kill()
            time.sleep(draw**3 * 1.3 * self._lease)
            self._fleet.server.start()
        return True

    def freeze_redis(self, draw):
        self._fleet.server.process.send_signal(signal.SIGSTOP)
        with self._standstill():
            time.sleep(draw * 1.5 * self._lease)
        self._fleet.server.process.send_signal(signal.SIGCONT)
        return True

    def kill_store(self, draw):
        with self._standstill():
            self._store.kill()
            time.sleep(draw * 1.3 * self._lease)
            self._store.start()
        return True

    def freeze_store(self, draw):
        self._store.freeze()
        with self._standstill():
            time.sleep(draw * 3 * self._lease)
        self._store.thaw()
        return True

    def _fill(self, kind, draw):
        """In mid-call, and while other faults go on."""
        place = self._busy_place(draw)
        if not place or (folder := self._fleet.folder / f"{kind}-{place}") in self._full:
            return False
        self._full[folder] = Filling(place, time.time(), time.time() + (0.3 + 2 * draw) * self._lease)
        self.fillings.append(self._full[folder])
        self._disks.fill(folder)
        return True

    def fill_state_dir(self, draw):
        return self._fill("state", draw)

    def fill_tmpdir(self, draw):
        return self._fill("tmp", draw)

    def kill_cli(self, draw):
        calls = self._open_calls()
        if process := calls and self._process_of(calls[int(draw * len(calls))]):
            with suppress(psutil.NoSuchProcess):
                process.kill()
                self.cuts.append(Cut(time.time(), pid=process.pid))
                return True
        return False

    def drop_message(self, _draw):
        return self._proxy.trap("drop", STEP_MESSAGE)

    def duplicate_message(self, _draw):
        return self._proxy.trap("duplicate", STEP_MESSAGE)

    def drop_callback(self, _draw):
        return self._proxy.trap("drop", CALLBACK_MESSAGE)

    def lose_reply(self, draw):
        choices = [(action, pattern) for action in ("cut", "mute") for pattern in SCRIPTS.values()]
        return self._proxy.trap(*choices[int(draw * len(choices))])

    def lose_checkpoint_reply(self, _draw):
        """The worker cannot tell then which pieces the ledger holds."""
        return self._proxy.trap("cut", CHECKPOINT)
