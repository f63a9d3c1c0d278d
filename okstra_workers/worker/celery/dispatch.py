"""Sending reserved steps to their workers."""

import logging
from collections.abc import Sequence
from typing import Any

import redis
from celery import Celery

from okstra_workers.config.settings import Settings
from okstra_workers.ledger.connection import REDIS_IS_FULL, cause_of
from okstra_workers.ledger.records import Grant
from okstra_workers.worker.celery.app import worker_queue
from okstra_workers.worker.celery.internals import is_redis, publish, scan_keys, set_chord_size

STEP_TASK = "okstra.step"
VOTE_TASK = "okstra.verify"
ADJUDICATE_TASK = "okstra.adjudicate"

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, app: Celery, settings: Settings) -> None:
        self._app = app
        self._broker_is_the_ledger = not settings.broker_url
        self._cursor = 0

    def send(self, grants: Sequence[Grant]) -> None:
        for grant in grants:
            try:
                self._send(grant)
            except Exception as error:  # whatever the broker does, the reservation lapses and is made again
                if self._broker_is_the_ledger and isinstance(error, redis.OutOfMemoryError):
                    log.warning("Could not start a step of run %s. %s", grant.run, REDIS_IS_FULL)
                else:
                    message = "Could not send a step of run %s; it will be sent again: %s"
                    log.warning(message, grant.run, cause_of(error))
                return

    def _send(self, grant: Grant) -> None:
        queue = worker_queue(grant.worker)
        args, shown = (grant.run, grant.attempt), grant.shown
        if grant.chord is None:
            publish(self._app, queue, STEP_TASK, grant.attempt, args, argsrepr=shown, ignore_result=True)
            return
        chord = grant.chord
        if chord.opens:
            set_chord_size(self._app, chord.id, chord.size)
        # The last header's worker is alive, so its own queue is the place for the callback.
        callback: Any = self._app.signature(
            ADJUDICATE_TASK,
            args=(grant.run,),
            immutable=True,
            options={"task_id": f"{chord.id}.adjudicate", "queue": queue.name},
        )
        header = {"group_id": chord.id, "group_index": chord.index, "chord": callback}
        publish(self._app, queue, VOTE_TASK, f"{chord.id}.{chord.index}", args, argsrepr=shown, **header)

    def some_queue_owners(self) -> list[str]:
        """Workers with messages waiting in Redis. Each call looks at one more page of its keys."""
        if not self._broker_is_the_ledger:
            return []
        prefix = worker_queue("").name
        try:
            self._cursor, names = scan_keys(self._app, self._cursor, f"{prefix}*")
        except redis.RedisError:
            return []
        return [name.removeprefix(prefix) for name in names]

    def remove_queue(self, worker_id: str) -> None:
        try:
            with self._app.connection_for_write() as connection:
                # On AMQP the queue expires. Deleting it would cut off a worker that is about to come back.
                if is_redis(connection):
                    worker_queue(worker_id)(connection.default_channel).purge()
        except Exception as error:
            log.warning("Could not remove the queue of worker %s: %s", worker_id, cause_of(error))
