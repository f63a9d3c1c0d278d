"""Make one call, and judge how it ended."""

import errno

from okstra_workers.model.calls import MAX_REPLY_BYTES, Allowance, CallResult, Usage
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.supervisor import Bounds, Ending, Outcome, supervise
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.runtimes.failures import Failure
from okstra_workers.runtimes.reader import MIB, Reader
from okstra_workers.runtimes.runtime import BadConversation, CannotCall, grant_problems, refuse
from okstra_workers.runtimes.spending import Spending
from okstra_workers.runtimes.streams.recording import Recording

_MAX_RAW_BYTES = 256 * MIB  # Stderr, and the framing of text deltas, which the stream's cap leaves out.
_CANCELLED = Failure(ErrorClass.CANCELLED, "The call was stopped.")
_OVER_BUDGET = Failure(ErrorClass.BUDGET_EXCEEDED, "The call used more than its budget had left.")
_NEARLY_ALL = 0.99  # A CLI's own limit is rounded.
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.ETXTBSY)


def run_call(call: Call, monitor: CallMonitor) -> CallResult:
    """Whatever the program does, and also when it is missing, the answer is a result and no exception."""
    runtime = runtime_of(call.model)
    if call.access not in runtime.accesses:
        message = f"The {call.model.runtime} runtime cannot give {call.access} access."
        return _refused(Failure(ErrorClass.BAD_INVOCATION, message))
    if call.access != "none" and (problems := grant_problems(call.model_name, call.model)):
        return _refused(Failure(ErrorClass.BAD_INVOCATION, " ".join(problems[0])))
    if call.model.mcp_servers and not runtime.gives_mcp:
        message = f"The {call.model.runtime} runtime cannot be given MCP servers."
        return _refused(Failure(ErrorClass.BAD_INVOCATION, message))
    if spent := monitor.spending.reached(None):  # Other calls have used it up since this one was admitted.
        refused = _refused(Failure(ErrorClass.BUDGET_EXCEEDED, "Its budget had nothing left."))
        return refused.model_copy(update={"exhausted": spent, "usage": Usage(cost_usd=0)})
    try:
        refuse(runtime.setting_problems(call.model_name, call.model))
        program = runtime.program(call, monitor.stopping)
    except CannotCall as refusal:
        monitor.was_tried = isinstance(refusal, BadConversation)
        return _refused(_CANCELLED if monitor.stopping.is_set() else refusal.failure)
    except OSError as error:
        return _refused(_start_failure(call, error))
    reader = runtime.reader(call, monitor)
    bounds = Bounds(
        timeout_seconds=call.limits.timeout_seconds,
        launch_seconds=call.limits.launch_grace_seconds if reader.announces_start else None,
        max_output_bytes=_MAX_RAW_BYTES,
    )
    recording = Recording(call, reader.redacted)
    monitor.transcriber = recording.transcriber
    outcome = supervise(program, bounds, reader, monitor.stopping, copy=recording)
    monitor.was_tried = not outcome.start_error
    return result_of(reader, outcome).model_copy(update={"stream": recording.finish()})


def _refused(failure: Failure) -> CallResult:
    return CallResult(error_class=failure.error_class.value, message=failure.message)


def result_of(reader: Reader, outcome: Outcome) -> CallResult:
    model, reply = reader.call.model, reader.text.encode()
    failure = _process_failure(reader, outcome) or _reply_failure(reader.text, len(reply))
    usage = reader.priced_total(reader.usage) if reader.usage else None
    return CallResult(
        text=reply[:MAX_REPLY_BYTES].decode(errors="ignore"),
        error_class=failure.error_class.value if failure else None,
        message=reader.redacted(failure.message) if failure else "",
        retry_at=failure.retry_at if failure else None,
        model_only=bool(failure and failure.model_only),
        avoided_overage=bool(failure and failure.avoided_overage),
        plan_use=reader.monitor.plan_use or [],
        exhausted=_budget_behind(failure, reader.monitor.spending, usage),
        usage=usage,
        model_id=reader.model_id or model.model_id,
        files_read=None if reader.files_read is None else list(reader.files_read),
        unseen_reads=reader.unseen_reads,
        refused_edits=list(reader.refused_edits),
        notices=reader.notices,
    )


def _budget_behind(failure: Failure | None, spending: Spending, usage: Usage | None) -> Allowance | None:
    if failure and failure.error_class == ErrorClass.MAX_BUDGET:
        return spending.reached(usage, _NEARLY_ALL)
    return spending.stopped_by if failure is _OVER_BUDGET else None


def _process_failure(reader: Reader, outcome: Outcome) -> Failure | None:
    limits = reader.call.limits
    if outcome.start_error:
        return _start_failure(reader.call, outcome.start_error)
    if reader.halted_for:
        if reader.finished and not reader.failure:
            return None
        is_refused = reader.failure and reader.failure.error_class == ErrorClass.USAGE_LIMIT
        return reader.failure if is_refused else reader.halted_for  # The vendor's own refusal says more.
    match outcome.ending:
        case Ending.TIMED_OUT | Ending.STALLED if reader.waiting_out:
            return reader.waiting_out
        case Ending.STOPPED:
            return _OVER_BUDGET if reader.monitor.spending.stopped_by else _CANCELLED
        case Ending.TIMED_OUT:
            message = f"The call took more than {limits.timeout_seconds:g} s (timeout_seconds)."
            return Failure(ErrorClass.TIMEOUT, message)
        case Ending.NEVER_SPOKE:
            seconds = limits.launch_grace_seconds
            message = f"The program printed nothing in {seconds:g} s (launch_grace_seconds)."
            return Failure(ErrorClass.DID_NOT_LAUNCH, message)
        case Ending.STALLED:
            seconds = (reader.stall_seconds or 0) + reader.confirm_seconds
            message = f"The program made no progress for {seconds:g} s (stall_seconds)."
            return Failure(ErrorClass.STALLED, message)
        case Ending.OVERFLOWED if reader.meter and reader.meter.excess:
            return Failure(ErrorClass.OUTPUT_LIMIT, f"The call and its commands used {reader.meter.excess}.")
        case Ending.OVERFLOWED:
            message = f"The program printed too much: a stream may have {reader.max_stream_bytes // MIB} MiB."
            return Failure(ErrorClass.OUTPUT_LIMIT, message)
    if reader.finished:
        return reader.failure
    return reader.failure_without_final_event(outcome.exit_code or 0, outcome.stderr)


def _start_failure(call: Call, error: OSError) -> Failure:
    program, setting = call.model.executable or call.model.runtime, "executable"
    if call.model.runtime == "command":
        program, setting = next(iter(call.model.command), ""), "command"
    cause = f"Could not start {program!r}: {error.strerror or error}."
    if error.errno in _SHORTAGES:
        return Failure(ErrorClass.DID_NOT_LAUNCH, cause)
    if not call.cwd.is_dir():
        message = f"The call's folder {str(call.cwd)!r} does not exist."
        return Failure(ErrorClass.WORKSPACE_UNAVAILABLE, message)
    remedy = f"Install it on the worker, or correct models.{call.model_name}.{setting}."
    return Failure(ErrorClass.BAD_INVOCATION, f"{cause} {remedy}")


def _reply_failure(text: str, size: int) -> Failure | None:
    if size > MAX_REPLY_BYTES:
        return Failure(ErrorClass.OUTPUT_LIMIT, f"The reply is longer than {MAX_REPLY_BYTES // MIB} MiB.")
    return None if text.strip() else Failure(ErrorClass.EMPTY_REPLY, "The reply is empty.")
