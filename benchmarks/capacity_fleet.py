"""Simulated workers: a real worker's calls on the ledger, at its intervals, with no Celery and no model."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from operator import not_
from queue import PriorityQueue

from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Limits
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Progress, Report
from okstra_workers.model.calls import CallResult, Usage
from okstra_workers.rules import prompts
from okstra_workers.runtimes.vendor_cli import NO_TOOLS
from okstra_workers.service.runs import setup_of
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker import node
from okstra_workers.worker.celery.app import create_app
from okstra_workers.worker.celery.dispatch import Dispatcher
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.heartbeats import REPORT_SECONDS, poll_seconds
from tests.support.adverts import advert_of
from tests.support.fleet import BARE

BEAT_SECONDS = node._LONGEST_BEAT_SECONDS
DEFAULT_LEASE_MS = round(Limits().lease_seconds * 1000)
PACKETS_A_RUN = 20
THREADS = 4
# Filling the fleet and timing one script at a time outlast a real lease. Its length changes no cost.
LEASE_MS = 600_000
USAGE = Usage(input_tokens=12_000, cached_input_tokens=30_000, output_tokens=900, cost_usd=0.05)


def intervals(workers):
    """Seconds between a worker's turns at each background job."""
    poll = poll_seconds(workers, DEFAULT_LEASE_MS)
    return {
        "heartbeat": BEAT_SECONDS,
        "sweep": poll,
        "webhook poll": poll,
        "queue scan": node._POLLS_A_QUEUE_CHECK * poll,
    }


def submit_run(fleet, size=PACKETS_A_RUN):
    return fleet.submit(*(f"p{number}" for number in range(size)), **BARE)


class Worker:
    def __init__(self, simulation, number):
        self.simulation, self.held, self.counts = simulation, {}, Counter()
        self.ledger = Ledger(simulation.fleet.url)
        self.moves = self.ledger.moves("")
        self.longest_silence = self.last_beat = 0.0
        terms = {"slots": simulation.slots, "lease_ms": LEASE_MS, "pid": number}
        self.advert = advert_of(simulation.staff, f"{number:016x}", f"w{number}", **terms)

    def beat(self, *, reporting=None):
        """Each call reports once in REPORT_SECONDS, as one does whose usage changes no more often."""
        held, turn = list(self.held.values()), self.counts["heartbeat"]
        every = round(REPORT_SECONDS / BEAT_SECONDS)
        due = [(turn + at) % every == 0 if reporting is None else reporting for at in range(len(held))]
        reports = [
            Progress(ticket=each.ticket, progress_ago_ms=200, usage=USAGE) for each in compress(held, due)
        ]
        unchanged = [each.ticket.attempt for each in compress(held, map(not_, due))]
        self.moves.heartbeat(self.advert, reports, unchanged, draining=False)
        self.counts["heartbeat"] += 1

    def sweep(self):
        moved = self.moves.sweep(LEASE_MS)
        self.simulation.coordinator.follow_up(moved)
        self.counts["sweep"] += 1
        return moved

    def poll_webhooks(self):
        self.ledger.webhooks.any_pending("")
        self.counts["webhook poll"] += 1

    def scan_queues(self):
        self.simulation.dispatcher.some_queue_owners()
        self.counts["queue scan"] += 1

    def timed_beat(self):
        self.beat()
        now = time.monotonic()
        self.longest_silence = max(self.longest_silence, now - (self.last_beat or now))
        self.last_beat = now

    def end_a_call(self):
        if oldest := next(iter(list(self.held.values())), None):
            self.simulation.coordinator.follow_up(self.simulation.finish(oldest))
            self.counts["step"] += 1

    def routine(self):
        """Each action, with the pause after it."""
        pauses = intervals(len(self.simulation.workers))
        return [
            (self.timed_beat, pauses["heartbeat"]),
            (self.sweep, pauses["sweep"]),
            (self.poll_webhooks, pauses["webhook poll"]),
            (self.scan_queues, pauses["queue scan"]),
            (self.end_a_call, self.simulation.call_seconds / self.simulation.slots),
        ]


class Simulation:
    def __init__(self, fleet, workers, slots, call_seconds):
        self.fleet, self.slots, self.call_seconds = fleet, slots, call_seconds
        settings = load_settings(fleet.config())
        self.staff = staff_of(settings)
        self.ledger = Ledger(fleet.url)
        self.coordinator = Coordinator(self.ledger, "", self.staff, self._start)
        self.dispatcher = Dispatcher(create_app(settings), settings)
        self.workers = [Worker(self, number) for number in range(workers)]
        self._by_id = {worker.advert.id: worker for worker in self.workers}
        self.lapsed = []
        """Reservations that were void before their claim."""

    def held(self):
        return [held for worker in self.workers for held in worker.held.values()]

    def fill(self, backlog):
        """Join, take every slot, and leave that many steps waiting."""

        def start_run(number):
            submit_run(self.fleet)
            self.workers[number % len(self.workers)].sweep()

        each(Worker.beat, self.workers)
        each(start_run, range(-(-(len(self.workers) * self.slots + backlog) // PACKETS_A_RUN)))
        while self.workers[0].moves.await_wake(0.01):
            pass
        self.workers[0].sweep()

    def claim(self, grant):
        worker = self._by_id[grant.worker]
        claimed = worker.moves.claim(grant.run, grant.attempt, grant.worker, "only")
        if not claimed:
            self.lapsed.append(grant)
            return None
        worker.held[grant.attempt] = claimed
        return claimed

    def record_prompt(self, held):
        work, read = held.work, self.ledger.texts.read
        prompt = prompts.render(setup_of(work.state, read), work.step, work.inputs, NO_TOOLS, read)
        self._by_id[held.ticket.worker].moves.record_prompt(held.ticket, f"{prompt}{work.run_id}")

    def finish(self, held):
        del self._by_id[held.ticket.worker].held[held.ticket.attempt]
        text = f"Did {held.ticket.attempt}.\nLIMITATIONS: none\nSTATUS: COMPLETED"
        report = Report(ticket=held.ticket, result=CallResult(text=text, usage=USAGE))
        return self.coordinator.commit(report, held.work)

    def _start(self, grants):
        for held in [held for grant in grants if (held := self.claim(grant))]:
            self.record_prompt(held)

    def serve(self, during):
        """Run every worker while `during` does, and return what that returns."""
        stop, agenda = threading.Event(), PriorityQueue()
        routines = [entry for worker in self.workers for entry in worker.routine()]
        for number, (_, pause) in enumerate(routines):
            agenda.put((time.monotonic() + random.random() * pause, number))

        def follow_agenda():
            while not stop.is_set():
                due, number = agenda.get()
                action, pause = routines[number]
                try:
                    if not stop.wait(due - time.monotonic()):
                        action()
                finally:
                    agenda.put((time.monotonic() + pause, number))

        # A thread for each worker would spend the machine on contending for the interpreter.
        with ThreadPoolExecutor(THREADS) as pool:
            running = [pool.submit(follow_agenda) for _ in range(THREADS)]
            try:
                result = during()
            finally:
                stop.set()
        for future in running:
            future.result()
        return result

    def counts(self):
        return sum((Counter(dict(worker.counts)) for worker in self.workers), Counter())

    def close(self):
        for holder in (self, *self.workers):
            holder.ledger.database.close()


def each(action, things):
    """Several at once, so that the server shares an fsync among them as it does under load."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(action, things))
