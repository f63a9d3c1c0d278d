"""Who would do the work: each model's CLI and login, the roles, and the roster as a run would get it."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from okstra_workers.config.checks import unknown_model
from okstra_workers.config.settings import ModelSettings, Settings
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.fields import list_in
from okstra_workers.model.pins import AgentPin, Roles
from okstra_workers.runtimes.catalog import check_model, detect_models, pin_of
from okstra_workers.runtimes.runtime import Health
from okstra_workers.service.staffing import roster_of

_LOGIN = {True: ", logged in", False: ", not logged in", None: ""}


def model_findings(settings: Settings) -> Iterator[Finding]:
    models, detected_roles = (settings.models, Roles()) if settings.models else detect_models()
    if not models:
        yield from _without_models(settings)
        return
    for name, health in _checked(models).items():
        yield from _health_findings(name, models[name], health)
        if settings.require_proven_isolation:
            yield from _isolation_findings(name, models[name])
    if not settings.redis_url:  # in a fleet, other machines may set the roles and serve the models
        roles = detected_roles.model_copy(update=settings.roles.model_dump(exclude_defaults=True))
        yield from _role_findings(roles, models)


def _checked(models: Mapping[str, ModelSettings]) -> dict[str, Health]:
    with ThreadPoolExecutor(max_workers=4) as pool:
        return dict(zip(models, pool.map(check_model, models, models.values()), strict=True))


def _without_models(settings: Settings) -> Iterator[Finding]:
    remedy = f"Install claude or codex and log in, or configure a model: `{PROGRAM} init` shows how."
    if settings.redis_url:
        yield Finding("models", "warning", "None here: this machine can submit jobs, but not work.", remedy)
        return
    yield Finding("models", "problem", "None is configured, and no logged-in CLI was found.", remedy)
    candidates = {"claude": ModelSettings(runtime="claude"), "codex": ModelSettings(runtime="codex")}
    for name, health in _checked(candidates).items():
        for message, fix in health.problems:
            yield Finding(name, "warning", message, fix)


def _health_findings(name: str, model: ModelSettings, health: Health) -> Iterator[Finding]:
    subject = f"model {name}"
    program = " ".join(filter(None, [model.runtime, health.version]))
    found = f"{program} at {health.executable}{_LOGIN[health.logged_in]}"
    if not health.problems:
        vendor = pin_of(name, model).vendor
        recipient = f" The task and the files go to {vendor}." if vendor else ""
        yield Finding(subject, "ok", f"{found}. {health.pays_by}{recipient}")
    for message, remedy in health.problems:
        yield Finding(subject, "problem", f"{message} ({found})" if health.executable else message, remedy)
    for message, remedy in health.warnings:
        yield Finding(subject, "warning", message, remedy)


def _isolation_findings(name: str, model: ModelSettings) -> Iterator[Finding]:
    unproven = pin_of(name, model).unproven
    if reason := unproven.get("none") or unproven.get("read"):
        always = "none" in unproven
        yield Finding(
            f"model {name}",
            "problem" if always else "warning",
            f"require_proven_isolation refuses it{'' if always else ' with a workspace'}: {reason}",
            "Use another model, or turn require_proven_isolation off.",
        )


def _role_findings(roles: Roles, models: Mapping[str, ModelSettings]) -> Iterator[Finding]:
    named = [(role, name) for role, names in roles.model_dump().items() for name in list_in(names)]
    unknown = [(role, name) for role, name in named if name not in models]
    for role, name in unknown:
        yield Finding(f"roles.{role}", "problem", unknown_model(name, models), f"Add [models.{name}].")
    if not roles.worker:
        message = "There are several models, and none is named as the worker."
        yield Finding("roles", "problem", message, f"Set roles.worker to one of {', '.join(models)}.")
    elif not unknown:
        yield Finding("roles", "ok", ", ".join(f"{role} is {name}" for role, name in named))


def agent_findings(settings: Settings) -> Iterator[Finding]:
    try:
        roster = roster_of(settings)
    except InvalidInput as error:
        for problem in error.problems:
            yield Finding("agents", "problem", str(problem), "Correct it, or change agent_dirs.")
        return
    if settings.agent_dirs and not roster:
        remedy = "Start each agent's .md file with front matter that has a name, between two lines of ---."
        yield Finding("agents", "warning", f"There is none in {', '.join(settings.agent_dirs)}.", remedy)
    yield from (_agent_finding(agent, settings) for agent in roster.values())


def _agent_finding(agent: AgentPin, settings: Settings) -> Finding:
    subject = f"{'team' if agent.members else 'agent'} {agent.name}"
    if agent.fault:
        remedy = "Correct the file. Only a job that names it is refused."
        return Finding(subject, "warning", agent.fault, remedy)
    facts = [f"members {', '.join(agent.members)}"] if agent.members else []
    facts += [f"model {agent.model}" if agent.model else "the job's model"]
    facts += [f"access up to {agent.access}" if agent.access else "the job's access"]
    known = {*settings.models, *(model.model_id for model in settings.models.values())}
    if agent.model and settings.models and agent.model not in known:
        message = f"{'; '.join(facts)}. That model is not configured here, so the worker's takes its place."
        return Finding(subject, "warning", message, "Configure a model of that name or id, or name another.")
    return Finding(subject, "ok", f"{'; '.join(facts)}.")
