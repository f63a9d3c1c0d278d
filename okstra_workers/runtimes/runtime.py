"""What every runtime provides, and how it names the host that gets a call's prompt and files."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import ACCESS_ORDER, Access, ErrorClass
from okstra_workers.process.supervisor import Program
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.failures import Failure
from okstra_workers.runtimes.reader import Reader
from okstra_workers.runtimes.shell_grants import is_grantable
from okstra_workers.runtimes.spending import has_list_price

UNKNOWN_HOST = "an unknown host"


@dataclass(frozen=True)
class Health:
    executable: str | None
    pays_by: str
    problems: list[tuple[str, str]] = field(default_factory=list)
    """Each is what is wrong, and its remedy. So are the warnings."""
    warnings: list[tuple[str, str]] = field(default_factory=list)
    version: str | None = None
    logged_in: bool | None = None
    """None where it cannot be told."""


class CannotCall(Exception):
    """A call could not be prepared."""

    def __init__(self, error_class: ErrorClass, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(error_class, message)


class BadConversation(CannotCall):
    """It is the call's conversation that is at fault, and not the worker."""

    def __init__(self, message: str, error_class: ErrorClass = ErrorClass.BAD_INVOCATION) -> None:
        super().__init__(error_class, message)


class Runtime(ABC):
    vendor: str
    accesses: tuple[Access, ...] = ACCESS_ORDER
    loads_by_itself: tuple[str, ...] = ()
    """The names of files in subfolders that its CLI takes for instructions, whatever it is told."""
    gives_mcp = False
    """Whether `program` starts the model's `mcp_servers`: see mcp_servers.py."""

    def gives_shell(self, model: ModelSettings) -> bool:
        """Whether `program` leads every command of the model into the call's `shell`: see shells.py."""
        return False

    def conversation(self, call: Call) -> Mapping[str, bytes]:
        """The CLI's own record of the call so far, by names of the runtime's choosing, and with no login.

        Empty until the model has added to it in this call. Another thread may ask at any moment.
        """
        return {}

    def vendor_of(self, model: ModelSettings) -> str:
        """Who gets the prompts: see `recipient`. Raises `CannotCall` where that cannot be told."""
        return self.vendor

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        """Why every call of this model would go wrong. Each is the cause, and its remedy."""
        return []

    @abstractmethod
    def program(self, call: Call, stop: threading.Event) -> Program:
        """The process to start, where there are no `setting_problems`. May write into the scratch folder."""

    @abstractmethod
    def reader(self, call: Call, monitor: CallMonitor) -> Reader: ...

    @abstractmethod
    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str: ...

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        """By access: why a call may have more than the granted tools."""
        return {}

    def reports_cost(self, model: ModelSettings) -> bool:
        """Whether a dollar budget can be measured on its calls."""
        return model.price is not None or has_list_price(model.model_id)

    @abstractmethod
    def check(self, name: str, model: ModelSettings) -> Health:
        """Makes no model call."""


def refuse(problems: Sequence[tuple[str, str]], error_class: ErrorClass = ErrorClass.BAD_INVOCATION) -> None:
    """Raises `CannotCall` for the first, if there is any."""
    if problems:
        raise CannotCall(error_class, " ".join(problems[0]))


def effort_problems(name: str, effort: str | None, valid: Sequence[str]) -> list[tuple[str, str]]:
    if effort is None or effort in valid:
        return []
    setting = f"models.{name}.effort"
    remedy = f"Set {setting} to one of {', '.join(valid)}." if valid else f"Remove {setting}."
    return [(f"The model '{name}' has no effort {effort!r}.", remedy)]


def grant_problems(name: str, model: ModelSettings) -> list[tuple[str, str]]:
    remedy = f'In models.{name}.shell_commands, list each command by itself, as in ["pytest", "git status"].'
    return [
        (f"{grant!r} is not one plain command.", remedy)
        for grant in model.shell_commands
        if not is_grantable(grant)
    ]


class UnknownRoute(CannotCall):
    """A CLI's own settings cannot be read. Without them, a call might pass the user's gateway by."""

    def __init__(self, source: Path | str, cause: str | None) -> None:
        problem = f"{source} may name a gateway, and cannot be read ({cause})."
        self.problem = (problem, "Correct it: until then the model is not called.")
        super().__init__(ErrorClass.BAD_INVOCATION, " ".join(self.problem))


def settings_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UnknownRoute(path, error.strerror) from None


def host_of(url: str) -> str:
    """With its port, and without a user, a password or a path, any of which may be a secret."""
    authority = re.split(r"[/?#]", url.strip().split("://", 1)[-1])[0].rpartition("@")[2]
    return authority.lower().removesuffix(":443")


def recipient(vendor: str, own_host: str, url: str | None = None) -> str:
    """The vendor with its own host, or another host alone."""
    host = host_of(url) if url else own_host
    return f"{vendor} ({host})" if host == own_host else host
