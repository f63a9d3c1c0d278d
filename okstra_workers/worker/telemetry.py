"""What a worker tells of each attempt: two log lines and a span. Never a prompt or a reply."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from okstra_workers.ledger.records import Claim, Report, Work
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.errors import StoreUnavailable
from okstra_workers.model.pins import Setup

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


class Telemetry:
    def __init__(self, worker_id: str, setup_of: Callable[[Work], Setup]) -> None:
        self._setup_of = setup_of
        self._tracing: Tracing | None = None
        if wants_traces(os.environ):
            from okstra_workers.worker import tracing

            self._tracing = tracing.Tracing(worker_id)

    def observe(self, claim: Claim, perform: Callable[[], Report]) -> Report:
        ticket, step = claim.ticket, claim.work.step
        fields = {"stage": step.stage, "packetId": step.packet_id, "mode": step.mode, "model": ticket.model}
        named = f"Attempt {ticket.attempt} of run {ticket.run}"
        log.info("%s started: %s", named, " ".join(filter(None, fields.values())), extra={"fields": fields})
        began = time.monotonic()
        if self._tracing and (setup := self._setup_if_at_hand(claim.work)):
            report = self._tracing.traced(claim, setup, perform)
        else:
            report = perform()
        result, seconds = report.result, round(time.monotonic() - began, 3)
        usage = result.usage.model_dump() if result.usage else None
        ending = fields | {"seconds": seconds, "errorClass": result.error_class, "usage": usage}
        outcome = result.error_class or "completed"
        log.info("%s ended after %.1f s: %s", named, seconds, outcome, extra={"fields": ending})
        return report

    def _setup_if_at_hand(self, work: Work) -> Setup | None:
        try:
            return self._setup_of(work)
        except (MissingText, StoreUnavailable):  # The attempt meets the same, and reports it.
            return None

    def close(self) -> None:
        if self._tracing:
            self._tracing.close()
