"""What must be asked of an installed codex before its tools can be limited, and how it takes settings."""

import json
import re
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.supervisor import Ending, Outcome
from okstra_workers.runtimes.programs import trouble_in
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_count, as_objects, as_text, object_in
from okstra_workers.runtimes.vendor_cli import VendorCli

QUIET: Json = {
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    "skills.bundled.enabled": False,
    **{f"features.{feature}": False for feature in ("plugins", "hooks", "apps")},
}

# Codex has no flag for these tools: they come with a model's entry in its catalog.
_WITHOUT_TOOLS: Json = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}
# A model that the catalog lacks may be anybody's, so its requests use nothing that only the newest take.
_PLAIN: Json = {
    "use_responses_lite": False,
    "support_verbosity": False,
    "default_reasoning_level": None,
    "supports_reasoning_effort_updates": False,
}

Identity = tuple[Path, int]

_catalogs: dict[Identity, list[Json]] = {}


@dataclass(frozen=True)
class Install:
    """The codex that a model names. What it answers is remembered until its file changes."""

    cli: VendorCli
    model: ModelSettings
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def identity(self) -> Identity:
        path = Path(self.cli.require_executable(self.model)).resolve()
        return path, path.stat().st_ctime_ns

    def catalog_entry(self) -> Json:
        """Under the model's own id, since codex ignores any other entry. It has no extra tools."""
        catalog = self._catalog()
        model_id = self.model.model_id or catalog[0]["slug"]
        named = [entry for entry in catalog if entry["slug"] in model_id]
        entry = max(named, key=lambda entry: len(entry["slug"]), default=catalog[0] | _PLAIN)
        return entry | _WITHOUT_TOOLS | {"slug": model_id}

    def efforts(self) -> list[str]:
        """Those of the model. For one that the catalog lacks, those of any model."""
        catalog = self._catalog()
        own = [entry for entry in catalog if entry["slug"] == (self.model.model_id or catalog[0]["slug"])]
        efforts = ["none"] if own else ["none", "minimal"]
        for entry in own or catalog:
            levels = as_objects(entry.get("supported_reasoning_levels"))
            efforts += [as_text(level.get("effort")) for level in levels]
        return list(dict.fromkeys(efforts))

    def known_default(self) -> str | None:
        """The id that a model without one is called by, once the catalog has been read."""
        with suppress(OSError, KeyError):
            return as_text(_catalogs[self.identity][0]["slug"])
        return None

    def ask(self, arguments: list[str], home: Path | None = None) -> Outcome:
        """Without the user's own configuration, as in a call."""
        with tempfile.TemporaryDirectory() as empty:
            env = self.model.env | {"CODEX_HOME": str(home or empty)}
            return self.cli.ask(self.model.model_copy(update={"env": env}), arguments, self.stop)

    def _catalog(self) -> list[Json]:
        if (identity := self.identity) not in _catalogs:
            answer = self.ask(["debug", "models", "--bundled"])
            entries = as_objects(object_in(answer.stdout).get("models"))
            if not (entries := [entry for entry in entries if as_text(entry.get("slug"))]):
                problem = "codex did not list its models, so its tools cannot be limited"
                raise refusal(answer, problem, f"Run `{self.cli.install_command}`.")
            _catalogs[identity] = sorted(entries, key=lambda entry: as_count(entry.get("priority")))
        return _catalogs[identity]


def may_pass(answer: Outcome) -> bool:
    return answer.ending in (Ending.TIMED_OUT, Ending.STOPPED) or (answer.exit_code or 0) < 0


def refusal(answer: Outcome, problem: str, remedy: str) -> CannotCall:
    error_class = ErrorClass.DID_NOT_LAUNCH if may_pass(answer) else ErrorClass.BAD_INVOCATION
    trouble = trouble_in(replace(answer, stderr=re.sub(r"(?m)^WARNING.*\n?", "", answer.stderr)))
    return CannotCall(error_class, masked(f"{problem}: {' '.join(trouble.split())} {remedy}"))


def overrides(settings: Json) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def toml_file(settings: Json) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
