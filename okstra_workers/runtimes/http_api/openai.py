"""OpenAI's chat completions, which llama.cpp, Ollama, vLLM and most gateways also serve."""

from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.http_api import SCHEMA_CUE, HttpApi, HttpReader, raw_text
from okstra_workers.runtimes.spending import split_usage
from okstra_workers.runtimes.strict_schema import strict_schema
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text
from okstra_workers.runtimes.vendor_cli import SYSTEM_PROMPT
from okstra_workers.text import valid_text


class _ChatReader(HttpReader):
    stops = {
        "length": ErrorClass.MAX_TOKENS,
        "model_length": ErrorClass.MAX_TOKENS,
        "content_filter": ErrorClass.REFUSAL,
        "error": ErrorClass.SERVER_ERROR,
        "abort": ErrorClass.SERVER_ERROR,
    }

    def __init__(self, call: Call, monitor: CallMonitor, url: str, key: str) -> None:
        super().__init__(call, monitor, url, key)
        if call.model.effort not in (None, "none") and "stall_seconds" not in call.model.model_fields_set:
            self.stall_seconds = None  # OpenAI sends nothing while a model reasons.

    def on_data(self, data: Json) -> None:
        self.model_id = as_text(data.get("model")) or self.model_id
        for choice in as_objects(data.get("choices"))[:1]:
            delta = as_object(choice.get("delta") or choice.get("message"))  # Some servers never stream.
            content, refusal = delta.get("content"), raw_text(delta.get("refusal"))
            text = raw_text(content) or "".join(raw_text(part.get("text")) for part in as_objects(content))
            thinking = raw_text(delta.get("reasoning_content") or delta.get("reasoning"))
            if text or refusal or thinking:
                self.add(text + refusal, thinking)
                self.allow_silence()
            self.refused = self.refused or bool(refusal)
            self.stop_reason = as_text(choice.get("finish_reason")) or self.stop_reason
        if "prompt_tokens" in (usage := as_object(data.get("usage"))):
            self.count(_usage_of(usage))


def _usage_of(usage: Json) -> Usage:
    """`prompt_tokens` includes the cache's share. Some servers count reasoning in the total alone."""
    details, prompt = as_object(usage.get("prompt_tokens_details")), as_count(usage.get("prompt_tokens"))
    cached, written = as_count(details.get("cached_tokens")), as_count(details.get("cache_write_tokens"))
    output = max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt)
    return split_usage(prompt, cached, written, output)


class OpenAiApi(HttpApi):
    vendor = "OpenAI"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    reader_class = _ChatReader

    def request(self, call: Call, key: str) -> Json:
        body: Json = {
            "model": call.model.model_id,
            "messages": [
                {"role": "system", "content": SYSTEM_PROMPT},
                {"role": "user", "content": valid_text(call.prompt)},
            ],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        optional = {"stream_options": "stream_options|include_usage"}
        if call.model.effort:
            body["reasoning_effort"] = call.model.effort
        if strict := strict_schema(call.schema):
            schema = {"name": "reply", "strict": True, "schema": strict}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
            optional["response_format"] = SCHEMA_CUE
        return {
            "url": f"{self.base_url(call.model)}/chat/completions",
            "headers": {"authorization": f"Bearer {key}"} if key else {},
            "body": body,
            "optional": optional,
        }
