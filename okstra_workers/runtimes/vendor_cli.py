"""What the vendors' CLIs share: how they are found, asked about themselves, and paid for."""

import re
import threading
from collections.abc import Sequence
from dataclasses import replace

from okstra_workers.config.settings import ModelSettings
from okstra_workers.process.supervisor import Outcome, find_executable
from okstra_workers.runtimes.programs import anchored, answer_of, environment_of, trouble_in
from okstra_workers.runtimes.reader import MIB
from okstra_workers.runtimes.runtime import Health, Runtime

# With tools it is appended to the CLI's own. Else it replaces that, which is thousands of tokens about them.
SYSTEM_PROMPT = "You work unattended. Follow the message. Your last message is your whole reply."
NO_TOOLS = "You have no tools and no files: work from this prompt alone."
FIRST_LINE = "Instructions:\n"  # A prompt that starts with a slash would be taken for a command.


class VendorCli(Runtime):
    name: str
    package: str
    tested_version: str
    login_command: str
    login_variables: tuple[str, ...] = ()
    """Always passed: they hold or locate a subscription's login."""
    key_variables: tuple[str, ...] = ()
    """Passed only when the model names them, so that a key lying about never replaces the login."""

    @property
    def install_command(self) -> str:
        return f"npm install -g {self.package}@{self.tested_version}"

    def gives_shell(self, model: ModelSettings) -> bool:
        return True

    def default_models(self) -> tuple[ModelSettings, ModelSettings] | None:
        """A cheaper setting, and a stronger one. None: it is used only where it is configured."""
        return None

    def login_remedy(self, name: str) -> str:
        return f"Run `{self.login_command}`, or name {self.key_variables[0]} in models.{name}.pass_env."

    def has_login(self, model: ModelSettings) -> bool | None:
        """Other than by a key. None where it cannot be told."""
        return False

    def environment(self, model: ModelSettings) -> dict[str, str]:
        return environment_of(model, self.login_variables)

    def executable(self, model: ModelSettings) -> str | None:
        return find_executable(anchored(model.executable or self.name), environment_of(model))

    def require_executable(self, model: ModelSettings) -> str:
        if found := self.executable(model):
            return found
        raise FileNotFoundError("not found, or not executable")

    def ask(
        self, model: ModelSettings, arguments: Sequence[str], stop: threading.Event | None = None
    ) -> Outcome:
        """Run a subcommand that calls no model."""
        argv = [self.require_executable(model), *arguments]
        return answer_of(argv, self.environment(model), stop=stop, max_bytes=16 * MIB)

    def key_variable(self, model: ModelSettings) -> str | None:
        env = environment_of(model)
        return next((variable for variable in self.key_variables if env.get(variable)), None)

    def logged_in(self, model: ModelSettings) -> bool | None:
        is_installed = self.executable(model) is not None
        return is_installed and (bool(self.key_variable(model)) or self.has_login(model))

    def pays_by(self, model: ModelSettings) -> str:
        key = self.key_variable(model)
        return f"The key in {key} pays." if key else f"The login of {self.name} pays."

    def reports_cost(self, model: ModelSettings) -> bool:
        return model.model_id is None or super().reports_cost(model)

    def check(self, name: str, model: ModelSettings) -> Health:
        health, install = Health(self.executable(model), self.pays_by(model)), self.install_command
        if health.executable is None:
            missing = f"{model.executable or self.name} was not found, or is not executable."
            remedy = f"Run `{install}`, or give its path in models.{name}.executable."
            return replace(health, problems=[(missing, remedy)])
        answer = self.ask(model, ["--version"])
        if answer.exit_code != 0 or not (found := re.search(r"\d+\.\d+\.\d+\S*", answer.stdout)):
            problem = f"`{health.executable} --version` gave no version: {trouble_in(answer)}"
            return replace(health, problems=[(problem, f"Run `{install}`.")])
        if found[0] != self.tested_version:
            untested = f"{self.name} is version {found[0]}; the tested one is {self.tested_version}."
            health.warnings.append((untested, f"If calls fail, run `{install}`."))
        if (logged_in := self.logged_in(model)) is None:
            unsaid = f"{self.name} did not say whether it is logged in."
            health.warnings.append((unsaid, self.login_remedy(name)))
        elif not logged_in:
            health.problems.append((f"{self.name} is not logged in.", self.login_remedy(name)))
        return replace(health, version=found[0], logged_in=logged_in)
