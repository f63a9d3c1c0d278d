"""A real model behind llama.cpp, for `make test-local-model`. The file's name keeps it out of `make test`.

The model is too small to verify anything. This shows that usage is right and that bad replies fail cleanly.
"""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.fleet import Fleet, until
from tests.support.ports import free_port

TASK = "Name the capital of France."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = Path(os.environ["LOCAL_MODEL"]), free_port()
    argv = [folder / "llama/bin/llama-server", "-m", folder / "model.gguf", "--metrics"]
    argv += ["--host", "127.0.0.1", "--port", str(port), "-t", "1", "-c", "4096", "-np", "1"]
    with (tmp_path_factory.mktemp("llama") / "log").open("w") as log:
        process = subprocess.Popen(argv, stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, Path(log.name).read_text()
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            until(is_ready, "llama-server")
            yield client
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory):
    def model(max_tokens, **options):
        where = {"runtime": "openai", "base_url": str(server.base_url.join("/v1")), "model_id": "smollm2"}
        return where | {"options": {"temperature": 0, "max_tokens": max_tokens, **options}}

    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        # A stop word ends a reply as if it were whole, so the second model's verdicts are broken JSON.
        models = {"local": model(60, stop=["."]), "curt": model(60, stop=[",", ":"]), "cut": model(2)}
        fleet.start_worker(models=models)
        yield fleet
        fleet.check_logs()
    finally:
        fleet.close()


def counted_by(server):
    metrics = server.get("/metrics").text
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(float(re.search(rf"^llamacpp:{name} (\S+)", metrics, re.M)[1])) for name in names]


def run(fleet, server, roles, objective=TASK, **job):
    """Every run checks its usage. The server counts the prompt tokens that its cache did not have."""
    before = counted_by(server)
    packet = {"packetId": "a", "objective": objective}
    receipt = fleet.submit(packet, task=TASK, roles=roles, synthesize=False, **job).wait(600)
    used = [after - earlier for after, earlier in zip(counted_by(server), before, strict=True)]
    print(receipt.status, repr(receipt.output), receipt.failure, receipt.usage, "server:", used)
    assert [receipt.usage.input_tokens, receipt.usage.output_tokens] == used
    return receipt


def test_a_run_uses_what_the_server_counts(fleet, server):
    receipt = run(fleet, server, {"worker": "local", "lead": "local"}, verify=False)

    assert receipt.status == "unverified" and receipt.output.strip()
    assert receipt.usage.complete and receipt.usage.output_tokens > 0
    assert receipt.usage.cost_usd is None


def test_a_reply_cut_at_the_token_limit_is_no_handoff(fleet, server):
    receipt = run(fleet, server, {"worker": "cut", "lead": "cut"}, verify=False)

    assert (receipt.status, receipt.failure.code) == ("failed", "packet_failed")
    assert [attempt.error_class for attempt in receipt.attempts] == ["max_tokens"]


def test_a_broken_verdict_is_repaired_once_and_never_passes(fleet, server):
    receipt = run(fleet, server, {"worker": "local", "lead": "curt"})

    assert (receipt.status, receipt.failure.code) == ("failed", "verifier_unavailable")
    assert [attempt.mode for attempt in receipt.attempts if attempt.stage == "verify"] == ["first", "repair"]


def test_a_prompt_beyond_the_context_is_named(fleet, server):
    receipt = run(fleet, server, {"worker": "local", "lead": "local"}, "1 2 3 " * 1000, verify=False)

    assert [attempt.error_class for attempt in receipt.attempts] == ["context_too_long"]
