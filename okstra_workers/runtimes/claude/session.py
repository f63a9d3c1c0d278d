"""claude's record of a conversation. It writes to the file that it resumes, so every call resumes one."""

import glob
import hashlib
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID, uuid4

from okstra_workers.process.guard import remove_litter
from okstra_workers.runtimes.call import STATE, Call
from okstra_workers.runtimes.programs import environment_of
from okstra_workers.runtimes.records import (
    MAX_RECORD_BYTES,
    entries_in,
    lines_of,
    read_record,
    whole_lines,
    write_record,
)
from okstra_workers.runtimes.runtime import BadConversation
from okstra_workers.runtimes.values import Json, as_object, as_text, object_in

SYNTHETIC = "<synthetic>"
"""The model of a message that is claude's own words."""

_LOG = "conversation.jsonl"
_OUTPUTS = "tool-results"
_OUTPUT_NAME = re.compile(rf"{_OUTPUTS}/\w[\w.-]{{0,199}}", re.ASCII)
_MAX_OUTPUTS, _MAX_OUTPUT_BYTES = 200, MAX_RECORD_BYTES // 4
# What the model is shown. The rest is copies of requests, and state that a resume would take over: modes,
# folders, queued prompts, and the totals, which would count again and against `--max-budget-usd`.
_KEPT = ("user", "assistant", "attachment", "system", "progress", "last-prompt", "content-replacement")
_STORED_ID = str(UUID(int=0, version=4))


class Session:
    """Each call has an id of its own, which names files. A stored conversation has `_STORED_ID` instead."""

    def __init__(self, call: Call) -> None:
        self._call, self._folder = call, call.scratch.absolute() / STATE
        self._id = str(UUID(bytes=hashlib.sha256(bytes(self._folder)).digest()[:16], version=4))
        self._name = f"{self._id}.jsonl"
        self._earlier = call.conversation.get(_LOG, b"")

    @property
    def litter(self) -> str:
        """A glob. claude saves long outputs in the user's own folder, which cannot move without the login."""
        env = environment_of(self._call.model, ("CLAUDE_CONFIG_DIR",))
        own = env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude")
        return f"{glob.escape(str(self._call.cwd.absolute() / own))}/projects/*/{self._id}"

    @property
    def earlier_outputs(self) -> Path | None:
        """Where the long outputs of earlier calls are now."""
        return self._folder / _OUTPUTS if len(self._call.conversation) > 1 else None

    def begin(self) -> list[str]:
        """Writes its files, and gives claude's arguments. Raises `BadConversation`."""
        earlier = self._call.conversation
        if earlier and (fault := self._fault()):
            raise BadConversation(f"The earlier conversation cannot go on: {fault}.")
        for name in earlier.keys() - {_LOG}:
            write_record(self._folder, name, earlier[name])
        log = write_record(
            self._folder, self._name, _renamed(self._earlier or _opening(), _STORED_ID, self._id)
        )
        arguments = [f"--resume={log}", *["--allow-account-switch"] * bool(earlier)]
        return arguments + [f"--add-dir={self.earlier_outputs}"] * bool(self.earlier_outputs)

    def _fault(self) -> str | None:
        """claude would skip a damaged line, and silently forget all that came before it."""
        if any(name != _LOG and not _OUTPUT_NAME.fullmatch(name) for name in self._call.conversation):
            return "it has a file that claude does not write"
        if not self._earlier.endswith(b"\n"):
            return "its record is missing or cut"
        for number, entry in enumerate(entries_in(_renamed(self._earlier, _STORED_ID, self._id)), 1):
            if entry.get("type") not in _KEPT or entry.get("sessionId") != self._id:
                return f"line {number} is damaged"
        return None

    def snapshot(self) -> dict[str, bytes]:
        written = _renamed(self._written(), self._id, _STORED_ID)
        start = self._earlier if written.startswith(self._earlier) else b""  # claude may take a message back.
        lines, has_answer = [start], False
        for line in written[len(start) :].split(b"\n")[:-1]:
            entry = object_in(line)
            if entry.get("type") in _KEPT and entry.get("sessionId") == _STORED_ID:
                lines += [line, b"\n"]
                has_answer = has_answer or (
                    _is_by_the_model(entry) and as_text(entry.get("uuid")).encode() not in self._earlier
                )
        log = b"".join(lines)
        return {_LOG: log, **self._outputs(log)} if has_answer and len(log) <= MAX_RECORD_BYTES else {}

    def totals(self) -> Json:
        """What claude wrote of this call's usage as it exited, even on SIGTERM."""
        return next((e for e in entries_in(self._written()[-65_536:]) if e.get("type") == "cost-state"), {})

    def end(self) -> None:
        """Takes the long outputs out of the user's folder."""
        if glob.glob(self.litter):  # noqa: PTH207 - the pattern is absolute
            for name, content in self._outputs(self._written()).items():
                with suppress(OSError):
                    write_record(self._folder, name, content)
            remove_litter([os.fsencode(self.litter)])

    def _written(self) -> bytes:
        """claude's copies of requests can be as large as the conversation."""
        return whole_lines(read_record(self._folder, self._name, 3 * MAX_RECORD_BYTES))

    def _outputs(self, log: bytes) -> dict[str, bytes]:
        """Those that the log names, and so are whole. Where there are too many, the newest."""
        names = re.findall(rf"/({_OUTPUTS}/\w[\w-]{{0,150}}\.\w{{1,8}})".encode(), log)
        folders = [*map(Path, glob.glob(self.litter)), self._folder] if names else []  # noqa: PTH207
        outputs, room = dict[str, bytes](), _MAX_OUTPUT_BYTES
        for name in list(dict.fromkeys(map(bytes.decode, reversed(names))))[:_MAX_OUTPUTS]:
            if content := next(filter(None, (read_record(each, name, room) for each in folders)), None):
                outputs[name], room = content, room - len(content)
        return outputs


def _opening() -> bytes:
    """claude resumes no empty file. The model is not shown this."""
    entry = {"type": "system", "subtype": "informational", "level": "info", "content": "", "isMeta": True}
    entry |= {"uuid": str(uuid4()), "parentUuid": None, "isSidechain": False, "sessionId": _STORED_ID}
    entry["timestamp"] = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return lines_of([entry])


def _renamed(log: bytes, old: str, new: str) -> bytes:
    """Within a text, the quotes would be escaped."""
    return log.replace(f'"sessionId":"{old}"'.encode(), f'"sessionId":"{new}"'.encode())


def _is_by_the_model(entry: Json) -> bool:
    is_answer = entry["type"] == "assistant" and as_object(entry.get("message")).get("model") != SYNTHETIC
    return is_answer or entry.get("isCompactSummary") is True
