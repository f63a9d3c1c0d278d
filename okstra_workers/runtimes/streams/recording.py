"""Record what a call prints, masked and compressed, in bounded memory and with no disk."""

import codecs
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import zstandard

from okstra_workers.config.masking import MaskedInPieces, masked_stream
from okstra_workers.process.watch import Watch, gap_mark
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.streams.catalog import DIALECTS, dialect_name
from okstra_workers.runtimes.streams.dialect import Dialect, Lines, event_in
from okstra_workers.runtimes.streams.stored import MAX_BYTES, MAX_PACKED_BYTES, MIB, Heading, packed
from okstra_workers.runtimes.streams.transcriber import Transcriber
from okstra_workers.runtimes.values import Json
from okstra_workers.text import valid_text

_TAIL_BYTES = MIB
_PIECE = 64 * 1024
# For the tail, and for the block that crosses a limit.
_RESERVE, _PACKED_RESERVE = 4 * MIB, 2 * MIB

Mask = Callable[[str], str]


class Recording(Watch):
    def __init__(self, call: Call, redacted: Mask) -> None:
        super().__init__()

        def mask(text: str) -> str:
            return masked_stream(redacted(text))

        self._dialect = dialect_name(call.model)
        self._stdout, self._stderr = _Channel(mask), _Channel(mask)
        dialect = DIALECTS[self._dialect]()
        self._joining = _Joining(dialect, mask, self._stdout.add) if dialect.has_deltas else None
        self._folder = "" if call.access == "none" else valid_text(str(call.cwd.resolve()))
        live = DIALECTS[self._dialect]()
        live.scratch = call.scratch
        self.transcriber = Transcriber(live, mask, self._folder)
        self._stdout_text, self._stderr_text = (
            codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)
        )

    def on_stdout(self, chunk: bytes) -> None:
        text = self._stdout_text.decode(chunk, final=not chunk)
        (self._joining or self._stdout).add(text)
        self.transcriber.on_stdout(text)

    def on_stderr(self, chunk: bytes) -> None:
        text = self._stderr_text.decode(chunk, final=not chunk)
        self._stderr.add(text)
        self.transcriber.on_stderr(text)

    def finish(self) -> bytes:
        """The stream as it is stored. Empty if nothing was printed."""
        self.on_stdout(b"")
        self.on_stderr(b"")
        self.transcriber.end()
        if self._joining:
            self._joining.end()
        stdout, stderr = self._stdout.end(), self._stderr.end()
        heading = Heading(
            dialect=self._dialect,
            folder=self._folder,
            stdout_bytes=sum(map(len, stdout)),
            left_out=self._stdout.left_out + self._stderr.left_out,
        )
        return packed(heading, stdout + stderr) if stdout or stderr else b""


class _Channel:
    """Stdout or stderr. Past the limit only its tail is kept, and what lies between costs no masking."""

    def __init__(self, mask: Mask) -> None:
        self.left_out = 0
        self._mask, self._masking = mask, MaskedInPieces(mask)
        self._frames: list[bytes] = []
        self._size = self._packed_size = self._tail_size = 0
        self._tail: deque[bytearray] = deque([bytearray()])

    def add(self, text: str) -> None:
        if self._size < MAX_BYTES - _RESERVE and self._packed_size < MAX_PACKED_BYTES - _PACKED_RESERVE:
            self._keep(self._masking.add(text))
            return
        data = text.encode()
        self._tail[-1] += data
        self._tail_size += len(data)
        if len(self._tail[-1]) > _PIECE:
            self._tail.append(bytearray())
        while self._tail_size > _TAIL_BYTES:
            dropped = len(self._tail.popleft())
            self._tail_size -= dropped
            self.left_out += dropped

    def end(self) -> list[bytes]:
        tail = b"".join(self._tail).decode(errors="ignore")
        if not self.left_out:
            self._keep(self._masking.add(tail) + self._masking.end())
            return self._frames
        # What lies next to a cut may be half of a secret, so it goes too.
        before, after = self._masking.end(), self._mask(tail)
        margin = MaskedInPieces.MARGIN
        self.left_out += len((before[-margin:] + after[:margin]).encode())
        self._keep(before[:-margin] + gap_mark(self.left_out) + after[margin:])
        return self._frames

    def _keep(self, text: str) -> None:
        if data := text.encode():
            # Copied, since the library's result keeps as much room as its input.
            self._frames.append(bytes(memoryview(zstandard.compress(data, 3))))
            self._size += len(data)
            self._packed_size += len(self._frames[-1])


class _Joining:
    """Moves the deltas of one text into the first of their events, since a secret may span any number."""

    def __init__(self, dialect: Dialect, mask: Mask, write: Callable[[str], None]) -> None:
        self._dialect, self._mask, self._write = dialect, mask, write
        self._lines, self._at_line_start = Lines(), True
        self._open: dict[str, tuple[Json, Json, MaskedInPieces]] = {}
        """By a field's name: the first event, the object in it that has the field, and the text so far."""

    def add(self, text: str) -> None:
        for piece, is_event in self._lines.add(text):
            self._take(piece, is_event)

    def end(self) -> None:
        for piece, is_event in self._lines.end():
            self._take(piece, is_event)
        self._close()

    def _take(self, piece: str, is_event: bool) -> None:
        if not (is_event and (event := event_in(piece))):
            self._put(piece)
            return
        holder, names = self._dialect.deltas(event)
        texts = {name: holder[name] for name in names if holder.get(name) and isinstance(holder[name], str)}
        holder |= dict.fromkeys(texts, "")
        ends = self._dialect.ends_text(event)
        for name, text in texts.items():
            if name not in self._open:
                self._open[name] = (event, holder, MaskedInPieces(self._mask))
            self._emit(name, self._open[name][2].add(text))
        is_carrier = any(first is event for first, _, _ in self._open.values())
        if ends:
            self._close()
        if not texts:
            self._put(piece)
        elif ends and not is_carrier:
            self._put_event(event)

    def _close(self) -> None:
        for name, (_, _, text) in self._open.items():
            self._emit(name, text.end())
        self._open.clear()

    def _emit(self, name: str, text: str) -> None:
        if text:
            event, holder, _ = self._open[name]
            holder[name] = text
            self._put_event(event)
            holder[name] = ""

    def _put_event(self, event: Json) -> None:
        with suppress(RecursionError):
            line = valid_text(json.dumps(event, ensure_ascii=False, separators=(",", ":")))
            self._put(f"{line}\n" if self._at_line_start else f"\n{line}\n")

    def _put(self, text: str) -> None:
        self._at_line_start = text.endswith("\n")
        for start in range(0, len(text), _PIECE):
            self._write(text[start : start + _PIECE])
