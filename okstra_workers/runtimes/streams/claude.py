"""The events of claude. A text comes twice: in deltas, and then whole."""

import re

from okstra_workers.runtimes.streams.dialect import (
    Dialect,
    ToolNames,
    compact,
    exit_status,
    tool_use,
)
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text
from okstra_workers.views.transcript import Entry

_TOOLS = ToolNames(run="Bash", read="Read", edit="Edit", write="Write")
_VERBS = {"text": "said", "thinking": "thought", "partial_json": "began a tool call"}


class ClaudeEvents(Dialect):
    has_events = has_deltas = tells_of_tools = True

    def __init__(self) -> None:
        self._begun: list[Entry] = []
        self._uses: dict[str, Entry] = {}
        self._last_words = ""
        self._taken: dict[str, list[str]] = {"said": [], "thought": []}
        """The pieces of the present message that have been given out."""
        self._seen = 0
        """How many of those that have begun are a tool's arguments, which are not given out."""

    def deltas(self, event: Json) -> tuple[Json, tuple[str, ...]]:
        return as_object(as_object(event.get("event")).get("delta")), tuple(_VERBS)

    def ends_text(self, event: Json) -> bool:
        if event["type"] == "stream_event":
            return as_object(event.get("event")).get("type") not in ("content_block_delta", "ping")
        return event["type"] in ("assistant", "user", "result")

    def entries(self, event: Json) -> list[Entry] | None:
        message = as_object(event.get("message"))
        blocks = as_objects(message.get("content"))
        match event["type"]:
            case "stream_event" if as_object(event.get("event")).get("type") == "message_start":
                self._taken = {verb: [] for verb in self._taken}
                return self._broken_off()
            case "stream_event":
                delta = self.deltas(event)[0]
                self._begun += [
                    Entry(_VERBS[k], as_text(delta[k]), is_piece=True) for k in _VERBS if k in delta
                ]
                return []
            case "assistant" if message.get("model") == "<synthetic>":
                self._last_words = "".join(as_text(block.get("text")) for block in blocks)
                return [*self._broken_off(), Entry("error", self._last_words)]
            case "assistant":
                self._broken_off()
                return [entry for block in blocks for entry in self._said(block)]
            case "user":
                return [self._answer(block, as_object(event.get("tool_use_result"))) for block in blocks]
            case "result":
                return [*self._broken_off(), self._ending(event)]
            case "system" if event.get("subtype") == "api_retry":
                told = (compact(event[key]) for key in ("error_status", "error") if event.get(key))
                return [Entry("error", " ".join(told), ending="tried again")]
            case "system" | "tool_progress" | "rate_limit_event":
                return []
        return None

    def texts_so_far(self) -> list[Entry]:
        new = self._begun[self._seen :]
        texts = [piece for piece in new if piece.verb in self._taken]
        self._begun[self._seen :] = [piece for piece in new if piece.verb not in self._taken]
        self._seen = len(self._begun)
        for piece in texts:
            self._taken[piece.verb].append(piece.subject)
        return texts

    def under_way(self) -> list[Entry]:
        return list(self._uses.values())

    def unfinished(self) -> list[Entry]:
        return [*super().unfinished(), *self._broken_off()]

    def _broken_off(self) -> list[Entry]:
        begun, self._begun, self._seen = self._begun, [], 0
        return begun

    def _said(self, block: Json) -> list[Entry]:
        if block.get("type") == "tool_use":
            self._uses[as_text(block.get("id"))] = tool_use(_TOOLS, block.get("name"), block.get("input"))
        self._last_words = as_text(block.get("text"))
        return [self._rest("thought", as_text(block.get("thinking"))), self._rest("said", self._last_words)]

    def _rest(self, verb: str, text: str) -> Entry:
        taken = "".join(self._taken[verb])
        if not (text and taken and (text.startswith(taken) or taken.startswith(text))):
            return Entry(verb, text)
        self._taken[verb] = [taken[len(text) :]]
        return Entry(verb, text[len(taken) :], is_piece=True)

    def _ending(self, result: Json) -> Entry:
        words = as_text(result.get("result"))
        if not result.get("is_error") and result.get("subtype") == "success":
            is_new = words != self._last_words and result.get("structured_output") is None
            return Entry("said", words if is_new else "")
        errors = result["errors"] if isinstance(result.get("errors"), list) else []
        told = words or "; ".join(map(as_text, errors)) or as_text(result.get("subtype"))
        return Entry("error", "" if told == self._last_words else told)

    def _answer(self, block: Json, details: Json) -> Entry:
        content = block.get("content")
        parts = (
            as_text(part.get("text")) or f"({compact(part.get('type'))})" for part in as_objects(content)
        )
        output = as_text(content) or "\n".join(parts)
        if block.get("type") != "tool_result":
            return Entry("was told", as_text(block.get("text")))
        entry = self._uses.pop(as_text(block.get("tool_use_id")), Entry("used", "a tool"))
        if (
            entry.verb == "ran"
            and (found := re.match(r"Exit code (\d{1,3})\n?", output))
            and block.get("is_error")
        ):
            return entry._replace(body=output[found.end() :], ending=exit_status(int(found[1])))
        if block.get("is_error"):
            return entry.failed(output)
        if entry.verb == "changed":
            return entry._replace(body=_diff(details) or entry.body)
        if entry.verb == "ran" and not details.get("backgroundTaskId"):
            # claude takes some other statuses for a success, such as grep's 1, and then says what they mean.
            meaning = as_text(details.get("returnCodeInterpretation"))
            return entry._replace(body=output, ending=meaning or exit_status(0))
        return entry._replace(body=output)


def _diff(details: Json) -> str:
    lines = []
    for hunk in as_objects(details.get("structuredPatch")):
        numbers = (as_count(hunk.get(key)) for key in ("oldStart", "oldLines", "newStart", "newLines"))
        lines.append("@@ -{},{} +{},{} @@".format(*numbers))
        lines += map(as_text, hunk["lines"]) if isinstance(hunk.get("lines"), list) else []
    return "\n".join(lines)
