"""Reads the events that codex prints, and its session file: events give usage only on success."""

import time

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.codex.conversation import is_tool_call
from okstra_workers.runtimes.codex.plan_use import overage_ahead, plan_use_in
from okstra_workers.runtimes.codex.session import Session
from okstra_workers.runtimes.failures import LIMITS, Failure, class_in, failure_of
from okstra_workers.runtimes.reader import VendorReader
from okstra_workers.runtimes.spending import priced, split_usage, usage_beyond
from okstra_workers.runtimes.strict_schema import restored_reply, strict_schema
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text

_SHORT_WAIT_SECONDS = 60
_OTHER_THREAD = Failure(ErrorClass.BAD_INVOCATION, "codex did not go on with the saved conversation.")


class CodexReader(VendorReader):
    streams_progress = False  # It prints nothing while the model thinks or writes.

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self._has_worked = False
        self._turns = Usage()
        self._total: Usage | None = None
        self._session = Session.of(call)
        self._goes_on = False
        """Whether the model's last turn called a tool, so that another will follow."""

    def on_tick(self) -> None:
        super().on_tick()
        overage = self._read_session() if self.began else None
        if overage and not (self.finished or self.call.model.allow_overage or self.monitor.stopping.is_set()):
            self.halt(overage)

    def _read_session(self) -> Failure | None:
        """Tells if the turn that comes next would use paid credits."""
        overage = None
        for entry in self._session.new_entries(self.call):
            payload = as_object(entry.get("payload"))
            if is_tool_call(payload):
                self._goes_on = True
            elif entry.get("type") == "token_usage_record":
                self._add(_usage_in(as_object(payload.get("usage"))))
                self.note_usage_so_far(self._turns)
            elif payload.get("type") == "token_count":
                limits = as_object(payload.get("rate_limits"))
                if uses := plan_use_in(limits, self.model_id or ""):
                    known = [*(self.monitor.plan_use or []), *uses]
                    self.monitor.plan_use = list({use.window: use for use in known}.values())
                overage = overage_ahead(limits, uses, self.call.model_name) if self._goes_on else None
                self._goes_on = False
        return overage

    def on_log(self, line: str) -> None:
        if line.startswith("Authorize the model provider"):  # It would wait for a browser.
            message = "The sign-in to codex's provider has ended. Run `codex` once, and sign in again."
            self.finish(Failure(ErrorClass.AUTH, message))

    def on_end(self) -> None:
        super().on_end()
        self._read_session()
        self._session.unlink()
        if self._total:  # A full disk may have kept turns out of the file.
            self._add(usage_beyond(self._total, self._turns))
            self.usage = self._turns

    def _add(self, turn: Usage) -> None:
        """Priced by itself: a long-context rate is for one long request, not for many short ones."""
        model = self.call.model
        self._turns = total_usage([self._turns, priced(turn, self.model_id, model.price)])

    def on_event(self, event: Json) -> None:
        item = as_object(event.get("item"))
        if event["type"] == "error" or item.get("type") == "error":
            self._on_retry(as_text(event.get("message")))  # Or a warning: successful calls have both.
            return
        self.progress()
        self.waiting_out = None
        self.allow_silence()
        self._has_worked = self._has_worked or bool(item)
        match event["type"], item.get("type"):
            case "thread.started", _ if self._session.thread:
                if event.get("thread_id") != self._session.thread:
                    self.finish(_OTHER_THREAD)  # So that no reply counts.
                    self.halt(_OTHER_THREAD)
            case "turn.started", _:
                self.began = True
            case "item.completed", "agent_message":
                self.text = as_text(item.get("text"))
            case "item.completed", "command_execution":
                self.text = ""  # What it said before a command is not the answer.
                self._on_command(item)
            case "item.completed", "mcp_tool_call":
                self.text = ""
                self.note_shown(None)
            case "item.completed", "file_change":
                self.text = ""
                changes = as_objects(item.get("changes")) if item.get("status") == "completed" else []
                self.note_shown([as_text(change.get("path")) for change in changes])
            case "turn.completed", _:
                self._on_completed(as_object(event.get("usage")))
            case "turn.failed", _:
                message = as_text(as_object(event.get("error")).get("message")) or "codex reported an error."
                self.finish(failure_of(_class_of(message), message))

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure | None:
        if not self.began and "default_permissions" in stderr:
            problem = "The executable sets CODEX_HOME itself, so the call cannot be confined."
            remedy = f"Set it in models.{self.call.model_name}.env instead."
            return Failure(ErrorClass.BAD_INVOCATION, f"{problem} {remedy}")
        if not self.began and "requirements do not allow `sandbox_mode" in stderr:
            problem = "The requirements that an administrator set for codex ask for its own sandbox."
            return Failure(ErrorClass.BAD_INVOCATION, f"{problem} Allow user namespaces on this worker.")
        complaints = [line for line in stderr.splitlines() if line.strip() and not line.startswith("WARNING")]
        if not self.began and "required MCP servers failed" in stderr:
            return failure_of(ErrorClass.CRASHED, complaints[-1])
        if self.began and exit_code == 1 and not complaints:  # How it answers SIGTERM.
            return Failure(ErrorClass.KILLED, "codex was interrupted.")
        return super().failure_without_final_event(exit_code, stderr)

    def _on_retry(self, message: str) -> None:
        """Codex sleeps for as long as a rate limit says, even an hour. The fleet waits without a slot."""
        if not message.startswith("Reconnecting"):
            return
        error_class = class_in(message)
        self.waiting_out = failure_of(error_class, message) if error_class in LIMITS else None
        # Once it has worked, a short wait costs less than going on from a checkpoint.
        soon = time.time() + _SHORT_WAIT_SECONDS
        if (limit := self.waiting_out) and (not self._has_worked or (limit.retry_at or 0) > soon):
            self.halt(limit)

    def _on_command(self, item: Json) -> None:
        self.note_command(as_text(item.get("command")), as_text(item.get("aggregated_output")))
        # It may have failed to find a file, in another folder that no event tells.
        self.unseen_reads = self.unseen_reads or (
            item.get("exit_code") != 0 and bool(item.get("aggregated_output"))
        )

    def _on_completed(self, usage: Json) -> None:
        self.finished = True
        self._total = _usage_in(usage) if usage else None
        if not ((schema := self.call.schema) and self.text.strip()):
            return
        if strict_schema(schema) is None and (schema.get("type") != "object" or "{" in self.text):
            return  # No schema was sent, so the value may lie among fences and prose.
        try:
            self.text = restored_reply(self.text, schema)
        except (ValueError, RecursionError):
            self.failure = Failure(ErrorClass.BAD_STRUCTURED_OUTPUT, "The model ignored the schema.")


def _class_of(message: str) -> ErrorClass:
    # The token server failed, and the login still holds.
    if message.startswith("Failed to refresh token: 5"):
        return ErrorClass.CONNECTION
    return class_in(message) or ErrorClass.CRASHED


def _usage_in(counts: Json) -> Usage:
    names = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
    return split_usage(*(as_count(counts.get(name)) for name in names))
