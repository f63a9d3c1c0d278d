"""How a transcript is laid out. Only our own words begin a line, so an agent cannot forge an entry."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from okstra_workers.model.transcript import TranscriptEntry

_WORDS, _OUTPUT = "\n    ", "\n  | "
_FIELDS = (("subject", " ", _WORDS), ("body", _OUTPUT, _OUTPUT), ("ending", "\n  ", _WORDS))
_ACTION_CHARACTERS = 120
_OF_FILES = ("read", "changed", "tried to change")


class Entry(NamedTuple):
    verb: str
    subject: str = ""
    """The agent's words, a command or a path."""
    body: str = ""
    """An output or a diff."""
    ending: str = ""
    is_piece: bool = False
    """It has a subject or a body, which the next piece with this verb continues."""

    def failed(self, words: str) -> "Entry":
        if self.verb == "changed":
            diff = self.body.rstrip("\n")
            return self._replace(
                verb="tried to change", body=diff, ending=f"failed: {words}" if words else "failed"
            )
        return self._replace(body=words, ending="failed")


def laid_out(entries: Iterable[Entry], folder: str = "") -> Iterator[str]:
    """Paths in `folder` are given relative to it."""
    going_on, owed, gap = None, "", ""
    for entry in entries:
        if not (entry.subject or entry.body):
            continue
        if not entry.is_piece:
            yield gap + _whole(entry, folder)
        else:
            text, indent = (entry.subject, _WORDS) if entry.subject else (entry.body, _OUTPUT)
            if going_on != entry.verb:
                owed = f"{gap}{entry.verb}:{' ' if entry.subject else indent}"
            yield owed + text.removesuffix("\n").replace("\n", indent)
            owed = indent if text.endswith("\n") else ""
        going_on, gap = entry.verb if entry.is_piece else None, "\n"


def within(folder: str, entry: Entry) -> str:
    """Its subject, with a path relative to the folder."""
    return entry.subject.removeprefix(f"{folder}/") if folder and entry.verb in _OF_FILES else entry.subject


def action_line(verb: str, subject: str) -> str | None:
    """None if there is nothing to tell."""
    words = " ".join(subject.lstrip()[: 8 * _ACTION_CHARACTERS].split())
    line = f"{verb}: {words}"
    return (
        (line if len(line) <= _ACTION_CHARACTERS else line[: _ACTION_CHARACTERS - 1] + "…") if words else None
    )


def _whole(entry: Entry, folder: str) -> str:
    subject = within(folder, entry).removesuffix("\n")
    text = f"{entry.verb}: {subject}".replace("\n", _WORDS)
    if entry.body:
        text += ("\n" + entry.body.removesuffix("\n")).replace("\n", _OUTPUT)
    return text + "\n  " + entry.ending.replace("\n", _WORDS) if entry.ending else text


class Layout:
    """The same layout for the entries of one window after another. No text that it gives ends its line."""

    def __init__(self) -> None:
        self._field: str | None = None
        self._owed = ""

    def add(self, entry: TranscriptEntry) -> str:
        text = ""
        if not entry.continues or self._field is None:
            text = ("" if self._field is None else "\n") + f"{entry.verb}:"
            self._field = ""
        for name, opening, indent in _FIELDS:
            if part := getattr(entry, name):
                text += self._owed if name == self._field else opening
                text += part.removesuffix("\n").replace("\n", indent)
                self._field, self._owed = name, indent if part.endswith("\n") else ""
        return text


def without_reply(transcript: str, reply: str) -> str:
    """For where the reply is shown next to it. Empty if it holds nothing else."""
    said = "\n" + _whole(Entry("said", reply), "") + "\n"
    before, found, after = f"\n{transcript}\n".rpartition(said)
    if not found or after.startswith(" "):
        return transcript
    return f"{before}\nsaid: (the output)\n{after}".strip("\n") if before or after else ""
