"""`logs --follow`: a run's events and its calls' transcripts, printed as they happen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Connection
from okstra_workers.model.errors import NotFound
from okstra_workers.model.receipt import Event
from okstra_workers.model.transcript import Transcript, TranscriptEntry
from okstra_workers.service.protocol import Operations
from okstra_workers.views import format, text
from okstra_workers.views.cells import one_line
from okstra_workers.views.follower import Follower, Stop
from okstra_workers.views.log_follower import LogFollower, is_last
from okstra_workers.views.parts import Spend, call_name, call_result
from okstra_workers.views.run import SummaryView
from okstra_workers.views.transcript import Layout


def follow_logs(
    connection: Connection, run_id: str, attempt_id: str | None, *, prompts: bool, raw: bool, as_json: bool
) -> None:
    operations, lines = connection.operations, Lines(run_id)

    def say(words: str) -> None:
        terminal.show_pieces([lines.ended()])
        terminal.say(words)

    follower = Follower(
        operations,
        run_id,
        is_served=connection.served(run_id),
        say=say,
    )
    only = operations.transcript(run_id, attempt_id).attempt if attempt_id is not None else None
    found = LogFollower(operations, follower, only).follow()
    try:
        for news in _with_prompts(found, operations, follower) if prompts else found:
            stream = _stream(operations, news) if raw and isinstance(news, Transcript) else None
            if as_json:
                _show_json(news, stream)
            else:
                terminal.show_pieces(lines.of(news, stream))
            if terminal.has_no_reader():
                return
    except KeyboardInterrupt:
        say(f"Stopped following. That does not stop run {run_id}.")
        raise
    if follower.stop is Stop.UNSERVED:
        command = "answer" if SummaryView(operations.summary(run_id)).needs_person else "resume"
        say(f"No command is serving this run. To continue: {connection.command_line(command, run_id)}")
        raise typer.Exit(3)


def _with_prompts(
    found: Iterator[Event | Transcript], operations: Operations, follower: Follower
) -> Iterator[Event | Transcript]:
    """Each call's is in the first window for which it is known."""
    given: set[str] = set()
    for news in found:
        if isinstance(news, Event) or news.attempt_id in given or not news.attempt.prompt_digest:
            yield news
            continue
        given.add(news.attempt_id)
        log = follower.patiently(partial(operations.attempt_log, news.run_id, news.attempt_id))
        yield news.model_copy(update={"prompt": log.prompt})


def _stream(operations: Operations, window: Transcript) -> Iterator[str]:
    """Stdout and stderr are stored when the call ends."""
    try:
        yield from operations.attempt_stream(window.run_id, window.attempt_id) if is_last(window) else ()
    except NotFound as absence:
        terminal.warn(f"Attempt {window.attempt_id}: {absence}")


def _show_json(news: Event | Transcript, stream: Iterator[str] | None) -> None:
    for piece in stream or ():
        terminal.show_json_line({"stream": {"attemptId": news.attempt_id, "text": piece}})
    kind = "event" if isinstance(news, Event) else "transcript"
    terminal.show_json_line({kind: news.model_dump(mode="json")})


@dataclass
class Lines:
    """As `tail` does with files, it names the call again whenever something else came between."""

    run_id: str
    _speaker: str | None = None
    _layout: Layout = field(default_factory=Layout)
    _indent: str = ""
    _is_open: bool = False
    """Whether the last line still lacks its end."""
    _subjects: dict[str, str] = field(default_factory=dict)
    """By attempt: the command or the path of its last entry."""

    def of(self, news: Event | Transcript, stream: Iterator[str] | None = None) -> Iterator[str]:
        if isinstance(news, Event):
            yield f"{self.ended()}{text.event_line(news)}\n"
            return
        entries = [TranscriptEntry(verb="prompt", body=news.prompt)] if news.prompt else []
        entries += news.entries if stream is None else []
        yield from self._entries(news, entries)
        if is_last(news):
            if stream is not None:
                yield self.ended() + self._heading(news)
                yield from stream
            yield from self._entries(news, _ending(news))
            yield self.ended()
            self._subjects.pop(news.attempt_id, None)

    def ended(self) -> str:
        """What must come before a line that is not the last call's."""
        end, self._speaker, self._is_open = "\n" * self._is_open, None, False
        return end

    def _heading(self, window: Transcript) -> str:
        self._speaker, self._layout, self._indent = window.attempt_id, Layout(), ""
        call = window.attempt
        name = text.item_name(self.run_id, window.run_id) + call_name(call)
        model = f" on {call.model}" if call.model else ""
        return one_line(f"=== {name}{model}, attempt {window.attempt_id}") + "\n"

    def _entries(self, window: Transcript, entries: list[TranscriptEntry]) -> Iterator[str]:
        if entries and self._speaker != window.attempt_id:
            yield self.ended() + self._heading(window)
            if entries[0].continues and not entries[0].subject:  # An output needs its command.
                subject = self._subjects.get(window.attempt_id, "")
                entries = [entries[0].model_copy(update={"subject": subject}), *entries[1:]]
        for entry in entries:
            if not entry.continues:
                self._subjects[window.attempt_id] = entry.subject
            if not (laid_out := self._layout.add(entry)):
                continue
            if not self._is_open:
                # Only our own words begin a line, also where a text goes on that had seemed whole.
                laid_out = laid_out[1:] if laid_out.startswith("\n") else self._indent + laid_out
            self._indent = "    "
            # A line is ended as soon as it is whole, since a reader such as grep waits for that.
            is_whole = entry.started or entry.ending or (entry.body or entry.subject).endswith("\n")
            self._is_open = not is_whole
            yield laid_out + "\n" * bool(is_whole)


def _ending(window: Transcript) -> list[TranscriptEntry]:
    call = window.attempt
    facts = [call_result(call, ()), format.elapsed(call.started_at, call.finished_at)]
    if call.model:
        facts += [f"tokens {format.tokens_in_and_out(call.usage)}", f"cost {Spend.of([call.usage]).cost}"]
    notices = [TranscriptEntry(verb="notice", subject=notice) for notice in window.notices]
    return [*notices, TranscriptEntry(verb="ended", subject="; ".join(facts), body=call.message or "")]
