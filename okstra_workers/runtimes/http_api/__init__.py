"""What the runtimes over HTTP share. They have no tools."""

import json
import threading
import time
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from okstra_workers.config.settings import ModelSettings
from okstra_workers.config.urls import is_loopback
from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import Access, ErrorClass
from okstra_workers.process.supervisor import Program
from okstra_workers.runtimes import failures
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.failures import Failure, failure_of
from okstra_workers.runtimes.programs import environment_of, script_program
from okstra_workers.runtimes.reader import EventReader
from okstra_workers.runtimes.runtime import Health, Runtime, effort_problems, host_of, recipient, refuse
from okstra_workers.runtimes.strict_schema import restored_reply, strict_schema
from okstra_workers.runtimes.values import Json, as_amount, as_count, as_object, as_text, object_in
from okstra_workers.runtimes.vendor_cli import NO_TOOLS
from okstra_workers.text import valid_text

SCHEMA_CUE = r"schema|response.format|output.config|output.format|grammar|structured|guided"
_BY_STATUS = {
    401: ErrorClass.AUTH,
    402: ErrorClass.NO_CREDIT,
    403: ErrorClass.AUTH,
    408: ErrorClass.CONNECTION,
    413: ErrorClass.CONTEXT_TOO_LONG,
    429: ErrorClass.RATE_LIMIT,
    503: ErrorClass.OVERLOADED,
    529: ErrorClass.OVERLOADED,
}
_BY_CODE = {
    "insufficient_quota": ErrorClass.NO_CREDIT,
    "billing_error": ErrorClass.NO_CREDIT,
    "usage_limit_reached": ErrorClass.USAGE_LIMIT,
    "context_length_exceeded": ErrorClass.CONTEXT_TOO_LONG,
    "exceed_context_size_error": ErrorClass.CONTEXT_TOO_LONG,
    "model_not_found": ErrorClass.UNKNOWN_MODEL,
    "overloaded_error": ErrorClass.OVERLOADED,
    "rate_limit_error": ErrorClass.RATE_LIMIT,
}


class HttpApi(Runtime):
    accesses = ("none",)
    default_url: str
    url_variable: str
    key_variable: str
    efforts: tuple[str, ...]
    reader_class: type["HttpReader"]

    @abstractmethod
    def request(self, call: Call, key: str) -> Json:
        """`url`, `headers`, `body`, and `optional`: fields to drop when a refusal matches their pattern.

        With `fit_max_tokens`, that field is lowered to what a refusal allows.
        """

    def base_url(self, model: ModelSettings) -> str:
        """The variable is the one that the vendor's own libraries follow."""
        exported = environment_of(model, (self.url_variable,)).get(self.url_variable, "")
        return model.base_url or exported.strip().rstrip("/") or self.default_url

    def vendor_of(self, model: ModelSettings) -> str:
        return recipient(self.vendor, host_of(self.default_url), self.base_url(model))

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        """Many compatible servers ignore an effort that they do not know."""
        return effort_problems(name, model.effort, self.efforts)

    def key_name(self, model: ModelSettings) -> str | None:
        """The vendor's usual variable, else the model's only one that is named as a key."""
        env, named = environment_of(model), {*model.pass_env, *model.env}
        keys = [name for name in named if name.upper().endswith(("_KEY", "_TOKEN")) and env.get(name)]
        return self.key_variable if self.key_variable in keys else keys[0] if len(keys) == 1 else None

    def key(self, model: ModelSettings) -> str:
        return environment_of(model).get(self.key_name(model) or "", "").strip()

    def _key_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        if variable := self.key_name(model):
            key = self.key(model)
            is_sound = key and key.isascii() and key.isprintable()
            return [] if is_sound else [(f"{variable} holds what no key can hold.", "Copy the key again.")]
        remedy = f"Set {self.key_variable} where the worker runs, and name it in models.{name}.pass_env."
        return [] if self.base_url(model) != self.default_url else [("The model has no API key.", remedy)]

    def program(self, call: Call, stop: threading.Event) -> Program:
        refuse(self._key_problems(call.model_name, call.model), ErrorClass.AUTH)
        order = self.request(call, self.key(call.model))
        for name, value in call.model.options.items():
            ours = as_object(order["body"].get(name))
            order["body"][name] = ours | value if isinstance(value, dict) else value
        url = urlsplit(order["url"])
        # A company's proxy cannot reach a server on this machine, and must not see its prompts.
        order["trust_env"] = url.scheme == "https" or not is_loopback(url.hostname or "")
        return script_program("http_api/relay.py", order, environment_of(call.model), call.cwd)

    def reader(self, call: Call, monitor: CallMonitor) -> "HttpReader":
        return self.reader_class(call, monitor, self.base_url(call.model), self.key(call.model))

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        return NO_TOOLS

    def check(self, name: str, model: ModelSettings) -> Health:
        key = self.key_name(model)
        pays_by = f"The key in {key} pays." if key else "No key is sent."
        return Health(self.base_url(model), pays_by, self._key_problems(name, model))


class HttpReader(EventReader):
    """Reads what relay.py prints."""

    shows_reads = False
    stops: dict[str, ErrorClass]
    """The reasons for a stop that mean a failure."""

    def __init__(self, call: Call, monitor: CallMonitor, url: str, key: str) -> None:
        super().__init__(call, monitor)
        self.stop_reason = ""
        self.refused = False
        self._url, self._key = url, key
        self._parts: list[str] = []
        self._weight = 0
        self._garbled: str | None = None
        self._schema = call.schema if strict_schema(call.schema) else None

    def on_data(self, data: Json) -> None:
        raise NotImplementedError

    def count(self, usage: Usage) -> None:
        """It is whole once the model has stopped."""
        self.note_usage_so_far(usage)
        if self.stop_reason:
            self.usage = usage

    def add(self, text: str, thinking: str = "") -> None:
        self._parts.append(text)
        self._weight += len(text.encode(errors="replace")) + len(thinking.encode(errors="replace"))
        self.progress()

    def weight(self, event: Json, size: int) -> int:
        weight, self._weight = self._weight, 0
        return weight or 1

    def on_event(self, event: Json) -> None:
        data = as_object(event.get("data"))
        match event["type"]:
            case "start":
                self.progress()
            case "data" if data.get("error") or data.get("object") == "error":
                self.finish(self._failure_in(json.dumps(data), 0, {}))
            case "data":
                self.on_data(data)
            case "garbled":
                self._garbled = event["text"]
            case "dropped" if event["field"] != "stream_options":
                self._schema = None
                self.notices.append(
                    f"The server of '{self.call.model_name}' refused the schema option, so it was left out."
                )
            case "refused":
                self.finish(self._failure_in(event["body"], event["status"], event["headers"]))
            case "overflow":
                self.finish(Failure(ErrorClass.OUTPUT_LIMIT, "The server sent an event of over 7 MiB."))
            case "broken" if not self.stop_reason:
                message = f"The connection to {self._url} failed: {event['message']}"
                self.finish(failure_of(ErrorClass.CONNECTION, message))
            case "end" | "broken":
                self.finish(self._ending())

    def _ending(self) -> Failure | None:
        if self._garbled is not None and (self._parts or not self.stop_reason):
            message = f"{self._url} sent what is not JSON; check base_url. It began: {as_text(self._garbled)}"
            return Failure(ErrorClass.TRUNCATED_OUTPUT, message)
        if not self.stop_reason:
            message = f"The stream from {self._url} ended before the reply."
            return Failure(ErrorClass.TRUNCATED_OUTPUT, message)
        error_class = ErrorClass.REFUSAL if self.refused else self.stops.get(self.stop_reason)
        if error_class is ErrorClass.MAX_TOKENS:
            remedy = f"Raise any that models.{self.call.model_name}.options or the server sets."
            return Failure(error_class, f"The reply was cut at the token limit. {remedy}")
        return Failure(error_class, f"The model stopped: {self.stop_reason}.") if error_class else None

    def on_end(self) -> None:
        super().on_end()
        self.text = valid_text("".join(self._parts))
        if self._schema and self.finished and not self.failure:
            with suppress(ValueError, RecursionError):  # The rules look for the value among fences and prose.
                self.text = restored_reply(self.text, self._schema)

    def _failure_in(self, body: str, status: int, headers: dict[str, str]) -> Failure:
        """`status` is 0 for an error inside a stream."""
        if 300 <= status < 400:
            target = headers.get("location", "another address").partition("?")[0]
            message = f"{self._url} redirects to {target}. No redirect is followed: correct base_url."
            return failure_of(ErrorClass.BAD_INVOCATION, message)
        error = _error_in(body)
        words = as_text(error.get("message")) or as_text(body).strip() or "no message"
        error_class = _class_of(status or as_count(error.get("code")), error, words)
        message = f"{self._url} answered{f' {status}' if status else ''}: {words}"
        if status == 404 and error_class is ErrorClass.BAD_INVOCATION:
            message = f"Check base_url, which often ends in /v1. {message}"
        reset = _reset_in(headers, time.time()) or error.get("resets_at")
        # The headers tell of the limits per minute, also when a longer one has been reached.
        is_longer = error_class is ErrorClass.USAGE_LIMIT and failures.reset_time_in(words, time.time())
        failure = failure_of(error_class, message, None if is_longer else reset)
        # Both APIs count their rates by model, whatever the words say.
        return replace(failure, model_only=True) if error_class is ErrorClass.RATE_LIMIT else failure

    def redacted(self, text: str) -> str:
        """Some servers repeat the key that they refuse. A short one is a placeholder, such as `none`."""
        return text.replace(self._key, "[key]") if len(self._key) > 8 else text


def raw_text(value: object) -> str:
    """Not `as_text`: a delta may end in half of a surrogate pair."""
    return value if isinstance(value, str) else ""


def _error_in(body: str) -> Json:
    whole = object_in(body)
    error = whole.get("error", whole)
    return {"message": error} if isinstance(error, str) else as_object(error)


def _class_of(status: int, error: Json, words: str) -> ErrorClass:
    codes = (as_text(error.get("code")), as_text(error.get("type")))
    detail = as_text(as_object(error.get("details")).get("error_code"))
    if lasting := failures.lasting_class_in(" ".join([words, *codes, detail])):
        return lasting
    for code in codes:
        if code in _BY_CODE:
            return _BY_CODE[code]
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status == 404:
        return ErrorClass.UNKNOWN_MODEL if "model" in words.lower() else ErrorClass.BAD_INVOCATION
    by_range = ErrorClass.BAD_INVOCATION if 400 <= status < 500 else ErrorClass.SERVER_ERROR
    return failures.class_in(words) or by_range


def _reset_in(headers: dict[str, str], now: float) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (amount := as_amount(float(headers[name]))) is not None:
                return now + amount * unit
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp()
    spent = [name.replace("remaining", "reset") for name, left in headers.items() if left == "0"]
    values = [headers[name] for name in spent if "reset" in name and name in headers]
    resets = [
        failures.reset_time_in(f"resets in {value}", now) or failures.timestamp(value) for value in values
    ]
    return max((reset for reset in resets if reset and reset > now), default=None)
