import json
import subprocess
import sys

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.fleet import BARE


def test_each_attempt_has_a_span_and_two_log_lines_with_no_text(fleet, collector):
    fleet.model.rules(
        {"packet": "a", "nth": [1], "error": "refusal", "message": "secret words"},
        {"packet": "b", "text": "secret words"},
    )
    optional = {"packetId": "a", "objective": "secret words", "required": False}
    receipt, other = fleet.run(optional, "b", task="secret words", **BARE), fleet.run("b", **BARE)

    spans = {
        found["okstra.packet.id"]: (span, found) for span, found in collector.await_spans(receipt.run_id, 2)
    }
    (failed, of_failed), (done, of_done) = spans["a"], spans["b"]
    assert failed.trace_id == done.trace_id != collector.await_spans(other.run_id, 1)[0][0].trace_id
    assert (failed.status.code, of_failed["error.type"]) == (Status.STATUS_CODE_ERROR, "refusal")
    assert (done.name, of_done["okstra.model"], of_done["gen_ai.usage.input_tokens"]) == (
        "okstra.packet",
        "fast",
        100,
    )

    log = fleet.workers[0].log
    lines = [json.loads(line) for line in log.split("\n")[:-1]]
    for attempt in receipt.attempts:
        start, end = (line for line in lines if line.get("attemptId") == attempt.attempt_id)
        assert (start["runId"], start["workerName"]) == (receipt.run_id, attempt.worker_name)
        assert (end["packetId"], end.get("errorClass")) == (attempt.packet_id, attempt.error_class)
    assert "secret words" not in log
    assert not any(b"secret words" in sent.body for sent in collector.posts)


def test_a_worker_loads_neither_the_tracer_nor_httpx_unasked():
    code = (
        "import sys, okstra_workers.worker.celery.running, okstra_workers.worker.telemetry as t;"
        "t.Telemetry('w', None);"
        "print(sorted({'opentelemetry.sdk.trace', 'opentelemetry.exporter', 'httpx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "[]\n"
