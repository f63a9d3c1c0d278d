"""Reads the events that claude prints."""

import json
import re
from dataclasses import replace

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.claude.plan import is_for_one_model, may_bill_overage, plan_use_in
from okstra_workers.runtimes.claude.session import SYNTHETIC, Session
from okstra_workers.runtimes.claude.tools import files_shown_by, reply_schema, text_of, tools_of
from okstra_workers.runtimes.failures import (
    LIMITS,
    Failure,
    class_in,
    failure_of,
    lasting_class_in,
    overage_failure,
)
from okstra_workers.runtimes.http_api.anthropic import highest_usage, is_thinking
from okstra_workers.runtimes.reader import VendorReader
from okstra_workers.runtimes.spending import has_list_price
from okstra_workers.runtimes.values import Json, as_amount, as_count, as_object, as_objects, as_text
from okstra_workers.text import valid_text

# By the codes of a failed result and of the API error before it.
_CLASSES = {
    "error_max_budget_usd": ErrorClass.MAX_BUDGET,
    "error_max_turns": ErrorClass.MAX_TURNS,
    "error_max_structured_output_retries": ErrorClass.BAD_STRUCTURED_OUTPUT,
    "usage_limit_reached": ErrorClass.USAGE_LIMIT,
    "connection_failed": ErrorClass.CONNECTION,
    "max_output_tokens": ErrorClass.MAX_TOKENS,
    "prompt_too_long": ErrorClass.CONTEXT_TOO_LONG,
    "refusal": ErrorClass.REFUSAL,
    "overloaded_error": ErrorClass.OVERLOADED,
    "authentication_failed": ErrorClass.AUTH,
    "billing_error": ErrorClass.NO_CREDIT,
    "model_not_found": ErrorClass.UNKNOWN_MODEL,
    "rate_limit": ErrorClass.RATE_LIMIT,
    "aborted_streaming": ErrorClass.KILLED,
    "aborted_tools": ErrorClass.KILLED,
}
_VAGUE_CLASSES = {"server_error": ErrorClass.SERVER_ERROR, "invalid_request": ErrorClass.BAD_INVOCATION}

_PAUSING = (*LIMITS, ErrorClass.NO_CREDIT)
_UNFINISHED = ("tool_use", "max_tokens", "pause_turn")


class ClaudeReader(VendorReader):
    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self._continued = ""  # Earlier pieces of a reply that was cut at the token limit and resumed.
        self._message_id = ""
        self._usage_by_message: dict[str, Usage] = {}
        self._pending_uses: dict[str, Json] = {}
        self._structured_use: Json = {}  # The last structured reply, unless claude has refused it.
        self._api_error: Json = {}
        self._has_compacted = self._is_in_turn = False
        self._limit: Json = {}  # The last that claude told of the subscription.
        self._asks_again = False  # A turn has ended, and claude is about to pay for another.

    def on_event(self, event: Json) -> None:
        match event["type"]:
            case "stream_event":
                self._on_stream(as_object(event.get("event")))
            case "assistant":
                self._on_assistant(event)
            case "user":
                self._on_user(event)
            case "result":
                self._on_result(event)
            case "system" if event.get("subtype") == "init":
                self._on_init(event)
            case "system" if event.get("subtype") == "thinking_tokens":
                self.progress()
            case "system" if event.get("subtype") == "compact_boundary":
                self._has_compacted = True
                self.progress()
            case "system" if event.get("subtype") == "permission_denied":
                use = self._pending_uses.get(as_text(event.get("tool_use_id")), {})
                self._note_denial(use.get("name"), use.get("input"))
            case "tool_progress":
                self.progress()
            case "rate_limit_event":
                self._limit = as_object(event.get("rate_limit_info"))
                plan_use = plan_use_in(self._limit, self.model_id or "")
                self.monitor.plan_use = plan_use or self.monitor.plan_use

    def on_tick(self) -> None:
        super().on_tick()
        if any(use.get("name") == "Bash" for use in self._pending_uses.values()):
            self.progress()  # A command may be silent for as long as claude's own timeout lets it.
        if self._asks_again and not (self._structured_use or self.finished or self.halted):
            self._avoid_overage()

    def _avoid_overage(self) -> None:
        if self.call.model.allow_overage or not may_bill_overage(self._limit):
            return
        if failure := overage_failure(self.call.model_name, self.monitor.plan_use or []):
            self.halt(failure)

    def on_end(self) -> None:
        super().on_end()
        session = Session(self.call)
        # No event tells what a compaction used.
        if self._has_compacted and not self.finished:
            totals = session.totals()
            if usage := _final_usage(totals | {"total_cost_usd": totals.get("totalCostUSD")}):
                cut_off = [self._usage_by_message.get(self._message_id)] * self._is_in_turn
                self.note_usage_so_far(total_usage([usage, *cut_off]))
        session.end()

    def weight(self, event: Json, size: int) -> int:
        if event.get("subtype") == "thinking_tokens":
            return 1
        if event["type"] != "stream_event":
            return size
        delta = as_object(as_object(event.get("event")).get("delta"))
        return sum(len(as_text(delta.get(key)).encode()) for key in ("text", "thinking", "partial_json")) or 1

    def _on_init(self, event: Json) -> None:
        self.began = True
        self.progress()
        self.model_id = as_text(event.get("model")) or None
        offered = event["tools"] if isinstance(event.get("tools"), list) else []
        granted = (*tools_of(self.call.access, self.call.shell is not None), "StructuredOutput")
        servers = as_objects(event.get("mcp_servers"))
        started = [server.get("name") for server in servers if server.get("status") == "connected"]
        if down := [name for name in self.call.model.mcp_servers if name not in started]:
            self.finish(Failure(ErrorClass.CRASHED, f"The MCP server '{down[0]}' did not start."))
        # A server's other tools are shown, but cannot be called.
        prefixes = tuple(f"mcp__{name}__" for name in self.call.model.mcp_servers)
        if extra := [t for t in map(as_text, offered) if t not in granted and not t.startswith(prefixes)]:
            self.notices.append(f"claude offered tools that were not granted: {', '.join(extra)[:500]}.")

    def _on_stream(self, event: Json) -> None:
        match event.get("type"):
            case "ping":
                return
            case "message_start":
                message = as_object(event.get("message"))
                self._message_id = as_text(message.get("id"))
                self.model_id = as_text(message.get("model")) or self.model_id
                self._count(self._message_id, as_object(message.get("usage")))
                self._is_in_turn, self._asks_again = True, False
                self.allow_silence()
            case "message_delta":
                self._is_in_turn = False
                self._asks_again = as_object(event.get("delta")).get("stop_reason") in _UNFINISHED
                self._count(self._message_id, as_object(event.get("usage")))
            case "content_block_start" if is_thinking(as_object(event.get("content_block"))):
                self.stall_seconds = None
            case "content_block_start" | "content_block_stop":
                self.allow_silence()
        self.progress()

    def _count(self, message_id: str, usage: Json) -> None:
        if not usage:
            return
        counted = highest_usage(self._usage_by_message.get(message_id), usage)
        listed = None if self.call.model.price else _latest_listed(self.model_id or "")
        # Priced by itself: a long-context rate is for one long request, not for many short ones.
        self._usage_by_message[message_id] = self.priced(counted, listed)
        self.note_usage_so_far(total_usage(self._usage_by_message.values()))

    def _on_assistant(self, event: Json) -> None:
        message = as_object(event.get("message"))
        if message.get("model") == SYNTHETIC:
            self._api_error = event
            return
        self.progress()
        self.model_id = as_text(message.get("model")) or self.model_id
        self._count(as_text(message.get("id")), as_object(message.get("usage")))
        for block in as_objects(message.get("content")):
            if block.get("type") == "text":
                self.text += as_text(block.get("text"))
            elif block.get("type") == "tool_use":
                self.text = self._continued = ""
                self._pending_uses[as_text(block.get("id"))] = block
                self._structured_use = block if block.get("name") == "StructuredOutput" else {}

    def _on_user(self, event: Json) -> None:
        self.progress()
        blocks = as_objects(as_object(event.get("message")).get("content"))
        if event.get("isSynthetic"):
            resumed = any(as_text(block.get("text")).startswith("Output token limit hit") for block in blocks)
            self.text = self._continued = self.text if resumed else ""
        for block in blocks:
            use = self._pending_uses.pop(as_text(block.get("tool_use_id")), None)
            if use is self._structured_use and block.get("is_error"):
                self._structured_use = {}
            if use and use.get("name") == "Bash":
                self.note_command(as_text(as_object(use.get("input")).get("command")), text_of(block))
            elif use:
                self.note_shown(files_shown_by(use, block, self.call.cwd))

    def _on_result(self, event: Json) -> None:
        self.finished = True
        self.usage = _final_usage(event) or self.usage
        for denial in as_objects(event.get("permission_denials")):
            self._note_denial(denial.get("tool_name"), denial.get("tool_input"))
        if event.get("subtype") == "error_max_budget_usd" and (answer := self._whole_answer(event)):
            self.text = answer
        elif event.get("is_error") or event.get("subtype") != "success":
            self.failure = self._failure_in(event)
        elif event.get("num_turns") == 0:
            message = f"claude ended without calling a model: {as_text(event.get('result'))}"
            self.failure = failure_of(ErrorClass.BAD_INVOCATION, message)
        elif (structured := event.get("structured_output")) is not None:
            self.text = valid_text(json.dumps(structured, ensure_ascii=False, separators=(",", ":")))
        else:
            last = as_text(event.get("result"))
            self.text = self.text if self._continued and self.text.endswith(last) else last
            if reply_schema(self.call) and self.text.strip():
                self.failure = Failure(ErrorClass.BAD_STRUCTURED_OUTPUT, "The model ignored the schema.")

    def _note_denial(self, tool: object, arguments: object) -> None:
        if tool in ("Edit", "Write"):
            self.note_refused_edit(as_text(as_object(arguments).get("file_path")))

    def _whole_answer(self, result: Json) -> str | None:
        """claude reports its budget's end even when the turn that crossed it was the last."""
        if not reply_schema(self.call):
            return self.text if result.get("stop_reason") == "end_turn" else None
        use = self._structured_use
        return valid_text(json.dumps(use.get("input"), ensure_ascii=False)) if use else None

    def _failure_in(self, event: Json) -> Failure:
        errors = event["errors"] if isinstance(event.get("errors"), list) else []
        told = as_text(event.get("result")) or "; ".join(map(as_text, errors))
        message = told or "claude reported an error."
        fields = ("subtype", "api_error", "terminal_reason", "stop_reason")
        codes = [as_text(event.get(key)) for key in fields]
        codes += [as_text(self._api_error.get(key)) for key in ("api_error_type", "error")]
        refusal = self._limit if self._limit.get("status") == "rejected" else {}
        refusal = {} if refusal.get("isUsingOverage") else refusal  # That one was answered.
        error_class = lasting_class_in(message, refusal.get("resetsAt"))
        error_class = error_class or next((_CLASSES[code] for code in codes if code in _CLASSES), None)
        error_class = error_class or class_in(message) or _VAGUE_CLASSES.get(codes[-1], ErrorClass.CRASHED)
        failure = failure_of(error_class, message, refusal.get("resetsAt"))
        names_model = as_object(self._api_error.get("api_error_params")).get("limit_model")
        if error_class in _PAUSING and (names_model or is_for_one_model(refusal)):
            return replace(failure, model_only=True)
        return failure


def _latest_listed(model_id: str) -> str | None:
    """claude's aliases reach a new version before the price list does. Its result then corrects the cost."""
    if not (found := re.search(r"(claude-[a-z]+-\d+)-(\d)\b", model_id)) or has_list_price(model_id):
        return None
    versions = [*(f"{found[1]}-{minor}" for minor in range(int(found[2]), 0, -1)), found[1]]
    return next(filter(has_list_price, versions), None)


def _final_usage(result: Json) -> Usage | None:
    """From `modelUsage`: the result's `usage` leaves turns out after some failures."""
    if not isinstance(result.get("modelUsage"), dict):
        return None
    models = as_objects(list(result["modelUsage"].values()))
    return Usage(
        input_tokens=sum(as_count(model.get("inputTokens")) for model in models),
        cached_input_tokens=sum(as_count(model.get("cacheReadInputTokens")) for model in models),
        cache_write_tokens=sum(as_count(model.get("cacheCreationInputTokens")) for model in models),
        output_tokens=sum(as_count(model.get("outputTokens")) for model in models),
        cost_usd=as_amount(result.get("total_cost_usd")),
    )
