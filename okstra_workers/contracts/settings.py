"""The configuration's shape."""

from pathlib import Path
from typing import Literal

from platformdirs import user_state_path
from pydantic import BaseModel, ConfigDict, Field


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Price(_Section):
    """USD a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class CallLimits(_Section):
    """The limits that a model can override. `model_fields_set` tells which ones the user set."""

    max_attempts: int = Field(default=3, ge=1)
    timeout_seconds: float = Field(default=3600, gt=0)
    launch_grace_seconds: float = Field(default=60, gt=0)
    stall_seconds: dict[str, float] = {"default": 360, "synthesis": 1260}
    stall_confirm_seconds: float | None = Field(default=None, ge=0)


class Limits(CallLimits):
    lease_seconds: float = Field(default=10, ge=1)
    max_workspace_mb: float = Field(default=256, gt=0)
    default_budget_usd: float | None = Field(default=None, gt=0)
    max_budget_usd: float | None = Field(default=None, gt=0)


class ModelSettings(CallLimits):
    runtime: Literal["claude", "codex", "command"]
    model_id: str | None = None
    effort: str | None = None
    executable: str | None = None
    command: list[str] = []
    output: Literal["text", "jsonl"] = "text"
    pass_env: list[str] = []
    env: dict[str, str] = {}
    account: str | None = None
    fallback: str | None = None
    price: Price | None = None


class Roles(_Section):
    worker: str | None = None
    lead: str | None = None
    planner: str | None = None
    synthesis: str | None = None
    verifier: list[str] = []


class Account(_Section):
    max_parallel: int | None = Field(default=None, ge=1)


class Settings(_Section):
    redis_url: str | None = None
    broker_url: str | None = None
    state_dir: Path = Field(default_factory=lambda: user_state_path("okstra-workers"))
    require_proven_isolation: bool = False
    roles: Roles = Roles()
    models: dict[str, ModelSettings] = {}
    accounts: dict[str, Account] = {}
    limits: Limits = Limits()


def account_of(name: str, model: ModelSettings) -> str:
    """Who shares this model's rate limits."""
    return model.account or (name if model.runtime == "command" else model.runtime)
