import json
import os
import subprocess
import sys

import pytest

from tests.support.fleet import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
def test_a_worker_that_was_cut_off_comes_back_and_one_result_counts(tmp_path):
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tests.chaos.partition", tmp_path],
        env=os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    (cut_off, other), before, after = seen["calls"], seen["before"], seen["after"]
    assert cut_off["worker"] != other["worker"]
    assert [(a["status"], a["errorClass"]) for a in before["attempts"]] == [
        ("failed", "worker_lost"),
        ("completed", None),
    ]
    assert (before["usage"]["inputTokens"], before["usage"]["complete"]) == (100, False)
    assert [(a["workerName"], a["status"], a["usage"]["inputTokens"]) for a in after["attempts"]] == [
        (cut_off["worker"], "superseded", 100),
        (other["worker"], "completed", 100),
    ]
    assert (after["status"], after["usage"]["inputTokens"]) == ("unverified", 200)
    assert after["output"] == before["output"]
    assert "in call 2" in after["output"]
