"""Read opencode's events, and the few things that only its log tells."""

import re

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.failures import LIMITS, Failure, class_in, failure_of
from okstra_workers.runtimes.opencode.route import id_at_provider
from okstra_workers.runtimes.reader import VendorReader
from okstra_workers.runtimes.values import Json, as_amount, as_count, as_object, as_objects, as_text

_CLASSES = {
    "ContextOverflowError": ErrorClass.CONTEXT_TOO_LONG,
    "ContentFilterError": ErrorClass.REFUSAL,
    "MessageAbortedError": ErrorClass.KILLED,
    "MessageOutputLengthError": ErrorClass.MAX_TOKENS,
    "ProviderAuthError": ErrorClass.AUTH,
}
_ENDINGS = {
    "stop": None,
    "length": Failure(ErrorClass.MAX_TOKENS, "The reply was cut at the model's token limit."),
    "content-filter": Failure(ErrorClass.REFUSAL, "The reply was blocked by the provider's filter."),
    # It would ask again, and pay again, without end.
    "unknown": Failure(ErrorClass.TRUNCATED_OUTPUT, "The stream ended before the reply."),
}
_WRONG_AGENT = Failure(ErrorClass.BAD_INVOCATION, "opencode fell back to an agent with other tools.")
_SHOWED_AGENTS = "opencode showed the model the AGENTS.md of a subfolder in which it read a file."


class OpencodeReader(VendorReader):
    announces_start = False  # Its first event comes with the provider's first bytes.
    streams_progress = False  # It prints a text only once that is whole.
    max_log_line_bytes = 16 * 1024

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self.model_id = id_at_provider(call.model) or None
        self._steps: list[Usage] = []
        self._in_step = self._used_tool = self._lost_step = False
        self._unknown_model: Failure | None = None

    def on_event(self, event: Json) -> None:
        part = as_object(event.get("part"))
        self.progress()
        self.waiting_out = None
        self.allow_silence()
        match event["type"]:
            case "step_start":
                self._lost_step = self._lost_step or self._in_step  # A retry, after a broken response.
                self.began = self._in_step = True
                self.text, self._used_tool = "", False
            case "text":
                self.text += as_text(part.get("text"))
            case "tool_use":
                self._used_tool = True
                self._on_tool(as_text(part.get("tool")), as_object(part.get("state")))
            case "step_finish":
                self._on_step_finish(part)
            case "error":
                self.finish(_failure_in(as_object(event.get("error"))))

    def on_end(self) -> None:
        super().on_end()
        if self.failure and self._unknown_model:  # Its event says only "Unexpected server error".
            self.failure = self._unknown_model

    def on_log(self, line: str) -> None:
        if "not found. Falling back to default agent" in line:
            self.finish(_WRONG_AGENT)
        elif "ProviderModelNotFoundError" in line:
            message = f"opencode does not know the model {self.call.model.model_id}, or has no key for it."
            self._unknown_model = Failure(ErrorClass.UNKNOWN_MODEL, f"{message} See `opencode models`.")
        elif 'message="stream error"' in line and not self.finished:
            self._on_retry(line.partition("error.error=")[2].strip('"'))
        elif server := re.search(r'message="server unavailable".* key=(\S+)', line):
            message = f"The MCP server '{server[1]}' did not start. Try its command on the worker."
            self.finish(Failure(ErrorClass.CRASHED, message))

    def _on_retry(self, message: str) -> None:
        """It sleeps for as long as a rate limit says, even an hour. The fleet waits without a slot."""
        error_class = class_in(message)
        if error_class is not None and error_class in (*LIMITS, ErrorClass.NO_CREDIT):
            self.waiting_out = failure_of(error_class, message)
            if not self.began:  # Nothing is lost by ending the call now.
                self.finish(self.waiting_out)

    def _on_tool(self, tool: str, state: Json) -> None:
        output, metadata = as_text(state.get("output")), as_object(state.get("metadata"))
        if state.get("status") != "completed":
            if tool in ("edit", "write") and "rule which prevents" in as_text(state.get("error")):
                self.note_refused_edit(as_text(as_object(state.get("input")).get("filePath")))
            return
        if metadata.get("loaded") and _SHOWED_AGENTS not in self.notices:
            self.notices.append(_SHOWED_AGENTS)
        match tool:
            case "read" if "<type>directory</type>" in output[:5000]:
                pass
            case "read" | "edit" | "write":
                self.note_shown([as_text(as_object(state.get("input")).get("filePath"))])
            case "apply_patch":
                self.note_shown([as_text(file.get("filePath")) for file in as_objects(metadata.get("files"))])
            case "grep":
                self.note_shown(re.findall(r"^(/.*):$", output, re.MULTILINE))
            case "bash":
                given = as_object(state.get("input"))
                self.note_command(
                    as_text(given.get("command")), output, self.call.cwd / as_text(given.get("workdir"))
                )
            case "glob" | "invalid":
                pass
            case _:
                self.note_shown(None)

    def _on_step_finish(self, part: Json) -> None:
        self._in_step = False
        self._steps.append(self.priced(_usage_in(part)))
        total, reason = total_usage(self._steps), as_text(part.get("reason"))
        self.note_usage_so_far(total)
        if reason in _ENDINGS and not self._used_tool:  # Some providers say "stop" beside a tool call.
            self.finish(_ENDINGS[reason])
            counted = all(step.complete for step in self._steps)
            self.usage = total.model_copy(update={"complete": counted and not self._lost_step})


def _usage_in(step: Json) -> Usage:
    """It writes zero for a count or a price that it does not know."""
    tokens = as_object(step.get("tokens"))
    cache = as_object(tokens.get("cache"))
    output = as_count(tokens.get("output")) + as_count(tokens.get("reasoning"))
    return Usage(
        input_tokens=as_count(tokens.get("input")),
        cached_input_tokens=as_count(cache.get("read")),
        cache_write_tokens=as_count(cache.get("write")),
        output_tokens=output,
        cost_usd=as_amount(step.get("cost")) or None,
        complete=bool(output or as_count(tokens.get("input"))),
    )


def _failure_in(error: Json) -> Failure:
    name, data = as_text(error.get("name")), as_object(error.get("data"))
    message = as_text(data.get("message")) or f"opencode reported an error: {name}."
    status = f" (status {code})" if (code := as_count(data.get("statusCode"))) else ""
    wait = as_text(as_object(data.get("responseHeaders")).get("retry-after"))
    reset = f" Retry after {wait} s." if wait.isdigit() else ""
    error_class = _CLASSES.get(name) or class_in(message + status)
    if re.search(r"api key is missing", message, re.IGNORECASE):
        error_class = ErrorClass.AUTH
    return failure_of(error_class or ErrorClass.CRASHED, message + status + reset)
