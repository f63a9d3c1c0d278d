"""Webhooks in the ledger: their queue, their tries, and each tenant's secret."""

import base64
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from okstra_workers.ledger.database import PREFIX, Database, moment, run_key
from okstra_workers.ledger.records import About, StoredRun, StoredSummary
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.receipt import WebhookDelivery, WebhookTry
from okstra_workers.model.step import RunState

_SECRETS = f"{PREFIX}webhook-secrets"
_SECRET = re.compile(r"whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


@dataclass(frozen=True)
class LeasedWebhook:
    """One try of a webhook, which a worker must now make."""

    run_id: str
    id: str
    number: int
    """Of the try, from 1."""
    type: str
    url: str
    created_at: int
    snapshot: Mapping[str, str]

    def stored_summary(self) -> StoredSummary:
        """The run as it was when the webhook was queued."""
        return StoredSummary(
            run=StoredRun.model_validate_json(self.snapshot["run"]),
            about=About.model_validate_json(self.snapshot["about"]),
            state=RunState.model_validate_json(self.snapshot["state"]),
        )


def _leased(entry: dict[str, Any]) -> LeasedWebhook:
    hook = entry["hook"]
    snapshot = {"run": hook["run"], "state": hook["state"], "about": entry["about"]}
    number = len(hook["tries"])
    return LeasedWebhook(
        entry["run"], hook["id"], number, hook["type"], hook["url"], hook["createdAt"], snapshot
    )


def _delivery(hook: dict[str, Any]) -> WebhookDelivery:
    return WebhookDelivery(
        webhook_id=hook["id"],
        type=hook["type"],
        url=origin_of(hook["url"]),
        status=hook["status"],
        created_at=moment(hook["createdAt"]),
        next_try_at=moment(hook["nextTryAt"]) if "nextTryAt" in hook else None,
        tries=[WebhookTry.model_validate(one | {"at": moment(one["at"])}) for one in hook.get("tries", [])],
    )


def parse_deliveries(stored: Iterable[str | bytes]) -> list[WebhookDelivery]:
    """Oldest first."""
    return [_delivery(hook) for hook in sorted(map(json.loads, stored), key=lambda hook: hook["rank"])]


class Webhooks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of_run(self, run_id: str) -> list[WebhookDelivery]:
        with self._database.redis() as connection:
            return parse_deliveries(connection.hvals(run_key(run_id, "webhooks")))

    def any_pending(self, scope: str) -> bool:
        with self._database.redis() as connection:
            return bool(connection.exists(f"{PREFIX}scope:{scope}:webhooks"))

    def claim(
        self,
        scope: str,
        name: str,
        held: Iterable[LeasedWebhook],
        *,
        room: int,
        per_receiver: int,
        lease_ms: int,
    ) -> list[LeasedWebhook]:
        """Renew `held`, and take up to `room` more for the worker of that name."""
        answer = self._database.call(
            "webhook_claim",
            scope=scope,
            workerName=name,
            held=[{"run": hook.run_id, "id": hook.id, "number": hook.number} for hook in held],
            room=room,
            perReceiver=per_receiver,
            leaseMs=lease_ms,
        )
        return [_leased(entry) for entry in answer["claimed"]]

    def settle(
        self,
        hook: LeasedWebhook,
        status_code: int | None,
        error: str | None,
        retry_ms: int | None,
        notice: str | None,
    ) -> None:
        outcome = {"statusCode": status_code, "error": error, "retryMs": retry_ms, "notice": notice}
        self._database.call("webhook_settle", run=hook.run_id, id=hook.id, number=hook.number, **outcome)

    def secret(self, tenant: str) -> str:
        """Made on first use."""
        with self._database.redis() as connection:
            if (stored := connection.hget(_SECRETS, tenant)) is None:
                connection.hsetnx(_SECRETS, tenant, new_secret())
                stored = connection.hget(_SECRETS, tenant)
        return str(stored.decode())

    def set_secrets(self, by_tenant: Mapping[str, str]) -> None:
        if by_tenant:
            with self._database.redis() as connection:
                connection.hset(_SECRETS, mapping=by_tenant)


def origin_of(url: str) -> str:
    found = re.match(r"([^/]*//)(?:[^/?#]*@)?([^/?#]*)", url)
    return found[1] + found[2] if found else ""


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def configured_secrets(variables: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """By tenant, from the variables that `webhook_secret_env` names."""
    found = {tenant: environment.get(name, "").strip() for tenant, name in variables.items()}
    problems = [
        Problem(
            f"webhook_secret_env.{tenant}", f"{variables[tenant]} is {'not valid' if secret else 'not set'}"
        )
        for tenant, secret in found.items()
        if not _SECRET.fullmatch(secret)
    ]
    if problems:
        message = "A webhook secret is `whsec_` and the output of `openssl rand -base64 32`:"
        raise InvalidInput(message, problems)
    return found
