"""Turn a program's output into a reply, usage and a failure, as it arrives."""

import json
import os
from dataclasses import replace
from pathlib import Path

from okstra_workers.config.settings import DEFAULT_STALL_SECONDS, HTTP_RUNTIMES
from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.watch import Watch
from okstra_workers.runtimes.call import Call, CallMonitor, mark_of_use
from okstra_workers.runtimes.failures import Failure, class_in, exit_failure, failure_of
from okstra_workers.runtimes.shell_grants import REFUSAL
from okstra_workers.runtimes.shell_reads import files_shown
from okstra_workers.runtimes.spending import priced
from okstra_workers.runtimes.values import Json
from okstra_workers.sandbox.limits import Meter

MIB = 1024 * 1024
_MAX_LINE_BYTES = 7 * MIB  # The longest reply, with every character escaped as JSON writers do it.
_MAX_FILES_READ = 20_000
_MAX_PATH_LENGTH = 4096
_CHARACTERS_A_TOKEN = 4
_SHORT_TURN_TOKENS = 16_000  # below every long-context rate
_KILLED_EXIT_CODES = (129, 130, 137, 143)  # A CLI that handles a signal exits with 128 plus its number.
_METER_SECONDS = 0.5  # A worker may have hundreds of calls, each for many minutes.
_BOM = b"\xef\xbb\xbf"


class Reader(Watch):
    announces_start = True
    """Without this the launch timer is off."""
    streams_progress = True
    """Without this the stall timer is off, unless the model sets it."""
    shows_reads = True
    """With this, a call that tells of no file has read none."""

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__()
        self.call, self.monitor = call, monitor
        self.max_stream_bytes = (4 if call.access == "none" and not call.model.mcp_servers else 24) * MIB
        self.text = ""
        self.failure: Failure | None = None
        self.waiting_out: Failure | None = None
        """A limit that the CLI is sleeping through: the true cause, should a timer end the call."""
        self.halted_for: Failure | None = None
        self.usage: Usage | None = None
        self.model_id: str | None = None
        self.files_read: dict[str, None] | None = {} if self.shows_reads else None
        self.refused_edits: dict[str, None] = {}
        self.notices: list[str] = []
        policy = call.shell.policy if call.shell else None
        self.meter = Meter(policy.limits, policy.real_writable, _METER_SECONDS) if policy else None
        self.allow_silence()

    @property
    def unseen_reads(self) -> bool:
        return self.monitor.unseen_reads

    @unseen_reads.setter
    def unseen_reads(self, unseen: bool) -> None:
        self.monitor.unseen_reads = unseen

    def on_start(self, pid: int) -> None:
        if self.meter:
            self.meter.on_start(pid)

    def on_tick(self) -> None:
        if self.meter and mark_of_use(self.call.scratch).exists():
            self.meter.on_tick()
            self.overflowed = self.overflowed or self.meter.overflowed

    def finish(self, failure: Failure | None = None) -> None:
        self.finished, self.failure = True, failure

    def halt(self, failure: Failure) -> None:
        """Stop the program now. The call ends as `failure`, unless its whole reply arrives all the same."""
        self.halted, self.halted_for = True, failure

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure | None:
        """Why a program that exited by itself gave no result."""
        return exit_failure(exit_code, stderr)

    def redacted(self, text: str) -> str:
        """A message or a log, as it may be stored."""
        return text

    def progress(self) -> None:
        super().progress()
        self.monitor.last_progress = self.last_progress

    def allow_silence(self, stage: str | None = None) -> None:
        """Set the stall timer for the call's stage, or for one that the program has declared."""
        call = self.call
        if not self.streams_progress and "stall_seconds" not in call.model.model_fields_set:
            self.stall_seconds = None
            return
        budgets, confirm = call.limits.stall_seconds, call.limits.stall_confirm_seconds
        usual = budgets.get(call.stage, budgets.get("default", DEFAULT_STALL_SECONDS["default"]))
        self.stall_seconds = budgets.get(stage or call.stage, usual) * call.stall_factor
        self.confirm_seconds = self.stall_seconds / 2 if confirm is None else confirm

    def note_usage_so_far(self, usage: Usage) -> None:
        self.usage = usage.model_copy(update={"complete": False})
        self.monitor.usage = with_cost = self.priced_total(self.usage)
        self.monitor.spending.note(with_cost)

    def priced_total(self, usage: Usage) -> Usage:
        """With its cost, if it has none. Of the turns in it, only the prompt that each holds is known."""
        if self.call.model.runtime in HTTP_RUNTIMES:
            return self.priced(usage)
        prompt_tokens = len(self.call.prompt) // _CHARACTERS_A_TOKEN
        return self.priced(usage, turn_tokens=max(prompt_tokens, _SHORT_TURN_TOKENS))

    def priced(self, usage: Usage, model_id: str | None = None, turn_tokens: int | None = None) -> Usage:
        """With its cost. Without `turn_tokens` it is of one request, which `model_id` answered."""
        model = self.call.model
        # Another server's price has nothing to do with the list price of a model of that name.
        listed_as = None if model.base_url and model.price else model_id or self.model_id or model.model_id
        return priced(usage, listed_as, model.price, turn_tokens)

    def note_shown(self, paths: list[str] | None) -> None:
        """None stands for files that are not known."""
        if paths is None or len(self.files_read or ()) + len(paths) > _MAX_FILES_READ:
            self.unseen_reads = True
            return
        self.note_read(*paths)

    def note_command(self, command: str, output: str, cwd: Path | None = None) -> None:
        if REFUSAL not in output[:100]:
            shown, is_all = files_shown(command, output, cwd or self.call.cwd)
            self.note_shown([str((cwd or self.call.cwd) / path) for path in shown])
            self.unseen_reads = self.unseen_reads or not is_all

    def note_read(self, *paths: str) -> None:
        if self.files_read is None or len(self.files_read) >= _MAX_FILES_READ:
            return
        self.files_read |= dict.fromkeys(name for path in paths for name in self._names_of(path))
        if len(self.files_read) != len(self.monitor.files_read):
            self.monitor.files_read = tuple(self.files_read)

    def note_refused_edit(self, path: str) -> None:
        names = self._names_of(path)[:1] if len(self.refused_edits) < _MAX_FILES_READ else []
        self.refused_edits |= dict.fromkeys(name for name in names if name.partition("/")[0] != ".git")
        self.monitor.refused_edits = tuple(self.refused_edits)

    def _names_of(self, path: str) -> list[str]:
        """Paths outside the checkout are no evidence of anything in it, and have none."""
        if not 0 < len(path) <= _MAX_PATH_LENGTH or "\0" in path:
            return []
        names = []
        for root in (self.call.cwd.absolute(), self.call.cwd.resolve()):
            if root in (full := Path(os.path.normpath(root / path))).parents:
                names.append(full.relative_to(root).as_posix())
                break
        # What was read through a link may be cited by its own name.
        if (root := self.call.cwd.resolve()) in (real := Path(os.path.realpath(root / path))).parents:
            names.append(real.relative_to(root).as_posix())
        return names


class EventReader(Reader):
    """For programs that print one JSON object a line. Other lines count toward the cap, and are not kept."""

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self._line = bytearray()
        self._skipping = False
        self._lost_event = False
        self._counted = 0
        self._noise = 0

    def on_event(self, event: Json) -> None:
        raise NotImplementedError

    def weight(self, event: Json, size: int) -> int:
        """How much of the stream's cap an event uses."""
        return size

    def on_stderr(self, chunk: bytes) -> None:
        """Not progress: this is where CLIs report their retries."""

    def on_stdout(self, chunk: bytes) -> None:
        if self.finished:
            self._noise += len(chunk)
        elif not self._line and not self._skipping and b"{" not in chunk:
            self._counted += len(chunk)
            self._skipping = bool(chunk.rpartition(b"\n")[2].strip())
        else:
            *whole, rest = chunk.split(b"\n")
            for part in whole:
                self._extend_line(part)
                self._end_line()
            self._extend_line(rest)
        self.overflowed = self.overflowed or max(self._counted, self._noise) > self.max_stream_bytes

    def on_end(self) -> None:
        self._end_line()
        self.overflowed = self.overflowed or self._lost_event

    def _extend_line(self, part: bytes) -> None:
        if not self._skipping:
            self._line += part if self._line else part.removeprefix(_BOM).lstrip()
            too_long = len(self._line) > _MAX_LINE_BYTES
            self._lost_event = self._lost_event or too_long
            if not too_long and (not self._line or self._line.startswith(b"{")):
                return
            self._skipping, part = True, b""
            self._counted += len(self._line)
            self._line = bytearray()
        self._counted += len(part)

    def _end_line(self) -> None:
        size, line = len(self._line) + 1, self._line.decode(errors="replace")
        self._line, self._skipping = bytearray(), False
        if self.finished or self._counted > self.max_stream_bytes:
            return
        try:
            event = json.loads(line, strict=False) if line else None
        except (ValueError, RecursionError):
            event = None
        if event is None or not isinstance(event.get("type"), str):
            self._counted += size
            return
        self.on_event(event)
        if not self.finished:  # The result is paid for, and has a cap of its own.
            self._counted += self.weight(event, size)


class VendorReader(EventReader):
    began = False
    """Whether the CLI got as far as the model."""
    max_log_line_bytes = 4096
    _log_line = b""

    def on_log(self, line: str) -> None:
        """Gets each line of stderr."""

    def on_stderr(self, chunk: bytes) -> None:
        *lines, rest = (self._log_line + chunk).split(b"\n")
        self._log_line = rest[: self.max_log_line_bytes]
        for line in lines:
            self.on_log(line[: self.max_log_line_bytes].decode(errors="replace"))

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure | None:
        failure = exit_failure(exit_code, stderr)
        if exit_code in _KILLED_EXIT_CODES:
            return replace(failure, error_class=ErrorClass.KILLED)
        # Later on, stderr also holds errors that the CLI recovered from.
        if exit_code > 0 and not self.began and (error_class := class_in(stderr)):
            return failure_of(error_class, stderr)
        return failure
