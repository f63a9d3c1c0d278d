"""OpenTelemetry spans. Imported only where a collector is configured."""

import hashlib
import os
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_FLUSH_SECONDS = 3
_run_id: ContextVar[str] = ContextVar("run_id")


class _TraceOfRun(RandomIdGenerator):
    """Every worker works out the same trace id for a run whose submitter gave none."""

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.sha256(_run_id.get().encode()).digest()[:16])


class Tracing:
    def __init__(self, worker_id: str) -> None:
        attributes = {"service.instance.id": worker_id}
        if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
            attributes["service.name"] = os.environ.get("OTEL_SERVICE_NAME") or "okstra-workers"
        self._provider = TracerProvider(
            resource=Resource.create(attributes), id_generator=_TraceOfRun(), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("okstra_workers")

    def start(self, name: str, run_id: str, traceparent: str | None) -> Span:
        _run_id.set(run_id)
        parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""}, Context())
        return self._tracer.start_span(name, parent, SpanKind.CONSUMER)

    def end(self, span: Span, attributes: Mapping[str, Any], error_class: str | None) -> None:
        span.set_attributes({name: value for name, value in attributes.items() if value is not None})
        if error_class:
            span.set_status(StatusCode.ERROR, error_class)
        span.end()

    def close(self) -> None:
        """A collector that is away must not keep a worker from leaving."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
