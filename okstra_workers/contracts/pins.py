"""What a run fixes once, so that every worker reads it alike."""

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.settings import Price


class WorkspacePin(Document):
    """A folder's snapshot (`chunks`), or a repository at one commit (`repo`)."""

    digest: str
    commit: str | None = None
    chunks: list[str] = []
    repo: str | None = None
    ref: str | None = None
    include: list[str] = []
    exclude: list[str] = []
    notices: list[str] = []


class ModelPin(Document):
    """Only a worker whose model has the same name, runtime, model id and effort serves it."""

    name: str
    runtime: str
    model_id: str | None = None
    effort: str | None = None
    vendor: str = ""
    account: str = ""
    fallback: str | None = None
    price: Price | None = None
    reports_cost: bool = False
    """Whether a dollar budget can be measured on it."""
    unproven: dict[str, str] = {}
    """By access: why the runtime cannot prove that a call has only the granted tools."""
    max_attempts: int | None = None
