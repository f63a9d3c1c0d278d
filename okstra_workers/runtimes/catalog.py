"""The runtimes by name, and what can be said of a model without calling it."""

import json
import os

from okstra_workers.config.settings import CallLimits, ModelSettings, account_of, mcp_grants
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import Access
from okstra_workers.model.pins import ModelPin, Roles
from okstra_workers.runtimes.claude import Claude
from okstra_workers.runtimes.codex import Codex
from okstra_workers.runtimes.command import Command, Plugin
from okstra_workers.runtimes.gemini import Gemini
from okstra_workers.runtimes.http_api.anthropic import AnthropicApi
from okstra_workers.runtimes.http_api.openai import OpenAiApi
from okstra_workers.runtimes.mcp_servers import mcp_problems, mcp_sentence
from okstra_workers.runtimes.opencode import Opencode
from okstra_workers.runtimes.runtime import UNKNOWN_HOST, CannotCall, Health, Runtime, grant_problems
from okstra_workers.runtimes.vendor_cli import NO_TOOLS, VendorCli

_VENDOR_CLIS: dict[str, VendorCli] = {cli.name: cli for cli in (Claude(), Codex(), Gemini(), Opencode())}
_RUNTIMES: dict[str, Runtime] = {
    **_VENDOR_CLIS,
    "anthropic": AnthropicApi(),
    "openai": OpenAiApi(),
    "command": Command(),
}


def runtime_of(model: ModelSettings) -> Runtime:
    return _RUNTIMES.get(model.runtime) or Plugin(model)


def pin_of(name: str, model: ModelSettings) -> ModelPin:
    runtime = runtime_of(model)
    try:
        vendor = runtime.vendor_of(model)
    except CannotCall:
        vendor = UNKNOWN_HOST
    program = [model.command, model.options, model.base_url]
    return ModelPin(
        name=name,
        runtime=model.runtime,
        model_id=model.model_id,
        effort=model.effort,
        program=digest_of(json.dumps(program, sort_keys=True, default=str)),
        vendor=vendor,
        account=account_of(name, model),
        fallback=model.fallback,
        price=model.price,
        context_tokens=model.context_tokens,
        reports_cost=runtime.reports_cost(model),
        unproven=runtime.unproven(model),
        accesses=list(runtime.accesses),
        shell_commands=list(model.shell_commands),
        mcp_grants=mcp_grants(model),
        grants=[*mcp_grants(model), *model.shell_commands],
        gives_mcp=runtime.gives_mcp,
        limits=model.model_dump(include=set(CallLimits.model_fields), exclude_unset=True),
    )


def tools_sentence(model: ModelSettings, access: Access, *, has_shell: bool = False) -> str:
    sentence = runtime_of(model).tools_sentence(model, access, has_shell)
    if not model.mcp_servers:
        return sentence
    if sentence == NO_TOOLS:
        return f"{mcp_sentence(model)} You have no other tools, and no files."
    return f"{mcp_sentence(model)} Apart from those: {sentence}"


def check_model(name: str, model: ModelSettings) -> Health:
    runtime = runtime_of(model)
    health = runtime.check(name, model)
    health.problems.extend(runtime.setting_problems(name, model))
    health.problems.extend([*grant_problems(name, model), *mcp_problems(name, model)])
    remedy = f"Set it where the worker runs, or remove it from models.{name}.pass_env."
    health.warnings[:0] = [(f"{key} is not set.", remedy) for key in model.pass_env if key not in os.environ]
    return health


def detect_models() -> tuple[dict[str, ModelSettings], Roles]:
    """The first logged-in CLI on PATH: a cheaper setting as worker, and a stronger one as lead."""
    for cli in _VENDOR_CLIS.values():
        if (defaults := cli.default_models()) and cli.logged_in(defaults[0]):
            fast, strong = defaults
            return {"fast": fast, "strong": strong}, Roles(worker="fast", lead="strong")
    return {}, Roles()
