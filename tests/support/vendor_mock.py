"""A scriptable loopback stand-in for the model APIs that coding CLIs call.

Standard library only (Python 3.10+). Always binds 127.0.0.1.

    POST .../messages                    Anthropic Messages       Claude Code
    POST ...:streamRawPredict            the same on Vertex AI
    POST .../invoke-with-response-stream the same on Bedrock
    POST .../responses                   OpenAI Responses         Codex CLI
    POST ...:[stream]GenerateContent     Gemini                   Gemini CLI
    POST .../chat/completions            OpenAI chat completions  opencode

A script is a list of `Step`s. Each model request consumes the next step and the
last step repeats, so ``[Step(error="rate_limit"), Step(text="hi")]`` fails once
and ``[Step(error="rate_limit")]`` fails for ever.
A script can also be a function from a request's body to its `Step`, which suits
concurrent calls; it is called from the server's threads.

From Python::

    with VendorMock([Step(tool="Read", args={"file_path": "a.txt"}), Step(text="42")]) as mock:
        subprocess.run(argv, env={"ANTHROPIC_BASE_URL": mock.url, ...})
        assert mock.requests[0]["body"]["tools"] == []

From a shell (prints its URL, then serves until it is signalled)::

    vendor_mock.py --port 8099 --script '[{"text": "hi"}]' --log requests.jsonl

Every reply reports the same usage in its vendor's own convention, so a parser's
arithmetic can be checked: 100 fresh input tokens, 1000 read from cache, 10 written
to cache (Anthropic only), 30 visible output tokens and 20 reasoning tokens.

Error bodies imitate the vendors' published shapes; they are not recordings.
Credential header values are never logged, only which headers were present.
"""

from __future__ import annotations

import argparse
import base64
import json
import socket
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

Json = dict[str, Any]
Event = tuple[str | None, Json | str]  # (SSE event name, data)

FRESH, CACHE_READ, CACHE_WRITE, VISIBLE, REASONING = 100, 1000, 10, 30, 20
SECRET_HEADERS = frozenset({"authorization", "x-api-key", "x-goog-api-key", "cookie"})


@dataclass(frozen=True)
class Step:
    """What to answer to one model request."""

    text: str = ""
    tool: str | None = None  # call this tool, after any text
    args: Json | str = field(default_factory=dict)  # a str is an OpenAI free-form tool input
    more_tools: Sequence[tuple[str, Json]] = ()  # called in the same turn (Anthropic only)
    namespace: str | None = None  # the tool's namespace (Responses only)
    stop: Literal["end", "max_tokens", "refusal"] = "end"
    error: str | None = None  # a key of ERRORS: answer with that HTTP error
    status: int | None = None  # with `body`: answer with exactly this instead
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)  # e.g. {"retry-after": "2"}
    # After the first text chunk: break the socket, end the body cleanly, go silent,
    # or send `body` as a last in-stream event.
    cut: Literal["drop", "eof", "hang", "event"] | None = None
    delay: float = 0.0  # seconds before each stream event
    thinking: float = 0.0  # seconds of silence in a first block of thinking (Anthropic only)
    fresh: int = FRESH  # the fresh input tokens that the reply reports


def _errors(
    anthropic: tuple[int, str, str], openai: tuple[int, str, str], gemini: tuple[int, str, str]
) -> dict[str, tuple[int, Json]]:
    """Wrap one (status, code, message) per vendor in that vendor's error envelope."""
    a, o, g = anthropic, openai, gemini
    o_type = "server_error" if o[0] >= 500 else o[1] if o[0] == 429 else "invalid_request_error"
    o_reply = o[0], {"error": {"message": o[2], "type": o_type, "param": None, "code": o[1]}}
    return {
        "anthropic": (a[0], {"type": "error", "error": {"type": a[1], "message": a[2]}}),
        "responses": o_reply,
        "chat": o_reply,
        "gemini": (g[0], {"error": {"code": g[0], "message": g[2], "status": g[1]}}),
    }


ERRORS = {
    "bad_key": _errors(
        (401, "authentication_error", "invalid x-api-key"),
        (401, "invalid_api_key", "Incorrect API key provided."),
        (401, "UNAUTHENTICATED", "API key not valid. Please pass a valid API key."),
    ),
    "rate_limit": _errors(
        (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
        (429, "rate_limit_exceeded", "Rate limit reached. Please try again in 2s."),
        (429, "RESOURCE_EXHAUSTED", "Resource has been exhausted. Please retry in 2s."),
    ),
    "no_credit": _errors(
        (400, "invalid_request_error", "Your credit balance is too low to access the API."),
        (429, "insufficient_quota", "You exceeded your current quota, check your plan."),
        (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota. limit: 0"),
    ),
    "server_error": _errors(
        (500, "api_error", "Internal server error"),
        (500, "server_error", "The server had an error processing your request."),
        (500, "INTERNAL", "An internal error has occurred."),
    ),
    "overloaded": _errors(
        (529, "overloaded_error", "Overloaded"),
        (503, "server_is_overloaded", "The server is overloaded. Please try again later."),
        (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    ),
    "context_too_long": _errors(
        (400, "invalid_request_error", "prompt is too long: 1250000 tokens > 1000000 maximum"),
        (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
        (
            400,
            "INVALID_ARGUMENT",
            "The input token count (1250000) exceeds the maximum number of tokens allowed (1048576).",
        ),
    ),
    "unknown_model": _errors(
        (404, "not_found_error", "model: no-such-model"),
        (404, "model_not_found", "The model `no-such-model` does not exist."),
        (404, "NOT_FOUND", "models/no-such-model is not found for API version v1beta."),
    ),
}


def _chunks(text: str) -> list[str]:
    """Split text in two, so that a reader has to join deltas."""
    half = (len(text) + 1) // 2
    return [part for part in (text[:half], text[half:]) if part]


def _named(kind: str, **fields: Any) -> Event:
    return kind, {"type": kind, **fields}


def _anthropic_message(step: Step, model: str, n: int) -> Json:
    content: list[Json] = [{"type": "text", "text": step.text}] if step.text else []
    # Ids are unique beyond this server, since a conversation may have begun at another.
    for name, args in [(step.tool, step.args), *step.more_tools] if step.tool else []:
        content.append({"type": "tool_use", "id": f"toolu_{n}_{uuid4().hex}", "name": name, "input": args})
    stop = step.stop if step.stop != "end" else "tool_use" if step.tool else "end_turn"
    usage = {
        "input_tokens": step.fresh,
        "cache_read_input_tokens": CACHE_READ,
        "cache_creation_input_tokens": CACHE_WRITE,
        "output_tokens": VISIBLE + REASONING,
        "output_tokens_details": {"thinking_tokens": REASONING},
    }
    head = {"id": f"msg_{n}_{uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    return {**head, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def _anthropic(step: Step, model: str, n: int) -> Iterator[Event]:
    message = _anthropic_message(step, model, n)
    early = {**message["usage"], "output_tokens": 1, "output_tokens_details": None}
    yield _named("message_start", message={**message, "content": [], "stop_reason": None, "usage": early})
    if step.thinking:
        yield _named(
            "content_block_start",
            index=0,
            content_block={"type": "thinking", "thinking": "", "signature": ""},
        )
        time.sleep(step.thinking)
        yield _named("content_block_delta", index=0, delta={"type": "signature_delta", "signature": "c2ln"})
        yield _named("content_block_stop", index=0)
    for index, block in enumerate(message["content"], bool(step.thinking)):
        if block["type"] == "text":
            start = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": part} for part in _chunks(step.text)]
        else:
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield _named("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield _named("content_block_delta", index=index, delta=delta)
        yield _named("content_block_stop", index=index)
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield _named("message_delta", delta=end, usage=message["usage"])
    yield _named("message_stop")


def _responses(step: Step, model: str, n: int) -> Iterator[Event]:
    response: Json = {"id": f"resp_{n}", "object": "response", "created_at": 0, "model": model}
    yield _named("response.created", response={**response, "status": "in_progress"})
    output: list[Json] = []
    if step.text:
        item: Json = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": []}
        yield _named("response.output_item.added", output_index=0, item=item)
        for part in _chunks(step.text):
            where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            yield _named("response.output_text.delta", delta=part, **where)
        output.append({**item, "content": [{"type": "output_text", "text": step.text, "annotations": []}]})
        yield _named("response.output_item.done", output_index=0, item=output[-1])
    if step.tool:
        call: Json = {"id": f"fc_{n}", "call_id": f"call_{n}", "name": step.tool, "status": "completed"}
        if step.namespace:
            call["namespace"] = step.namespace
        if isinstance(step.args, str):
            call |= {"type": "custom_tool_call", "input": step.args}
        else:
            call |= {"type": "function_call", "arguments": json.dumps(step.args)}
        for phase in ("added", "done"):
            yield _named(f"response.output_item.{phase}", output_index=len(output), item=call)
        output.append(call)
    response["output"] = output
    response["usage"] = {
        "input_tokens": step.fresh + CACHE_READ,
        "input_tokens_details": {"cached_tokens": CACHE_READ},
        "output_tokens": VISIBLE + REASONING,
        "output_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": step.fresh + CACHE_READ + VISIBLE + REASONING,
    }
    if step.stop == "end":
        yield _named("response.completed", response={**response, "status": "completed"})
    else:
        reason = "max_output_tokens" if step.stop == "max_tokens" else "content_filter"
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield _named("response.incomplete", response=response)


def _gemini_reply(step: Step, model: str, text: str) -> Json:
    parts: list[Json] = [{"text": text}] if text or not step.tool else []
    if step.tool:
        parts.append({"functionCall": {"name": step.tool, "args": step.args}})
    finish = {"end": "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}[step.stop]
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "modelVersion": model,
        "usageMetadata": {
            "promptTokenCount": step.fresh + CACHE_READ,
            "cachedContentTokenCount": CACHE_READ,
            "candidatesTokenCount": VISIBLE,
            "thoughtsTokenCount": REASONING,
            "totalTokenCount": step.fresh + CACHE_READ + VISIBLE + REASONING,
        },
    }


def _gemini(step: Step, model: str, n: int) -> Iterator[Event]:
    *early, last = _chunks(step.text) or [""]
    for part in early:
        yield None, {"candidates": [{"content": {"role": "model", "parts": [{"text": part}]}}]}
    yield None, _gemini_reply(step, model, last)


def _chat(step: Step, model: str, n: int) -> Iterator[Event]:
    head = {"id": f"chatcmpl-{n}", "object": "chat.completion.chunk", "created": 0, "model": model}

    def chunk(delta: Json, finish: str | None = None) -> Event:
        return None, {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    for part in _chunks(step.text):
        yield chunk({"content": part})
    if step.tool:
        function = {"name": step.tool, "arguments": json.dumps(step.args)}
        yield chunk(
            {"tool_calls": [{"index": 0, "id": f"call_{n}", "type": "function", "function": function}]}
        )
    normal = "tool_calls" if step.tool else "stop"
    yield chunk({}, {"end": normal, "max_tokens": "length", "refusal": "content_filter"}[step.stop])
    usage = {
        "prompt_tokens": step.fresh + CACHE_READ,
        "prompt_tokens_details": {"cached_tokens": CACHE_READ},
        "completion_tokens": VISIBLE + REASONING,
        "completion_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": step.fresh + CACHE_READ + VISIBLE + REASONING,
    }
    yield None, {**head, "choices": [], "usage": usage}
    yield None, "[DONE]"


_BEDROCK = "/invoke-with-response-stream"


def _bedrock_frame(payload: str) -> bytes:
    """One message of AWS's binary event stream."""
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    body = json.dumps({"bytes": base64.b64encode(payload.encode()).decode()}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


# API -> (path suffixes, event generator, events up to and including the first text chunk)
_APIS = {
    "anthropic": (("/messages", ":streamRawPredict", _BEDROCK), _anthropic, 3),
    "responses": (("/responses",), _responses, 3),
    "gemini": ((":streamGenerateContent", ":generateContent"), _gemini, 1),
    "chat": (("/chat/completions",), _chat, 2),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: VendorMock

    def log_message(self, format: str, *args: Any) -> None:
        """Keep stderr quiet; requests go to `VendorMock.requests`."""

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients are killed mid-call on purpose
            super().handle()

    def do_GET(self) -> None:
        self.server.record(self, None, None)
        # 426 tells Codex to fall back from WebSocket to HTTP at once.
        self._send_json(426 if self.headers.get("upgrade") else 404, {"error": {"message": "not mocked"}})

    do_HEAD = do_CONNECT = do_GET  # As a proxy it is a dead end, which keeps a CLI on loopback.

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            body = json.loads(raw)
        except ValueError:
            body = {"unparsed_bytes": len(raw)}  # e.g. compressed
        path = self.path.partition("?")[0]
        api = next((name for name, spec in _APIS.items() if path.endswith(spec[0])), None)
        n = self.server.record(self, api, body)
        if api is None:
            if path.endswith(("/count_tokens", ":countTokens")):
                return self._send_json(200, {"input_tokens": FRESH, "totalTokens": FRESH})
            return self._send_json(404, {"error": {"message": "not mocked"}})
        step = self.server.step_for(n, body)
        model = body.get("model") or path.removesuffix(_BEDROCK).rpartition("/")[2].partition(":")[0]
        if step.status:
            self._send_json(step.status, step.body or {}, step.headers)
        elif step.error:
            self._send_json(*ERRORS[step.error][api], step.headers)
        elif api == "anthropic" and not (body.get("stream") or path.endswith(_BEDROCK)):
            self._send_whole(step, _anthropic_message(step, model, n))
        elif path.endswith(":generateContent"):
            self._send_whole(step, _gemini_reply(step, model, step.text))
        else:
            _, generate, lead = _APIS[api]
            events = generate(step, model, n)
            events = islice(events, lead + 3 * bool(step.thinking)) if step.cut else events
            # A subclass may edit a list. Thinking must pause while it is sent.
            self._send_stream(step, events if step.thinking else list(events))
        return None

    def _send_json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._start(
            status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})}
        )
        if self.command != "HEAD":
            self.wfile.write(data)

    def _send_whole(self, step: Step, body: Json) -> None:
        if step.cut:
            self._break_off(step)
        else:
            self._send_json(200, body, step.headers)

    def _send_stream(self, step: Step, events: Iterable[Event]) -> None:
        is_bedrock = self.path.endswith(_BEDROCK)
        kind = "application/vnd.amazon.eventstream" if is_bedrock else "text/event-stream"
        self._start(200, {"content-type": kind, "transfer-encoding": "chunked", **step.headers})
        if step.cut == "event" and step.body:
            events = [*events, (step.body.get("type"), step.body)]
        for name, data in events:
            time.sleep(step.delay)
            payload = data if isinstance(data, str) else json.dumps(data)
            frame = ((f"event: {name}\n" if name else "") + f"data: {payload}\n\n").encode()
            frame = _bedrock_frame(payload) if is_bedrock else frame
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
        if step.cut in ("drop", "hang"):
            self._break_off(step)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _start(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _break_off(self, step: Step) -> None:
        # The short pause lets the client read what was already sent.
        self.server.closing.wait(None if step.cut == "hang" else 0.2)
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class VendorMock(ThreadingHTTPServer):
    """The mock server; as a context manager it serves from a background thread.

    `requests` holds one dict per request: time, method, path, api (None when it was
    not a model call), headers and body. `log`, if given, gets the same as JSON lines.
    `credentials` holds the values of the credential headers, in memory only.
    """

    def __init__(
        self, script: Sequence[Step] | Callable[[Json], Step], port: int = 0, log: Path | None = None
    ) -> None:
        if not script:
            raise ValueError("the script needs at least one step")
        self.script = script
        self.requests: list[Json] = []
        self.credentials: set[str] = set()
        self.closing = threading.Event()
        self._log = log
        self._lock = threading.Lock()
        self._model_calls = 0
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}"

    @property
    def model_requests(self) -> list[Json]:
        """The requests that were model calls."""
        return [request for request in self.requests if request["api"]]

    def step_for(self, n: int, body: Json) -> Step:
        return self.script(body) if callable(self.script) else self.script[min(n, len(self.script)) - 1]

    def record(self, handler: BaseHTTPRequestHandler, api: str | None, body: Json | None) -> int:
        """Log one request and return the number of model calls so far."""
        headers = {
            k.lower(): "<set>" if k.lower() in SECRET_HEADERS else v for k, v in handler.headers.items()
        }
        path = handler.path.partition("?")[0]  # a query string can carry a key
        entry = {"time": time.time(), "method": handler.command, "path": path, "api": api}
        entry |= {"headers": headers, "body": body}
        with self._lock:
            self.credentials.update(v for k, v in handler.headers.items() if k.lower() in SECRET_HEADERS)
            self.requests.append(entry)
            self._model_calls += api is not None
            if self._log:
                with self._log.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(entry) + "\n")
            return self._model_calls

    def __enter__(self) -> VendorMock:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--script", default='[{"text": "Hello from the mock."}]', help="JSON list of steps")
    parser.add_argument("--log", type=Path, help="append each request to this JSON-lines file")
    options = parser.parse_args()
    with VendorMock([Step(**step) for step in json.loads(options.script)], options.port, options.log) as mock:
        print(mock.url, flush=True)
        with suppress(KeyboardInterrupt):
            mock.closing.wait()


if __name__ == "__main__":
    main()
