"""One agent's Markdown file, in our form or Claude Code's. Fields that we do not know are left alone."""

import re
from collections.abc import Sequence

from okstra_workers.jobs.agent_access import LIMITS, read_access
from okstra_workers.jobs.front_matter import Entry, entries_in
from okstra_workers.model.fields import is_sound_text, list_in
from okstra_workers.model.pins import AgentPin

MAX_MEMBERS = 32

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---+", re.M)
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,128}")


def parse_agent(text: str, digest: str) -> AgentPin | None:
    """None for a file that is no agent's. A bad one has its fault, and its name if that can be read."""
    if not (opening := _OPENING.match(text)):
        return None
    closing = _CLOSING.search(text, opening.end())
    entries = entries_in(text[opening.end() : closing.start() if closing else None])
    if not {entry.word for entry in entries} & {"name", "members", *LIMITS}:
        return None  # a page of notes
    name = _text(entries, "name")
    name = name if _NAME.fullmatch(name) else ""
    if closing is None:
        return AgentPin(name=name, digest=digest, fault="the front matter never ends; close it with ---")
    access, faults = read_access(entries)
    members = _members(entries)
    if not name:
        faults.append("name: is required, as one line of at most 128 characters")
    if any(entry.word == "members" for entry in entries) and not 1 <= len(members) <= MAX_MEMBERS:
        faults.append(f"members: must name 1 to {MAX_MEMBERS} agents; remove it if this is no team")
    description, model = _text(entries, "description"), _text(entries, "model")
    if not is_sound_text("".join([text, description, model, *members])):
        faults.append("holds a NUL or half of a Unicode character; remove it")
    if faults:
        return AgentPin(name=name, digest=digest, fault="; ".join(faults))
    return AgentPin(
        name=name,
        description=description,
        instructions=text[closing.end() :].strip(),
        model=None if model.lower() in ("", "inherit") else model,
        access=access,
        members=members,
        digest=digest,
    )


def _value(entries: Sequence[Entry], key: str) -> object:
    """The last, as in Claude Code. The exact key wins: a `Name:` beside it is a line of the description."""
    exact = [entry.value for entry in entries if entry.key == key]
    return (exact or [entry.value for entry in entries if entry.word == key] or [None])[-1]


def _text(entries: Sequence[Entry], key: str) -> str:
    value = _value(entries, key)
    return value.strip() if isinstance(value, str) else ""


def _members(entries: Sequence[Entry]) -> list[str]:
    value = _value(entries, "members")
    names = value.split(",") if isinstance(value, str) else list_in(value)
    return [name for listed in names if (name := str(listed).strip())]
