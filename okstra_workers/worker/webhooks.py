"""Delivering the ledger's webhooks, each try on a thread of its own."""

import json
import logging
import os
import random
import threading
from contextlib import suppress

from okstra_workers.config.logs import log_fields
from okstra_workers.config.settings import Settings
from okstra_workers.ledger.database import moment
from okstra_workers.ledger.webhooks import LeasedWebhook, Webhooks, configured_secrets, origin_of
from okstra_workers.model.errors import Unreachable
from okstra_workers.service.summaries import summary_of
from okstra_workers.worker.heartbeats import poll_seconds

_HOUR = 3600
RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, _HOUR, 2 * _HOUR, 4 * _HOUR, 8 * _HOUR, 8 * _HOUR)
_AT_ONCE = 64
_PER_RECEIVER = 8

log = logging.getLogger(__name__)


def retry_ms(tries: int, retry_after: int = 0) -> int | None:
    """The wait after that many tries, or None to give up."""
    if tries > len(RETRY_SECONDS):
        return None
    return round(1000 * max(RETRY_SECONDS[tries - 1] * random.uniform(1, 1.1), min(retry_after, _HOUR)))


def failure_notice(hook: LeasedWebhook, error: str, *, goes_on: bool, embedded: bool) -> str:
    """It names only the receiver's origin: the rest of the address may be a secret."""
    subject, cause = f"The webhook {hook.type} to {origin_of(hook.url)}", error.rstrip(".")
    if not goes_on:
        return f"{subject} was given up on try {hook.number}. {cause}."
    when = "only while a command works on the run" if embedded else "for up to a day"
    return f"{subject} has not been delivered. {cause}. It is tried again {when}."


class WebhookSender:
    def __init__(self, webhooks: Webhooks, scope: str, settings: Settings) -> None:
        self._webhooks = webhooks
        self._scope = scope
        self._lease_ms = round(settings.limits.lease_seconds * 1000)
        self._secrets = configured_secrets(settings.webhook_secret_env, os.environ)
        self._webhooks.set_secrets(self._secrets)  # so that every worker and API server has the same
        self._sending: dict[tuple[str, int], LeasedWebhook] = {}
        self._room_made = threading.Event()
        self._claiming = threading.Lock()
        self._closed = False

    def poll(self, worker_name: str, pause: float) -> None:
        """One turn of the sender's own thread."""
        self._claim(worker_name)
        self._pause(pause)

    def close(self, worker_name: str) -> None:
        """Finish the tries that are under way."""
        with suppress(Unreachable):
            # No other worker serves an embedded run, so this is its webhooks' last chance.
            self._claim(worker_name, last=True, take=bool(self._scope))
            while self._sending:
                self._pause(poll_seconds(1, self._lease_ms))
                self._claim(worker_name)

    def _pause(self, seconds: float) -> None:
        if self._room_made.wait(seconds):
            self._room_made.clear()

    def _claim(self, worker_name: str, *, last: bool = False, take: bool = True) -> None:
        with self._claiming:
            held = list(self._sending.values())
            room = _AT_ONCE - len(held) if take and not self._closed else 0
            self._closed |= last
            if not (held or room) or not self._webhooks.any_pending(self._scope):
                return
            for hook in self._webhooks.claim(
                self._scope, worker_name, held, room=room, per_receiver=_PER_RECEIVER, lease_ms=self._lease_ms
            ):
                self._sending[hook.id, hook.number] = hook
                threading.Thread(target=self._deliver, args=(hook,), name="webhook", daemon=True).start()

    def _deliver(self, hook: LeasedWebhook) -> None:
        try:
            # After an outage the lease lapses, and the webhook is sent again.
            with log_fields(runId=hook.run_id, webhookId=hook.id), suppress(Unreachable):
                try:
                    self._send(hook)
                except Unreachable:
                    raise
                except Exception as error:
                    log.exception("Webhook %s could not be sent", hook.id)
                    cause = f"The worker failed: {type(error).__name__}."
                    self._settle(hook, None, cause, retry_ms(hook.number))
        finally:
            del self._sending[hook.id, hook.number]
            self._room_made.set()

    def _settle(self, hook: LeasedWebhook, code: int | None, error: str | None, again: int | None) -> None:
        notice = error and failure_notice(hook, error, goes_on=again is not None, embedded=bool(self._scope))
        self._webhooks.settle(hook, code, error, again, notice)

    def _send(self, hook: LeasedWebhook) -> None:
        from okstra_workers.worker.webhook_request import post

        summary = summary_of(hook.stored_summary())
        payload = {
            "type": hook.type,
            "timestamp": moment(hook.created_at).isoformat().replace("+00:00", "Z"),
            "data": summary.model_dump(mode="json"),
        }
        secret = self._secrets.get(summary.tenant) or self._webhooks.secret(summary.tenant)
        result = post(hook.url, hook.id, secret, json.dumps(payload, separators=(",", ":")))
        again = retry_ms(hook.number, result.retry_after) if result.error and not result.permanent else None
        self._settle(hook, result.status_code, result.error, again)
        outcome = result.error or "delivered"
        level = logging.WARNING if result.error else logging.INFO
        where = origin_of(hook.url)
        log.log(level, "Webhook of run %s to %s, try %d: %s", hook.run_id, where, hook.number, outcome)
