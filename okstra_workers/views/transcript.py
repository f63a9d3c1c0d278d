"""How a transcript is laid out. Only our own words begin a line, so an agent cannot forge an entry."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from okstra_workers.model.transcript import TranscriptEntry

_WORDS, _OUTPUT = "\n    ", "\n  | "
_FIELDS = (("subject", " ", _WORDS), ("body", _OUTPUT, _OUTPUT), ("ending", "\n  ", _WORDS))
_ACTION_CHARACTERS = 120
_OF_PROGRAMS = ("ran", "printed", "stderr")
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
    layout, going_on = Layout(), None
    for entry in entries:
        if entry.subject or entry.body:
            texts = {"subject": within(folder, entry), "body": entry.body, "ending": entry.ending}
            continues = entry.is_piece and entry.verb == going_on
            yield layout.add(TranscriptEntry(verb=entry.verb, continues=continues, **texts))
            going_on = entry.verb if entry.is_piece else None


def uncoloured(verb: str, body: str) -> str:
    """A program's output without its colours. A file's text and other controls stay, to be spelt out."""
    return re.sub(r"\x1b\[[0-9;:]*+[mK]", "", body) if verb in _OF_PROGRAMS else body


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


class Layout:
    """Of one entry after another. No text that it gives ends its line."""

    def __init__(self) -> None:
        self._field: str | None = None
        self._owed = ""

    def add(self, entry: TranscriptEntry) -> str:
        text = ""
        if not entry.continues or self._field is None:
            text = ("" if self._field is None else "\n") + f"{entry.verb}:"
            self._field = ""
        for name, opening, indent in _FIELDS:
            if part := uncoloured(entry.verb, entry.body) if name == "body" else getattr(entry, name):
                text += self._owed if name == self._field else opening
                text += part.removesuffix("\n").replace("\n", indent)
                self._field, self._owed = name, indent if part.endswith("\n") else ""
        return text


def without_reply(transcript: str, reply: str) -> str:
    """For where the reply is shown next to it. Empty if it holds nothing else."""
    said = "\n" + Layout().add(TranscriptEntry(verb="said", subject=reply)) + "\n"
    before, found, after = f"\n{transcript}\n".rpartition(said)
    if not found or after.startswith(" "):
        return transcript
    return f"{before}\nsaid: (the output)\n{after}".strip("\n") if before or after else ""
