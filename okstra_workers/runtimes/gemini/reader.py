"""Read gemini's events. They call a cut or blocked reply a success, so its recording is read too."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.failures import LIMITS, Failure, class_in, failure_of, first_match
from okstra_workers.runtimes.reader import VendorReader
from okstra_workers.runtimes.spending import split_usage, usage_beyond
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text, object_in

# Google's words, tried before the common ones: it says "current quota" of a limit per minute too.
_PHRASES = (
    (ErrorClass.NO_CREDIT, r"limit: 0\b|credits are depleted|spending cap"),
    (ErrorClass.USAGE_LIMIT, r"daily quota|per[ _]?day"),
    (ErrorClass.RATE_LIMIT, r"quota|exhausted"),
    (ErrorClass.AUTH, r"api key (?:not valid|expired)|permission.denied|does not have permission"),
    (ErrorClass.CONTEXT_TOO_LONG, r"input token count"),
    (ErrorClass.UNKNOWN_MODEL, r"models/\S+ is not found"),
    (ErrorClass.OVERLOADED, r"high demand|service is currently unavailable"),
    (ErrorClass.SERVER_ERROR, r"internal error"),
    (ErrorClass.CONNECTION, r"\bterminated\b|fetch failed"),
    (ErrorClass.KILLED, r"operation cancelled"),
    (ErrorClass.LOOP_DETECTED, r"loop detected"),
    (ErrorClass.MAX_TURNS, r"max(?:imum)? session turns"),
    (ErrorClass.MAX_TOKENS, r"exceeded the token limit"),
    (ErrorClass.REFUSAL, r"response was blocked"),
    (ErrorClass.TRUNCATED_OUTPUT, r"without a finish reason"),
    (ErrorClass.EMPTY_REPLY, r"empty response|no final response"),
    (ErrorClass.BAD_INVOCATION, r"invalid.argument|invalid json payload"),
)
_BLOCKED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE")
# These break a response off, and its tokens are in no count.
_UNCOUNTED = (ErrorClass.CONNECTION, ErrorClass.KILLED, ErrorClass.LOOP_DETECTED, ErrorClass.TRUNCATED_OUTPUT)
_AUTH_EXIT_CODE = 41


def recording_of(call: Call) -> Path:
    return call.scratch.absolute() / "responses.jsonl"


def _last(items: list[Json], key: str) -> object:
    return next((item[key] for item in reversed(items) if item.get(key)), None)


def _usage(counts: Json, *keys: str) -> Usage:
    """Reasoning shows only in the total."""
    total, prompt, cached = (as_count(counts.get(key)) for key in keys)
    return split_usage(prompt, cached, 0, max(total - prompt, 0))


class GeminiReader(VendorReader):
    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self._offset = 0  # How much of the recording has been read.
        self._turns: list[Usage] = []
        self._last_text = self._last_reason = ""
        self._pending_uses: dict[str, Json] = {}
        self._complaint = ""

    def on_event(self, event: Json) -> None:
        self.progress()
        match event["type"]:
            case "init":
                self.began = True
                self.model_id = as_text(event.get("model")) or None
            case "message" if event.get("role") == "assistant":
                self.text += as_text(event.get("content"))
                self._complaint = ""
            case "tool_use":
                self.text = self._complaint = ""
                self._pending_uses[as_text(event.get("tool_id"))] = event
            case "tool_result":
                self._on_tool_result(event)
            case "error":
                self._complaint = as_text(event.get("message"))
            case "result":
                self._on_result(event)

    def weight(self, event: Json, size: int) -> int:
        if event["type"] != "message":
            return size
        is_echo = event.get("role") == "user"
        return 1 if is_echo else len(as_text(event.get("content")).encode()) or 1

    def on_end(self) -> None:
        super().on_end()
        if not self.finished:
            self._count_so_far()

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure | None:
        if exit_code == _AUTH_EXIT_CODE:
            return failure_of(ErrorClass.AUTH, stderr or "gemini could not authenticate.")
        return super().failure_without_final_event(exit_code, stderr)

    def _read_recording(self) -> None:
        """It has a line for each response that came to its end, written before the event that follows."""
        with suppress(OSError), recording_of(self.call).open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                if chunks := as_objects(object_in(line).get("response")):  # Only the conversation streams.
                    self._on_response(chunks)

    def _on_response(self, chunks: list[Json]) -> None:
        candidates = [candidate for chunk in chunks for candidate in as_objects(chunk.get("candidates"))]
        contents = (as_object(candidate.get("content")) for candidate in candidates)
        parts = [part for content in contents for part in as_objects(content.get("parts"))]
        self._last_text = "".join(as_text(part.get("text")) for part in parts if not part.get("thought"))
        self._last_reason = as_text(_last(candidates, "finishReason"))
        counts = as_object(_last(chunks, "usageMetadata"))
        usage = _usage(counts, "totalTokenCount", "promptTokenCount", "cachedContentTokenCount")
        usage = self.priced(usage, as_text(_last(chunks, "modelVersion")))
        self._turns.append(usage.model_copy(update={"complete": bool(counts and self._last_reason)}))

    def _count_so_far(self) -> None:
        self._read_recording()
        if self._turns:
            self.note_usage_so_far(total_usage(self._turns))

    def _on_tool_result(self, event: Json) -> None:
        self._count_so_far()
        use = self._pending_uses.pop(as_text(event.get("tool_id")), {})
        succeeded = event.get("status") == "success"
        match use.get("tool_name"):
            case "read_file" | "replace" | "write_file" if succeeded:
                self.note_shown([as_text(as_object(use.get("parameters")).get("file_path"))])
            case "grep_search" if succeeded:  # The event leaves out what was found.
                self.note_shown(None)
            case "run_shell_command" if as_object(event.get("error")).get("type") != "policy_violation":
                given = as_object(use.get("parameters"))
                cwd = self.call.cwd / as_text(given.get("dir_path"))
                self.note_command(as_text(given.get("command")), as_text(event.get("output")), cwd)

    def _on_result(self, event: Json) -> None:
        self.finished = True
        self._read_recording()
        stats = as_object(event.get("stats"))
        if models := as_object(stats.get("models")):  # It resolves aliases, and swaps some models for others.
            busiest = max(models, key=lambda name: as_count(as_object(models[name]).get("total_tokens")))
            self.model_id = as_text(busiest)
        if (last := self._last_text) and self.text.endswith(last):
            self.text = last  # A retry's text follows that of the broken attempt, unmarked.
        self.failure = self._failure_in(event, asked=bool(models))
        if stats:
            is_cut = self.failure is not None and self.failure.error_class in _UNCOUNTED
            complete = not is_cut and all(usage.complete for usage in self._turns)
            usage = _usage(stats, "total_tokens", "input_tokens", "cached")
            self.usage = usage.model_copy(update={"complete": complete, "cost_usd": self._cost_of(usage)})

    def _cost_of(self, total: Usage) -> float | None:
        """Each recorded turn at its own rate. The rest are its short requests on the side."""
        parts = [*self._turns, self.priced_total(usage_beyond(total, total_usage(self._turns)))]
        return None if any(part.cost_usd is None for part in parts) else total_usage(parts).cost_usd

    def _failure_in(self, result: Json, *, asked: bool) -> Failure | None:
        # What follows an API error is advice for a person at a terminal.
        message = as_text(as_object(result.get("error")).get("message")).partition("\nPlease wait and try")[0]
        message = message or self._complaint
        error_class, reason = first_match(_PHRASES, message) or class_in(message), self._last_reason
        gave_up = error_class in (ErrorClass.LOOP_DETECTED, ErrorClass.MAX_TURNS)
        if result.get("status") != "success" or gave_up:
            failure = failure_of(error_class or ErrorClass.CRASHED, message or "gemini reported an error.")
            return replace(failure, model_only=error_class in LIMITS)  # Each model has its own quotas.
        if reason == "MAX_TOKENS":
            return Failure(ErrorClass.MAX_TOKENS, "The reply was cut at the model's token limit.")
        if self._turns and not reason:  # After a tool's result, it takes such a reply as whole.
            return Failure(ErrorClass.TRUNCATED_OUTPUT, "The response ended before its last chunk.")
        if reason in _BLOCKED:
            return Failure(ErrorClass.REFUSAL, f"The reply was blocked: {reason}.")
        if not self.text and (not asked or (reason and not self._last_text)):
            message = "gemini ended without sending its request, as it does when the context is too long."
            return Failure(ErrorClass.CONTEXT_TOO_LONG, message)
        if reason != "STOP":
            self.notices.append("gemini did not show that its reply is whole: it may have been cut short.")
        return None
