"""Write a call's transcript while it runs, masked and in bounded memory."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from okstra_workers.config.masking import MaskedSoFar
from okstra_workers.model.transcript import TranscriptEntry
from okstra_workers.runtimes.streams.dialect import Dialect
from okstra_workers.runtimes.streams.stored import MAX_BYTES, MAX_PACKED_BYTES
from okstra_workers.runtimes.streams.transcript import Stdout
from okstra_workers.runtimes.values import Json
from okstra_workers.store.transcript_pages import Index, Pages, Written
from okstra_workers.views.transcript import Entry, action_line, within

_OF_THE_MODEL = ("said", "thought")
_STDERR_SHARE = 0.75  # A flood there leaves room for what the agent does.
_BLOCK = 64 * 1024
_LATEST_WORDS = 1024

log = logging.getLogger(__name__)


class Transcriber:
    """Any thread may use it. No fault of its own may cost the call."""

    def __init__(self, dialect: Dialect, mask: Callable[[str], str], folder: str = "") -> None:
        self.action: str | None = None
        self._dialect, self._mask, self._folder = dialect, mask, folder
        self._stdout, self._pages = Stdout(dialect, self._entries_of), Pages()
        self._changed: list[str] = []
        self._texts: dict[str, MaskedSoFar] = {}
        """By verb: those that come in pieces, and are still open."""
        self._halves: dict[str, str] = {}
        """By an event's field: the half of a surrogate pair that its last delta ended in."""
        self._started: Counter[tuple[str, str]] = Counter()
        self._last: tuple[str, str | None] | None = None
        """What may go on: the verb of a text, or a verb and subject that await their result."""
        self._words = ""
        self._full: set[bool] = set()
        """True for stderr, and False for the rest."""
        self._is_over = False
        self._lock = threading.Lock()

    def on_stdout(self, text: str) -> None:
        with self._guarded():
            if self._has_room(is_stderr=False):
                self._take(self._stdout.add(text))

    def on_stderr(self, text: str) -> None:
        with self._guarded():
            if self._has_room(is_stderr=True):
                self._take([Entry("stderr", body=text, is_piece=True)])

    def end(self) -> None:
        with self._guarded():
            if self._has_room(is_stderr=False):
                self._take(self._stdout.end())
                self._close(list(self._texts))
        with self._guarded():
            self._is_over = True
            self._pages.turn()

    def note_changed(self, paths: Sequence[str]) -> None:
        with self._guarded():
            known, self._changed = set(self._changed), [self._mask(path) for path in paths]
            new = [path for path in self._changed if path not in known]
            if new and not self._dialect.tells_of_tools:
                self.action = action_line("changed", new[-1])

    @property
    def work_seen(self) -> int | None:
        """It stays the same while no file can change. None if one may change at any time."""
        return self._pages.total if self._dialect.tells_of_tools and not self._started else None

    def since(self, stored: Index) -> Written:
        """With all that can be shown by now: the texts so far, and the commands that have yet to end."""
        with self._guarded():
            if self._has_room(is_stderr=False):
                self._settle(self._texts)
                self._announce()
        with self._lock:
            return self._pages.since(stored, self._changed)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except Exception:
                log.exception("The call's transcript ends here")
                self._stop("The rest of the transcript could not be written. The raw stream has it.")

    def _stop(self, why: str) -> None:
        self._warn(why)
        self._is_over = True

    def _warn(self, words: str) -> None:
        self._pages.add(TranscriptEntry(verb="warning", subject=words))
        self._last = None

    def _has_room(self, *, is_stderr: bool) -> bool:
        if self._is_over or is_stderr in self._full:
            return False
        used = max(self._pages.size / MAX_BYTES, self._pages.packed_size / MAX_PACKED_BYTES)
        if used < (_STDERR_SHARE if is_stderr else 1):
            return True
        self._full.add(is_stderr)
        self._texts.pop("stderr", None)  # It may end in half of a secret.
        rest = "stderr" if is_stderr else "the transcript"
        self._warn(f"The rest of {rest} is left out, for its size. The raw stream has its end.")
        return False

    def _entries_of(self, event: Json) -> list[Entry] | None:
        holder, names = self._dialect.deltas(event)
        for name in names:
            if isinstance(holder.get(name), str):
                text = self._halves.pop(name, "") + holder[name]
                if "\ud800" <= text[-1:] <= "\udbff":
                    text, self._halves[name] = text[:-1], text[-1]
                holder[name] = text
        if (entries := self._dialect.entries(event)) is None:
            return None
        pieces = list(takewhile(lambda entry: entry.is_piece or not (entry.subject or entry.body), entries))
        self._take([*pieces, *self._dialect.texts_so_far()])
        if self._dialect.ends_text(event):
            self._close(_OF_THE_MODEL)
        self._take(entries[len(pieces) :])
        return []

    def _take(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if not (entry.subject or entry.body):
                continue
            if entry.verb != "stderr":  # Its place among the others is not known anyway.
                self._settle(
                    verb for verb in self._texts if verb not in ("stderr", entry.is_piece and entry.verb)
                )
            if entry.is_piece:
                if entry.verb not in self._texts:
                    self._texts[entry.verb] = MaskedSoFar(self._mask)
                if self._texts[entry.verb].add(entry.subject or entry.body) > _BLOCK:
                    self._settle([entry.verb])
            else:
                self._put_whole(entry)

    def _settle(self, verbs: Iterable[str]) -> None:
        for verb in verbs:
            self._put_piece(verb, self._texts[verb].settled())

    def _close(self, verbs: Iterable[str]) -> None:
        for verb in verbs:
            if text := self._texts.pop(verb, None):
                self._put_piece(verb, text.end())
                self._last = None if self._last == (verb, None) else self._last

    def _announce(self) -> None:
        running = Counter(
            (entry.verb, entry.subject)
            for entry in self._dialect.under_way()
            if entry.verb in ("ran", "used")
        )
        for verb, subject in (running - self._started).elements():
            shown = self._mask(subject)
            self._pages.add(TranscriptEntry(verb=verb, subject=shown, started=True))
            self._last, self.action = (verb, subject), action_line(verb, shown)
        self._started = running
        # One that still runs says more than whatever came since.
        if commands := [subject for verb, subject in running if verb == "ran"]:
            self.action = action_line("ran", self._mask(commands[-1]))

    def _put_whole(self, entry: Entry) -> None:
        key = entry.verb, entry.subject
        subject, body, ending = (
            text and self._mask(text) for text in (within(self._folder, entry), entry.body, entry.ending)
        )
        continues = self._last == key
        self._pages.add(
            TranscriptEntry(
                verb=entry.verb,
                subject="" if continues else subject,
                body=body,
                ending=ending,
                continues=continues,
            )
        )
        if key in self._started:
            self._started -= Counter([key])
        self._last, self.action = None, action_line(entry.verb, subject or body) or self.action

    def _put_piece(self, verb: str, text: str) -> None:
        if not text:
            return
        continues, field = self._last == (verb, None), "body" if verb in ("printed", "stderr") else "subject"
        self._pages.add(TranscriptEntry(verb=verb, continues=continues, **{field: text}))
        self._last, self._words = (verb, None), ((self._words if continues else "") + text)[-_LATEST_WORDS:]
        if verb != "stderr" or not self._dialect.tells_of_tools:  # A vendor's CLI keeps its own log there.
            self.action = action_line(verb, self._words.rstrip().rpartition("\n")[2]) or self.action
