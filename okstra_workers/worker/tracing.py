"""OpenTelemetry spans. Imported only where a collector is configured."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from okstra_workers.ledger.database import present
from okstra_workers.ledger.records import Claim, Report
from okstra_workers.model.calls import CallResult
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.pins import Setup

_FLUSH_SECONDS = 3
_run_id: ContextVar[str] = ContextVar("run_id")


class _TraceOfRun(RandomIdGenerator):
    """Every worker works out the same trace id for a run whose submitter gave none."""

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.sha256(_run_id.get().encode()).digest()[:16])


def _attributes(claim: Claim, setup: Setup, result: CallResult) -> dict[str, Any]:
    ticket, step, usage = claim.ticket, claim.work.step, result.usage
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
        "okstra.cost_complete": usage.cost_is_complete,
    }


class Tracing:
    def __init__(self, worker_id: str) -> None:
        attributes = {"service.instance.id": worker_id}
        if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
            attributes["service.name"] = os.environ.get("OTEL_SERVICE_NAME") or "okstra-workers"
        resource = Resource.create(attributes)
        self._provider = TracerProvider(resource=resource, id_generator=_TraceOfRun(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("okstra_workers")

    def traced(self, claim: Claim, setup: Setup, perform: Callable[[], Report]) -> Report:
        _run_id.set(claim.ticket.run)
        parent = TraceContextTextMapPropagator().extract({"traceparent": setup.traceparent or ""}, Context())
        span = self._tracer.start_span(f"okstra.{claim.work.step.stage}", parent, SpanKind.CONSUMER)
        result = CallResult(error_class=ErrorClass.HANDED_BACK.value)
        try:
            report = perform()
            result = report.result
            return report
        finally:
            span.set_attributes(present(**_attributes(claim, setup, result)))
            if result.error_class:
                span.set_status(StatusCode.ERROR, result.error_class)
            span.end()

    def close(self) -> None:
        """A collector that is away must not keep a worker from leaving."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
