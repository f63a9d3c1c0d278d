"""The events of opencode. It tells of a tool only once that has ended, so its shell tells of commands."""

import re
from collections import Counter
from contextlib import suppress

from okstra_workers.runtimes.call import begun_commands
from okstra_workers.runtimes.streams.dialect import Dialect, compact, exit_status, replacement
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text
from okstra_workers.views.transcript import Entry


class OpencodeEvents(Dialect):
    has_events = tells_of_tools = True

    def __init__(self) -> None:
        self._read = 0
        self._begun: Counter[str] = Counter()

    def under_way(self) -> list[Entry]:
        self._read_begun()
        return [Entry("ran", command) for command in self._begun.elements()]

    def _read_begun(self) -> None:
        if self.scratch:
            with suppress(OSError), begun_commands(self.scratch).open("rb") as file:
                file.seek(self._read)
                *commands, _ = file.read().split(b"\0")
                self._read += sum(len(command) + 1 for command in commands)
                self._begun.update(command.decode(errors="replace") for command in commands)

    def entries(self, event: Json) -> list[Entry] | None:
        part = as_object(event.get("part"))
        match event["type"]:
            case "text" | "reasoning":
                return [Entry("said" if event["type"] == "text" else "thought", as_text(part.get("text")))]
            case "tool_use":
                state = as_object(part.get("state"))
                entry = _use(as_text(part.get("tool")), state)
                if entry.verb == "ran":
                    self._read_begun()
                    self._begun -= Counter([entry.subject])
                return [
                    entry if state.get("status") == "completed" else entry.failed(as_text(state.get("error")))
                ]
            case "error":
                error = as_object(event.get("error"))
                return [
                    Entry("error", as_text(as_object(error.get("data")).get("message")) or compact(error))
                ]
            case "step_start" | "step_finish":
                return []
        return None


def _use(tool: str, state: Json) -> Entry:
    given, details = as_object(state.get("input")), as_object(state.get("metadata"))
    path, output = as_text(given.get("filePath")), as_text(state.get("output"))
    diff = re.sub(r"(?m)^Index: .*\n=+\n", "", as_text(details.get("diff")))
    match tool:
        case "bash":
            return Entry("ran", as_text(given.get("command")), output, exit_status(details.get("exit")))
        case "read":
            return Entry("read", path, output)
        case "edit":
            hunks = re.sub(r"\A--- .*\n\+\+\+ .*\n", "", diff)
            return Entry(
                "changed", path, hunks or replacement(given.get("oldString"), given.get("newString"))
            )
        case "write":
            return Entry("changed", path, replacement("", given.get("content")))
        case "apply_patch":
            paths = ", ".join(as_text(file.get("filePath")) for file in as_objects(details.get("files")))
            return Entry("changed", paths or "files", diff or as_text(given.get("patchText")))
    return Entry("used", f"{tool} {compact(given)}", output)
