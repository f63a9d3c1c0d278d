"""The file in which codex records a thread, and the part of it that one call adds."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.programs import private_file
from okstra_workers.runtimes.records import write_record
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_object, as_text, object_in

_NOTE = "session.json"
_STALE_SECONDS = 7 * 86400


def home_of(call: Call) -> Path:
    return call.scratch.resolve() / "codex"


@dataclass
class Session:
    """Each thread that reads it has its own, from `of`."""

    setup: str = ""
    """A digest of who answers, and with which tools."""
    thread: str = ""
    """Empty until codex has begun a new one."""
    path: str = ""
    offset: int = 0
    """Where the entries begin that have not been read."""
    link: str = ""

    @classmethod
    def of(cls, call: Call) -> "Session":
        return cls(**object_in(call.scratch / _NOTE))

    def note(self, call: Call) -> None:
        private_file(call.scratch / _NOTE, json.dumps(asdict(self)))

    def restore(self, call: Call, thread: str, provider: str, entries: list[Json]) -> None:
        """codex takes a thread's folder and provider from its first entry, and not from its arguments."""
        self.thread, now = thread, datetime.now(UTC)
        stamp = f"{now:%Y-%m-%dT%H:%M:%S}.000Z"
        facts = {"id": self.thread, "session_id": self.thread, "timestamp": stamp, "source": "exec"}
        facts |= {"cwd": str(call.cwd.resolve()), "model_provider": provider, "history_mode": "paginated"}
        facts |= {"originator": "codex_exec", "cli_version": "0"}
        content = "".join(
            json.dumps(entry | {"timestamp": stamp, "ordinal": number}) + "\n"
            for number, entry in enumerate([{"type": "session_meta", "payload": facts}, *entries])
        ).encode()
        name = f"sessions/{now:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{self.thread}.jsonl"
        self.path, self.offset = str(write_record(home_of(call), name, content)), len(content)

    def link_into(self, home: Path) -> None:
        """For a codex in the user's own home. It writes through the link, so no prompt is left there."""
        link = home / "sessions" / f"okstra-{self.thread}"
        try:
            link.parent.mkdir(0o700, exist_ok=True)
            link.symlink_to(Path(self.path).parent)
        except OSError as error:
            message = f"With this kind of login, codex needs to write in {link.parent}: {error.strerror}."
            raise CannotCall(ErrorClass.BAD_INVOCATION, f"{message} Make that folder writable.") from None
        self.link = str(link)
        for left in link.parent.glob("okstra-*"):  # A running call's leads nowhere from another container.
            with suppress(OSError):
                if not left.exists() and left.lstat().st_mtime < time.time() - _STALE_SECONDS:
                    left.unlink()

    def unlink(self) -> None:
        if self.link:
            with suppress(OSError):
                Path(self.link).unlink()

    def new_entries(self, call: Call) -> Iterator[Json]:
        """Those that are whole. The model's commands cannot reach the file."""
        if self.setup and not self.path:
            self.path = str(next(home_of(call).glob("sessions/*/*/*/rollout-*.jsonl"), ""))
        with suppress(OSError):
            if not self.path or Path(self.path).stat().st_size <= self.offset:
                return
            with Path(self.path).open("rb") as file:
                file.seek(self.offset)
                while (line := file.readline()).endswith(b"\n"):
                    self.offset += len(line)
                    if (entry := object_in(line)).get("type") == "session_meta" and not self.thread:
                        self.thread = as_text(as_object(entry.get("payload")).get("id"))
                    yield entry
