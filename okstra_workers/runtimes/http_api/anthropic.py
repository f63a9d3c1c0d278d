"""Anthropic's Messages API."""

from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.http_api import SCHEMA_CUE, HttpApi, HttpReader, raw_text
from okstra_workers.runtimes.plain_schema import rewritten
from okstra_workers.runtimes.spending import COUNTS
from okstra_workers.runtimes.strict_schema import strict_schema
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text
from okstra_workers.runtimes.vendor_cli import SYSTEM_PROMPT
from okstra_workers.text import valid_text

_MAX_TOKENS = 128_000  # The most that any model allows. One that allows fewer says how many.
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
# The API refuses these keywords. They are left to whoever validates the reply.
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}


def is_thinking(block: Json) -> bool:
    """Its text is often left out, so that nothing arrives until the model has finished thinking."""
    return block.get("type") in ("thinking", "redacted_thinking")


def highest_usage(known: Usage | None, told: Json) -> Usage:
    """A message's usage is told several times over, and a later event may leave a figure out."""
    pairs = zip(COUNTS, _COUNTS, strict=True)
    return Usage(**{ours: max(getattr(known, ours, 0), as_count(told.get(its))) for ours, its in pairs})


class _MessagesReader(HttpReader):
    stops = {
        "max_tokens": ErrorClass.MAX_TOKENS,
        "model_context_window_exceeded": ErrorClass.MAX_TOKENS,
        "refusal": ErrorClass.REFUSAL,
    }
    _awaits_block = False

    def on_data(self, data: Json) -> None:
        delta = as_object(data.get("delta") or data.get("content_block"))
        match data.get("type"):
            case "message_start" | "message":  # The second is from a server that never streams.
                message = as_object(data.get("message", data))
                self.model_id = as_text(message.get("model")) or None
                self.add("".join(raw_text(block.get("text")) for block in as_objects(message.get("content"))))
                self._count(as_object(message.get("usage")), as_text(message.get("stop_reason")))
                self._awaits_block = True
            case "content_block_start" | "content_block_delta":
                self.add(raw_text(delta.get("text")), raw_text(delta.get("thinking")))
                self._awaits_block = False
                if is_thinking(delta):
                    self.stall_seconds = None
            case "content_block_stop":
                self.progress()
                self.allow_silence()
                self._awaits_block = True
            case "ping" if self._awaits_block:  # A gateway may hold back a block of thinking.
                self.progress()
            case "message_delta":
                self._count(as_object(data.get("usage")), as_text(delta.get("stop_reason")))

    def _count(self, usage: Json, stop_reason: str) -> None:
        self.stop_reason = stop_reason or self.stop_reason
        if usage:
            self.count(highest_usage(self.usage, usage))


class AnthropicApi(HttpApi):
    vendor = "Anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    efforts = ("low", "medium", "high", "xhigh", "max")
    reader_class = _MessagesReader

    def request(self, call: Call, key: str) -> Json:
        output: Json = {"effort": call.model.effort} if call.model.effort else {}
        if strict := strict_schema(call.schema):
            output["format"] = {"type": "json_schema", "schema": rewritten(strict, _unbounded)}
        body = {
            "model": call.model.model_id,
            "max_tokens": _MAX_TOKENS,
            "system": SYSTEM_PROMPT,
            "messages": [{"role": "user", "content": valid_text(call.prompt)}],
            "stream": True,
        }
        return {
            "url": f"{self.base_url(call.model).removesuffix('/v1')}/v1/messages",
            "headers": {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {}),
            "body": body | ({"output_config": output} if output else {}),
            "optional": {"output_config.format": SCHEMA_CUE} if "format" in output else {},
            "fit_max_tokens": "max_tokens" not in call.model.options,
        }


def _unbounded(node: Json) -> Json:
    return {key: value for key, value in node.items() if key not in _BOUNDS}
