"""schemathesis, against the real server. For a longer run: FUZZ_EXAMPLES=50 FUZZ_PHASES=coverage,fuzzing."""

import os
import subprocess
import sys
from pathlib import Path

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "4")
PHASES = os.environ.get("FUZZ_PHASES", "fuzzing")


def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(api, tmp_path):
    run_id = api.submit("a", token="globex", synthesize=True, verify=True)
    api.await_status(run_id, "passed")
    attempt_id = api.http().get(f"/v1/runs/{run_id}/attempts").json()["items"][0]["attemptId"]
    (tmp_path / "schemathesis.toml").write_text(
        f'dictionaries.runs.values = ["{run_id}"]\ndictionaries.attempts.values = ["{attempt_id}"]\n'
        '[parameters]\n"path.runId" = {dictionary = "runs", probability = 0.7}\n'
        '"path.attemptId" = {dictionary = "attempts", probability = 0.7}\n"query.wait" = 0\n'
    )
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json", "--no-color"),
        *("--header", f"Authorization: Bearer {api.token('globex-admin')}", "--checks", CHECKS),
        *("--max-examples", EXAMPLES, "--phases", PHASES, "--seed", "1", "--suppress-health-check", "all"),
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=api.fleet.environment(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
