"""What a worker tells of each attempt: two log lines and a span. Never a prompt or a reply."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from okstra_workers.ledger.records import Report, Ticket, Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import RunState

if TYPE_CHECKING:
    from okstra_workers.worker.tracing import Tracing

log = logging.getLogger(__name__)


def wants_traces(environment: Mapping[str, str]) -> bool:
    def otlp(name: str) -> str:
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
        return next(filter(None, map(environment.get, names)), "").strip()

    disabled = environment.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or not otlp("ENDPOINT") or "otlp" not in (environment.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return False
    if otlp("PROTOCOL") == "grpc":
        log.warning("Traces are off: set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and the HTTP endpoint")
        return False
    return True


def _attributes(ticket: Ticket, work: Work, setup: Setup, result: CallResult) -> dict[str, Any]:
    step, usage = work.step, result.usage
    pin = setup.models.get(ticket.model or "")
    attributes = {
        "okstra.run.id": ticket.run,
        "okstra.attempt.id": ticket.attempt,
        "okstra.worker.name": ticket.worker_name,
        "okstra.stage": step.stage,
        "okstra.packet.id": step.packet_id,
        "okstra.mode": step.mode,
        "okstra.round": step.round,
        "okstra.gate": getattr(step, "gate", None),
        "okstra.model": ticket.model,
        "gen_ai.request.model": pin.model_id if pin else None,
        "gen_ai.response.model": result.model_id,
        "error.type": result.error_class,
    }
    if usage is None:
        return attributes
    return attributes | {
        # OpenTelemetry counts cached input within the input.
        "gen_ai.usage.input_tokens": usage.input_tokens
        + usage.cached_input_tokens
        + usage.cache_write_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "okstra.cost_usd": usage.cost_usd,
    }


class Telemetry:
    def __init__(self, worker_id: str, setup_of: Callable[[RunState], Setup]) -> None:
        self._setup_of = setup_of
        self._tracing: Tracing | None = None
        if wants_traces(os.environ):
            from okstra_workers.worker import tracing

            self._tracing = tracing.Tracing(worker_id)

    def observe(self, ticket: Ticket, work: Work, perform: Callable[[], Report]) -> Report:
        packet = work.step.packet_id
        fields = {"stage": work.step.stage, "packetId": packet, "mode": work.step.mode, "model": ticket.model}
        named = f"Attempt {ticket.attempt} of run {ticket.run}"
        log.info("%s started: %s", named, " ".join(filter(None, fields.values())), extra={"fields": fields})
        began = time.monotonic()
        report = self._traced(ticket, work, perform)
        result, seconds = report.result, round(time.monotonic() - began, 3)
        usage = result.usage.model_dump() if result.usage else None
        ending = fields | {"seconds": seconds, "errorClass": result.error_class, "usage": usage}
        outcome = result.error_class or "completed"
        log.info("%s ended after %.1f s: %s", named, seconds, outcome, extra={"fields": ending})
        return report

    def _traced(self, ticket: Ticket, work: Work, perform: Callable[[], Report]) -> Report:
        if self._tracing is None:
            return perform()
        setup = self._setup_of(work.state)
        span = self._tracing.start(f"okstra.{work.step.stage}", ticket.run, setup.traceparent)
        result = CallResult(error_class=ErrorClass.HANDED_BACK.value)
        try:
            report = perform()
            result = report.result
            return report
        finally:
            self._tracing.end(span, _attributes(ticket, work, setup, result), result.error_class)

    def close(self) -> None:
        if self._tracing:
            self._tracing.close()
