"""What a checkpoint keeps of a thread: what the model has seen, and none of the settings beside it.

codex would go on with the recorded folder and permissions, and refuses another provider. So its file is
made anew for each call. What is kept only grows: each call adds a line of ours, and then its entries.
"""

import re
from collections.abc import Iterator, Mapping

from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.codex.session import Session
from okstra_workers.runtimes.records import MAX_RECORD_BYTES, entries_in, lines_of
from okstra_workers.runtimes.runtime import BadConversation
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text

NAME = "thread.jsonl"

_THREAD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HISTORY = ("response_item", "compacted", "world_state")
_NO_TOKENS = dict.fromkeys(
    ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens", "total_tokens"), 0
)


def conversation_of(call: Call) -> Mapping[str, bytes]:
    session = Session.of(call)
    added = [kept for entry in session.new_entries(call) if (kept := _kept(entry))]
    if not any(entry["type"] == "compacted" or _is_the_models(entry["payload"]) for entry in added):
        return {}
    opening = {"type": "call", "payload": {"thread": session.thread, "setup": session.setup}}
    content = call.conversation.get(NAME, b"") + lines_of([opening, *added])
    return {NAME: content} if len(content) <= MAX_RECORD_BYTES else {}


def saved_thread(call: Call, setup: str, model_id: str) -> tuple[str, list[Json]]:
    """Its id, and its entries as this call's codex is to find them."""
    content = call.conversation.get(NAME, b"")
    saved = list(entries_in(content))
    if not (content.endswith(b"\n") and _is_sound(saved)):
        raise BadConversation("The saved conversation of codex is damaged.")
    return saved[0]["payload"]["thread"], list(_entries_for(saved, setup, call, model_id))


def is_tool_call(item: Json) -> bool:
    return as_text(item.get("type")).endswith("_call")


def _is_the_models(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "reasoning" or is_tool_call(item)


def _kept(entry: Json) -> Json | None:
    kind, payload = entry.get("type"), as_object(entry.get("payload"))
    if kind == "turn_context":
        return {"type": kind, "payload": {}}
    if payload.get("type") == "token_count" and (
        last := as_object(payload.get("info")).get("last_token_usage")
    ):
        return {"type": "size", "payload": last}
    # It would tell the model that the user wanted it to stop.
    if kind not in _HISTORY or (
        payload.get("role") == "user" and _text_of(payload).startswith("<turn_aborted>")
    ):
        return None
    return {key: entry[key] for key in ("type", "payload", "metadata") if key in entry}


def _text_of(message: Json) -> str:
    return "".join(as_text(part.get("text")) for part in as_objects(message.get("content")))


def _is_sound(saved: list[Json]) -> bool:
    """codex skips what it cannot read, and would ask the model to go on with nothing."""
    kinds = (*_HISTORY, "call", "turn_context", "size")
    if not all(entry.get("type") in kinds and isinstance(entry.get("payload"), dict) for entry in saved):
        return False
    items = [entry["payload"] for entry in saved if entry["type"] == "response_item"]
    return (
        _THREAD_ID.fullmatch(as_text(saved[0]["payload"].get("thread"))) is not None
        and any(item.get("role") == "user" and _text_of(item) for item in items)
        and any(map(_is_the_models, items))
    )


def _entries_for(saved: list[Json], setup: str, call: Call, model_id: str) -> Iterator[Json]:
    """Since the last change of setup all stays as it was, so that the vendor's cache still holds it."""
    openings = [number for number, entry in enumerate(saved) if entry["type"] == "call"]
    foreign = [number for number in openings if saved[number]["payload"].get("setup") != setup]
    own_from = min((n for n in openings if not foreign or n > foreign[-1]), default=len(saved))
    for number, entry in enumerate(saved):
        kind, payload = entry["type"], entry["payload"]
        if kind == "size":  # By this it knows when to compact. Its total then counts this call alone.
            info = {"last_token_usage": payload, "total_token_usage": _NO_TOKENS}
            yield {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
        elif number < own_from:
            yield from _for_another_setup(entry)
        elif kind == "turn_context":  # Without one it repeats its instructions. It takes no rights from it.
            context = {"cwd": str(call.cwd.resolve()), "model": model_id, "approval_policy": "never"}
            yield entry | {"payload": context | {"sandbox_policy": {"type": "read-only"}, "summary": "none"}}
        elif kind in _HISTORY:
            yield entry


def _for_another_setup(entry: Json) -> Iterator[Json]:
    payload = entry["payload"]
    if entry["type"] == "response_item":
        yield from (entry | {"payload": item} for item in _portable([payload]))
    elif entry["type"] == "compacted":
        history = _portable(as_objects(payload.get("replacement_history")))
        yield {
            "type": "compacted",
            "payload": {"message": payload.get("message"), "replacement_history": history},
        }


def _portable(items: list[Json]) -> list[Json]:
    """Without the old instructions and tools, and without reasoning, which only its own account can open."""
    return [
        {key: value for key, value in item.items() if key != "id"}
        for item in items
        if item.get("role") in ("user", "assistant")
        or as_text(item.get("type")).endswith(("_call", "_call_output", "compaction"))
    ]
