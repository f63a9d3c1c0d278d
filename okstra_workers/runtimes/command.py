"""Any program as a model: the prompt on stdin, and the reply on stdout as text or as JSON lines."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic.alias_generators import to_camel

from okstra_workers.config.settings import PLUGIN_GROUP, ModelSettings
from okstra_workers.model.calls import MAX_REPLY_BYTES, Usage
from okstra_workers.model.codes import ACCESS_ORDER, Access, ErrorClass
from okstra_workers.process.supervisor import Program, find_executable
from okstra_workers.runtimes.call import STATE, Call, CallMonitor
from okstra_workers.runtimes.failures import Failure, exit_failure, failure_of
from okstra_workers.runtimes.programs import anchored, answer_of, environment_of, script_program, trouble_in
from okstra_workers.runtimes.reader import EventReader, Reader
from okstra_workers.runtimes.runtime import Health, Runtime
from okstra_workers.runtimes.shells import shell_script, shell_sentence
from okstra_workers.runtimes.spending import COUNTS
from okstra_workers.runtimes.state_folder import TooMuchState, files_in, restore, stamps_in
from okstra_workers.runtimes.values import Json, as_amount, as_count, as_object, as_text, object_in
from okstra_workers.runtimes.vendor_cli import NO_TOOLS
from okstra_workers.text import valid_text

# Only the fleet can know these, and some of them are retried without using an attempt.
_FLEETS_OWN = {ErrorClass.WORKER_LOST, ErrorClass.HANDED_BACK, ErrorClass.ABANDONED, ErrorClass.CANCELLED}
_DECLARABLE = {error_class.value: error_class for error_class in ErrorClass if error_class not in _FLEETS_OWN}
_MAX_STAGE_LENGTH = 100
_NO_TEXT = Failure(ErrorClass.EMPTY_REPLY, 'The result event has no "text", or it is not a string.')

_descriptions: dict[tuple[str, str], Json] = {}


class Command(Runtime):
    vendor = "a local command"

    def gives_shell(self, model: ModelSettings) -> bool:
        return True

    def conversation(self, call: Call) -> Mapping[str, bytes]:
        with suppress(TooMuchState):  # The reader tells of it.
            if (files := files_in(call.scratch / STATE)) != call.conversation:
                return files
        return {}

    def program(self, call: Call, stop: threading.Event) -> Program:
        restore(state := call.scratch.absolute() / STATE, call.conversation)
        env = (
            environment_of(call.model)
            | _shell_variable(call)
            | {
                "OKSTRA_CALL_RUN_ID": call.run_id,
                "OKSTRA_CALL_PACKET_ID": call.packet_id,
                "OKSTRA_CALL_STAGE": call.stage,
                "OKSTRA_CALL_MODE": call.mode,
                "OKSTRA_CALL_ROUND": str(call.round),
                "OKSTRA_CALL_MODEL": call.model_name,
                "OKSTRA_CALL_STATE_DIR": str(state),
                "OKSTRA_CALL_CONTINUES": call.continues,
            }
        )
        argv = [*map(anchored, call.model.command[:1]), *call.model.command[1:]]
        return Program(argv, env, call.cwd, valid_text(call.prompt).encode())

    def reader(self, call: Call, monitor: CallMonitor) -> Reader:
        return (JsonlReader if call.model.output == "jsonl" else _TextReader)(call, monitor)

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        if access == "none":
            return NO_TOOLS
        tools = "read and change" if access == "write" else "read"
        commands = shell_sentence(model, has_shell, writes=access == "write")
        return f"You can {tools} the files in the working directory. {commands}"

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        return dict.fromkeys(ACCESS_ORDER, "a command runs with all the rights of the worker's user")

    def reports_cost(self, model: ModelSettings) -> bool:
        return model.output == "jsonl"

    def check(self, name: str, model: ModelSettings) -> Health:
        program = model.command[0] if model.command else ""
        executable = find_executable(anchored(program), environment_of(model))
        missing = (
            f"The program {program!r} was not found, or is not executable.",
            f"Install it, or give its absolute path in models.{name}.command.",
        )
        return Health(executable, "Whatever the command itself uses pays.", [] if executable else [missing])


def _shell_variable(call: Call) -> dict[str, str]:
    return {"OKSTRA_CALL_SHELL": shell_script(call)} if call.shell else {}


def _state_notices(call: Call) -> list[str]:
    try:
        stamps_in(call.scratch / STATE)
    except TooMuchState as excess:
        return [f"What '{call.model_name}' left in OKSTRA_CALL_STATE_DIR was not kept: {excess}."]
    return []


class _TextReader(Reader):
    announces_start = False
    streams_progress = False
    shows_reads = False

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self.max_stream_bytes = MAX_REPLY_BYTES
        self._reply = bytearray()

    def on_stdout(self, chunk: bytes) -> None:
        self.progress()
        self._reply += chunk
        self.overflowed = len(self._reply) > MAX_REPLY_BYTES

    def on_end(self) -> None:
        self.text = self._reply.decode("utf-8-sig", errors="replace")
        self.notices += _state_notices(self.call)

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure | None:
        return exit_failure(exit_code, stderr) if exit_code else None


class JsonlReader(EventReader):
    def on_event(self, event: Json) -> None:
        match event["type"]:
            case "progress":
                self._on_progress(event)
            case "read":
                self.note_read(as_text(event.get("path")))
            case "result":
                self._finish(event, None if isinstance(event.get("text"), str) else _NO_TEXT)
            case "error":
                self._finish(event, _declared_failure(event))
            case _:
                return
        self.progress()

    def on_end(self) -> None:
        super().on_end()
        self.notices += _state_notices(self.call)

    def _on_progress(self, event: Json) -> None:
        if stage := as_text(event.get("stage"))[:_MAX_STAGE_LENGTH].removeprefix("in-stage:"):
            self.monitor.activity = stage
            self.allow_silence(stage)
        if usage := _usage_in(event):
            self.note_usage_so_far(usage)

    def _finish(self, event: Json, failure: Failure | None) -> None:
        self.text = as_text(event.get("text"))
        self.usage = _usage_in(event) or self.usage
        self.finish(failure)


def _declared_failure(event: Json) -> Failure:
    name = as_text(event.get("class"))
    message = as_text(event.get("message")) or "The command reported an error."
    if name not in _DECLARABLE:
        return failure_of(ErrorClass.CRASHED, f"Unknown error class {name[:80]!r}: {message}")
    return failure_of(_DECLARABLE[name], message, event.get("retryAt"))


def _usage_in(event: Json) -> Usage | None:
    """A figure that makes no sense is left out, and the rest is marked incomplete."""
    usage = as_object(event.get("usage"))
    given = {name: usage.get(to_camel(name), usage.get(name)) for name in (*COUNTS, "cost_usd")}
    sound = [as_amount(value) is not None for value in given.values() if value is not None]
    if not any(sound):
        return None
    counts = {name: as_count(given[name]) for name in COUNTS}
    complete = all(sound) and any(given[name] is not None for name in COUNTS)
    return Usage(**counts, cost_usd=as_amount(given["cost_usd"]), complete=complete)


def _host(model: ModelSettings, order: Json, cwd: Path) -> Program:
    which = {"group": PLUGIN_GROUP, "name": model.runtime}
    return script_program("plugin_host.py", which | order, environment_of(model), cwd)


def _describe(model: ModelSettings) -> Json:
    host = _host(model, {}, Path())
    answer = answer_of(host.argv, host.env, host.stdin)
    trouble = f"The plugin '{model.runtime}' does not load: {trouble_in(answer)}"
    return object_in(answer.stdout) or {"message": trouble}


class Plugin(Command):
    """A runtime from another distribution: a `jsonl` command whose program is plugin_host.py."""

    reader = JsonlReader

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
        host = _host(call.model, {"request": request}, call.cwd)
        return replace(host, env={**host.env, **_shell_variable(call)})

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        return dict.fromkeys(self.accesses, "a plugin runs with all the rights of the worker's user")

    def reports_cost(self, model: ModelSettings) -> bool:
        return True

    def check(self, name: str, model: ModelSettings) -> Health:
        pays_by = "Whatever the plugin itself uses pays."
        if not self._trouble:
            return Health(f"the entry point {PLUGIN_GROUP}", pays_by)
        remedy = f"Install or repair it where okstra-workers is installed, or change models.{name}.runtime."
        return Health(None, pays_by, [(self._trouble, remedy)])
