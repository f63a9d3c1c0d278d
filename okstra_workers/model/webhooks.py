"""What is sent to a job's `callbackUrl`, and how that went."""

import base64
import re
import secrets
from collections.abc import Mapping
from datetime import datetime

from okstra_workers.model.base import Document
from okstra_workers.model.errors import InvalidInput, Problem

_SECRET = re.compile(r"whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


class WebhookTry(Document):
    at: datetime
    worker_name: str
    status_code: int | None = None
    """The receiver's, if it answered."""
    error: str | None = None
    """None for a try that succeeded, or is still under way."""


class WebhookDelivery(Document):
    webhook_id: str
    """The `webhook-id` header, which every try repeats."""
    type: str
    """run.passed, run.unverified, run.failed, run.cancelled or run.waiting."""
    url: str
    """Its scheme, host and port alone: the rest may be a secret."""
    status: str
    """pending, delivered or failed."""
    created_at: datetime
    next_try_at: datetime | None = None
    tries: list[WebhookTry] = []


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
        raise InvalidInput(
            "A webhook secret is `whsec_` and the output of `openssl rand -base64 32`:", problems
        )
    return found
