"""gemini's record of a chat: messages and corrections of them, one a line. Its settings are left out."""

import json
from collections.abc import Iterable, Mapping
from itertools import dropwhile
from pathlib import Path

from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.records import MAX_RECORD_BYTES, entries_in, lines_of, read_record, write_record
from okstra_workers.runtimes.runtime import BadConversation
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text

NAME = "chat.jsonl"

_OPENING = {"sessionId": "saved", "projectHash": "saved", "kind": "main"}
_OF_A_TOOL_CALL = ("id", "name", "args", "status", "result")  # The rest is for a screen, with whole files.


def home_of(call: Call) -> Path:
    return call.scratch.absolute() / "gemini"


def conversation_of(call: Call) -> Mapping[str, bytes]:
    home = home_of(call)
    if not (path := next(home.glob(".gemini/tmp/*/chats/session-*.jsonl"), None)):
        return {}
    entries = entries_in(read_record(home, str(path.relative_to(home)), 4 * MAX_RECORD_BYTES) or b"")
    if call.conversation:  # It copies what it was given, and then names the new session.
        entries = dropwhile(lambda entry: "sessionId" not in as_object(entry.get("$set")), entries)
    added = _kept(entries)
    while added and "id" not in added[-1]:  # When it is stopped, it takes back every turn since the prompt.
        added.pop()
    content = call.conversation.get(NAME, b"") + lines_of(added)
    return {NAME: content} if any(map(_is_an_answer, added)) and len(content) <= MAX_RECORD_BYTES else {}


def restore(call: Call) -> Path:
    """gemini skips what it cannot read, and would ask the model to go on with nothing."""
    content = call.conversation.get(NAME, b"")
    saved = list(entries_in(content))
    has_prompt = any(entry.get("type") == "user" for entry in saved)
    if not (
        content.endswith(b"\n") and _kept(saved) == saved and has_prompt and any(map(_is_an_answer, saved))
    ):
        raise BadConversation("The saved conversation of gemini is damaged.")
    return write_record(home_of(call), NAME, f"{json.dumps(_OPENING)}\n".encode() + content)


def _is_an_answer(entry: Json) -> bool:
    """What gemini itself says in the model's name is a list of parts."""
    return entry.get("type") == "gemini" and isinstance(entry.get("content"), str)


def _kept(entries: Iterable[Json]) -> list[Json]:
    kept = []
    for entry in entries:
        if entry.get("type") in ("user", "gemini") and as_text(entry.get("id")) and "content" in entry:
            calls = as_objects(entry.get("toolCalls"))
            calls = [{key: each[key] for key in _OF_A_TOOL_CALL if key in each} for each in calls]
            kept.append(entry | ({"toolCalls": calls} if calls else {}))
        elif entry.keys() in ({"$patch"}, {"$rewindTo"}):
            kept.append(entry)
        elif messages := as_objects(as_object(entry.get("$set")).get("messages")):
            kept.append({"$set": {"messages": messages}})
    return kept
