"""The events of codex. They name the files that it changed, and hold no diff."""

import shlex
from contextlib import suppress

from okstra_workers.runtimes.streams.dialect import Dialect, compact, exit_status
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text
from okstra_workers.views.transcript import Entry

_LONGEST_UNQUOTED = 20_000  # shlex is slow.


class CodexEvents(Dialect):
    has_events = tells_of_tools = True

    def __init__(self) -> None:
        self._begun: dict[str, Json] = {}
        self._last_error = ""

    def entries(self, event: Json) -> list[Entry] | None:
        item = as_object(event.get("item"))
        match event["type"]:
            case "item.started" | "item.updated":
                self._begun[as_text(item.get("id"))] = item
                return []
            case "item.completed":
                self._begun.pop(as_text(item.get("id")), None)
                return _entries(item)
            case "error":
                self._last_error = as_text(event.get("message"))
                return [Entry("error", self._last_error)]
            case "turn.failed":
                message = as_text(as_object(event.get("error")).get("message"))
                return [] if message == self._last_error else [Entry("error", message)]
            case "thread.started" | "turn.started" | "turn.completed":
                return []
        return None

    def under_way(self) -> list[Entry]:
        return [each for item in self._begun.values() for each in _entries(item)]


def _entries(item: Json) -> list[Entry]:
    status = as_text(item.get("status"))
    trouble = "" if status == "completed" else status
    match item.get("type"):
        case "agent_message":
            return [Entry("said", as_text(item.get("text")))]
        case "reasoning":
            return [Entry("thought", as_text(item.get("text")))]
        case "error":
            return [Entry("warning", as_text(item.get("message")))]
        case "command_execution":
            line, output = _shell_line(as_text(item.get("command"))), as_text(item.get("aggregated_output"))
            return [Entry("ran", line, output, exit_status(item.get("exit_code")) or trouble)]
        case "file_change":
            changes = (
                Entry("changed", as_text(change.get("path")), ending=as_text(change.get("kind")))
                for change in as_objects(item.get("changes"))
            )
            return [change.failed("") if status == "failed" else change for change in changes]
        case "mcp_tool_call":
            name = f"{as_text(item.get('server'))}.{as_text(item.get('tool'))}"
            parts = as_objects(as_object(item.get("result")).get("content"))
            output = "\n".join(as_text(part.get("text")) for part in parts)
            error = as_text(as_object(item.get("error")).get("message"))
            return [Entry("used", f"{name} {compact(item.get('arguments'))}", output or error, trouble)]
    return [Entry("used", compact(item))]


def _shell_line(command: str) -> str:
    """What the model wrote, without the shell that codex puts around it."""
    with suppress(ValueError):
        match shlex.split(command) if len(command) < _LONGEST_UNQUOTED else []:
            case [_, "-c" | "-lc", line]:
                return line
    return command
