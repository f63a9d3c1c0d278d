"""opencode's messages, one a line: read from the call's own database, and imported into the next one's."""

import json
import sqlite3
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from okstra_workers.config.masking import masked
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.supervisor import Bounds, Ending, Program, supervise
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.programs import private_file, trouble_in
from okstra_workers.runtimes.records import MAX_RECORD_BYTES, entries_in, lines_of
from okstra_workers.runtimes.runtime import BadConversation
from okstra_workers.runtimes.values import Json, as_object, as_objects, object_in

NAME = "messages.jsonl"
SESSION = "ses_saved"

_IMPORT_SECONDS = 120
_PARTS = ("text", "reasoning", "tool", "step-start", "step-finish")  # Others are orders to opencode itself.
_LEFT_OUT = ("error", "summary", "system", "tools", "format")
# A saved message is numbered from 1 in its id and its time, so it comes first by any worker's clock.
_NEW_PARTS = """
    SELECT message.id, message.data, part.data FROM message JOIN part ON part.message_id = message.id
    WHERE message.time_created > ? ORDER BY message.time_created, message.id, part.id
"""


def database_of(call: Call) -> Path:
    return call.scratch.absolute() / "opencode.db"


def conversation_of(call: Call) -> Mapping[str, bytes]:
    given = call.conversation.get(NAME, b"")
    try:
        with closing(sqlite3.connect(f"{database_of(call).as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(_NEW_PARTS, [given.count(b"\n")]).fetchall()
    except sqlite3.Error:  # It has not made its tables yet.
        return {}
    messages: dict[str, Json] = {}
    for message_id, info, part in rows:
        messages.setdefault(message_id, {"info": object_in(info), "parts": []})["parts"].append(
            object_in(part)
        )
    added = [_kept(each) for each in messages.values() if _is_a_prompt(each) or _is_an_answer(each)]
    content = given + lines_of(added)
    return {NAME: content} if any(map(_is_an_answer, added)) and len(content) <= MAX_RECORD_BYTES else {}


def restore(call: Call, program: Program, stop: threading.Event) -> None:
    """As the session `SESSION`, which has no folder, model or permissions but the call's."""
    content = call.conversation.get(NAME, b"")
    saved = [_kept(entry) for entry in entries_in(content)]
    is_whole = content.endswith(b"\n") and all(_is_a_prompt(each) or _is_an_answer(each) for each in saved)
    if not (is_whole and _is_a_prompt(saved[0]) and any(map(_is_an_answer, saved))):
        raise BadConversation("The saved conversation of opencode is damaged.")
    session = {"id": SESSION, "slug": "saved", "title": "job", "version": "0", "projectID": "global"}
    info = session | {"directory": str(call.cwd.resolve()), "time": {"created": 0, "updated": 0}}
    file = private_file(call.scratch / "saved.json", json.dumps({"info": info, "messages": _numbered(saved)}))
    importing = replace(program, argv=[program.argv[0], "import", "--pure", file], stdin=b"")
    outcome = supervise(importing, Bounds(_IMPORT_SECONDS), stop=stop)
    if SESSION not in outcome.stdout or outcome.exit_code:
        error_class = (
            ErrorClass.BAD_INVOCATION if outcome.ending is Ending.EXITED else ErrorClass.DID_NOT_LAUNCH
        )
        message = f"opencode did not take the saved conversation: {trouble_in(outcome)}"
        raise BadConversation(masked(message), error_class)


def _is_a_prompt(message: Json) -> bool:
    return message["info"].get("role") == "user" and any(part.get("text") for part in message["parts"])


def _is_an_answer(message: Json) -> bool:
    """Not a response that broke off before it had called a tool."""
    return message["info"].get("role") == "assistant" and any(
        part.get("type") == "step-finish"
        or (part.get("type") == "tool" and as_object(part.get("state")).get("status") != "pending")
        for part in message["parts"]
    )


def _kept(message: Json) -> Json:
    info = {key: value for key, value in as_object(message.get("info")).items() if key not in _LEFT_OUT}
    return {
        "info": info,
        "parts": [part for part in as_objects(message.get("parts")) if part.get("type") in _PARTS],
    }


def _numbered(saved: list[Json]) -> list[Json]:
    messages, prompt_id = [], ""
    for number, message in enumerate(saved, 1):
        own_id = f"msg_{number:026}"
        info = message["info"] | {"id": own_id, "sessionID": SESSION, "time": {"created": number}}
        if _is_a_prompt(message):
            prompt_id = own_id
        else:
            info |= {"parentID": prompt_id, "time": {"created": number, "completed": number}}
        parts = [
            part | {"id": f"prt_{number:020}{place:06}", "sessionID": SESSION, "messageID": own_id}
            for place, part in enumerate(message["parts"])
        ]
        messages.append({"info": info, "parts": parts})
    return messages
