"""A runtime from another distribution: a `jsonl` command whose program is plugin_host.py."""

import json
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from okstra_workers.config.settings import PLUGIN_GROUP, ModelSettings
from okstra_workers.model.codes import ACCESS_ORDER
from okstra_workers.process import Bounds, Capture, Program, supervise
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.command import Command, JsonlReader
from okstra_workers.runtimes.programs import environment_of, passing_warnings, script_program
from okstra_workers.runtimes.reader import MIB, Reader
from okstra_workers.runtimes.runtime import Health
from okstra_workers.runtimes.values import Json, as_object, as_text, valid_text
from okstra_workers.runtimes.vendor_cli import QUESTION_SECONDS, trouble_in

_descriptions: dict[tuple[str, str], Json] = {}


def _host(model: ModelSettings, order: Json, cwd: Path) -> Program:
    which = {"group": PLUGIN_GROUP, "name": model.runtime}
    return script_program("plugin_host.py", which | order, environment_of(model), cwd)


def _describe(model: ModelSettings) -> Json:
    capture = Capture(MIB)
    with tempfile.TemporaryDirectory() as empty:
        outcome = supervise(_host(model, {}, Path(empty)), Bounds(QUESTION_SECONDS), capture)
    with suppress(ValueError):
        return as_object(json.loads(capture.stdout))
    return {"message": f"The plugin '{model.runtime}' does not load: {trouble_in(outcome)}"}


class Plugin(Command):
    def __init__(self, model: ModelSettings) -> None:
        key = (model.runtime, repr(environment_of(model)))
        if key not in _descriptions:
            _descriptions[key] = _describe(model)
        described = _descriptions[key]
        self._trouble = as_text(described.get("message"))
        self.vendor = as_text(described.get("vendor")) or f"the plugin {model.runtime}"
        # A broken one keeps every access, so that its calls fail with the true cause.
        self.accesses = ACCESS_ORDER[: ACCESS_ORDER.index(described.get("max_access", "write")) + 1]

    def program(self, call: Call, stop: threading.Event) -> Program:
        request = {"prompt": valid_text(call.prompt), "access": call.access, "schema": call.schema}
        request |= call.model.model_dump(include={"model_id", "effort", "options"})
        return _host(call.model, {"request": request}, call.cwd)

    def reader(self, call: Call, monitor: CallMonitor) -> Reader:
        return JsonlReader(call, monitor)

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        return dict.fromkeys(self.accesses, "a plugin runs with all the rights of the worker's user")

    def reports_cost(self, model: ModelSettings) -> bool:
        return True

    def check(self, name: str, model: ModelSettings) -> Health:
        pays_by, warnings = "Whatever the plugin itself uses pays.", passing_warnings(name, model)
        health = Health(f"the entry point {PLUGIN_GROUP}", None, None, pays_by, [], warnings)
        remedy = f"Install or repair it where okstra-workers is installed, or change models.{name}.runtime."
        return (
            replace(health, executable=None, problems=[(self._trouble, remedy)]) if self._trouble else health
        )
