"""What is sent to a job's `callbackUrl`, and how that went."""

from datetime import datetime

from okstra_workers.contracts.base import Document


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
