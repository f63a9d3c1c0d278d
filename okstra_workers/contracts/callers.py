"""Who asks for an operation, and what they may do."""

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import Access

LOCAL_TENANT = "local"
"""Owns what is submitted through Redis or Celery, or with a token for every tenant."""
EVERY_TENANT = "*"


class Caller(Document):
    """The defaults describe one who can reach Redis, and so is fully trusted."""

    tenant: str = EVERY_TENANT
    token: str | None = None
    """The name of a remote caller's token."""
    max_access: Access = "write"
    models: list[str] | None = None
    max_budget_usd: float | None = None
    daily_usd: float | None = None
    allowed_repos: list[str] | None = None
    """URL prefixes. None allows any."""
    allowed_callbacks: list[str] | None = None
    needs_gate_sandbox: bool = False

    @property
    def owner(self) -> str:
        return LOCAL_TENANT if self.tenant == EVERY_TENANT else self.tenant

    def sees(self, tenant: str) -> bool:
        return self.tenant in (EVERY_TENANT, tenant)
