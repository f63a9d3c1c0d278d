"""What this machine's configuration contributes to a run."""

import shlex
from collections.abc import Iterable

from okstra_workers.config.masking import masked, masked_within
from okstra_workers.config.settings import Gate, Settings
from okstra_workers.jobs.roster import load_roster
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.pins import AgentPin, GatePin, ModelPin, Setup, Staff
from okstra_workers.model.receipt import RoleRecord
from okstra_workers.model.step import gate_capability
from okstra_workers.runtimes.catalog import detect_models, pin_of, runtime_of


def with_detected_models(settings: Settings) -> Settings:
    if settings.models:
        return settings
    models, roles = detect_models()
    if not models:
        raise InvalidInput(
            "No model is configured, and no logged-in `claude` or `codex` is on PATH. Log one of them in, "
            "or write a configuration with `okstra-workers init`. "
            "`okstra-workers doctor` says what is wrong with each. `okstra-workers demo` needs no account."
        )
    chosen = roles.model_copy(update=settings.roles.model_dump(exclude_defaults=True))
    return settings.model_copy(update={"models": models, "roles": chosen})


def check_models(settings: Settings, names: Iterable[str]) -> None:
    """Else a wrong setting of the lead would show only after the workers' calls were paid for."""
    problems = [
        Problem(f"models.{name}", f"{cause} {remedy}")
        for name in dict.fromkeys(names)
        for cause, remedy in runtime_of(settings.models[name]).setting_problems(name, settings.models[name])
    ]
    if problems:
        raise InvalidInput("These models cannot be called:", problems)


def with_real_hosts(roles: list[RoleRecord], setup: Setup, ledger: Ledger, scope: str) -> list[RoleRecord]:
    """A CLI's route is that of the worker that runs it, whoever pinned the model."""
    if all(role.runtime == "command" for role in roles):
        return roles
    hosts: dict[str, set[str]] = {}
    for pin in _offered(ledger, scope):
        hosts.setdefault(pin.capability, set()).add(pin.vendor)

    def named(role: RoleRecord) -> str:
        return " or ".join(sorted(hosts.get(setup.models[role.model].capability, [role.vendor])))

    return [role.model_copy(update={"vendor": named(role)}) for role in roles]


def roster_of(settings: Settings) -> dict[str, AgentPin]:
    return masked_within(load_roster(settings))


def gate_pin(name: str, gate: Gate) -> GatePin:
    definition = (name, list(gate.command), list(gate.setup), gate.cwd, gate.junit, sorted(gate.env.items()))
    return GatePin(command=masked(shlex.join(gate.command)), capability=gate_capability(ascii(definition)))


def staff_of(settings: Settings) -> Staff:
    return Staff(
        roles=settings.roles,
        models={name: pin_of(name, model) for name, model in settings.models.items()},
        agents=roster_of(settings),
        gate_pins={name: gate_pin(name, gate) for name, gate in settings.gates.items()},
        limits=settings.limits.model_dump(exclude_unset=True),
        require_proven_isolation=settings.require_proven_isolation,
    )


def fleet_models(ledger: Ledger, scope: str) -> dict[str, ModelPin]:
    return {pin.name: pin for pin in _offered(ledger, scope)}


def _offered(ledger: Ledger, scope: str) -> list[ModelPin]:
    adverts = [worker.advert for worker in ledger.reads.workers() if worker.advert.scope == scope]
    return [pin for advert in adverts for pin in advert.models.values()]
