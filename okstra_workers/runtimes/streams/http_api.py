"""What the relay prints of an answer over HTTP."""

from okstra_workers.runtimes.streams.dialect import Dialect, compact
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text
from okstra_workers.views.transcript import Entry


class _RelayEvents(Dialect):
    has_events = has_deltas = True
    verbs: dict[str, str]
    """By the fields that hold text."""

    def holder(self, data: Json) -> Json:
        raise NotImplementedError

    def deltas(self, event: Json) -> tuple[Json, tuple[str, ...]]:
        return self.holder(as_object(event.get("data"))), tuple(self.verbs)

    def entries(self, event: Json) -> list[Entry] | None:
        data = as_object(event.get("data"))
        match event["type"]:
            case "data" if data.get("error") or data.get("object") == "error":
                return [Entry("error", compact(data))]
            case "data":
                holder = self.holder(data)
                blocks = [holder, *as_objects(holder.get("content"))]  # A server may not stream.
                return [
                    Entry(verb, as_text(block.get(name)), is_piece=True)
                    for block in blocks
                    for name, verb in self.verbs.items()
                ]
            case "refused":
                return [Entry("error", f"HTTP {compact(event.get('status'))}", as_text(event.get("body")))]
            case "broken":
                return [Entry("error", f"The connection failed: {as_text(event.get('message'))}")]
            case "garbled":
                return [Entry("error", "The server sent what is not JSON.", as_text(event.get("text")))]
            case "dropped":
                return [
                    Entry(
                        "warning", f"The server refused {as_text(event.get('field'))}.", ending="tried again"
                    )
                ]
            case "start" | "end":
                return []
        return None


class AnthropicEvents(_RelayEvents):
    verbs = {"thinking": "thought", "text": "said"}

    def holder(self, data: Json) -> Json:
        return as_object(data.get("delta") or data.get("content_block") or data.get("message") or data)

    def ends_text(self, event: Json) -> bool:
        kind = as_object(event.get("data")).get("type") or event["type"]
        return kind not in ("content_block_start", "content_block_delta", "ping", "garbled")


class OpenAiEvents(_RelayEvents):
    verbs = {"reasoning_content": "thought", "reasoning": "thought"} | dict.fromkeys(
        ("content", "text", "refusal"), "said"
    )

    def holder(self, data: Json) -> Json:
        choice = _choice(data)
        delta = as_object(choice.get("delta") or choice.get("message"))
        parts = as_objects(delta.get("content"))
        return parts[0] if len(parts) == 1 else delta

    def ends_text(self, event: Json) -> bool:
        data = as_object(event.get("data"))
        return event["type"] not in ("data", "garbled") or bool(
            data.get("error") or _choice(data).get("finish_reason")
        )


def _choice(data: Json) -> Json:
    return next(iter(as_objects(data.get("choices"))), {})
