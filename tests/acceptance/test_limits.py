"""A subscriber with no fleet meets a limit on Opus, and then the end of the plan. claude is the real one."""

import json
import re
import time

from tests.acceptance.newcomer import Newcomer
from tests.support.vendor_clis import install_logged_in, plan_headers
from tests.support.vendor_mock import Step, VendorMock

CONFIG = """
roles = { worker = "strong", lead = "strong" }
models.strong = { runtime = "claude", model_id = "opus", fallback = "fast" }
[models.fast]
runtime = "claude"
model_id = "sonnet"
"""
JOB = {
    "task": "Say hello.",
    "packets": [{"packetId": "a", "objective": "Say hello."}],
    "synthesize": False,
    "verify": False,
}


def test_sonnet_stands_in_for_opus_and_overage_is_paid_only_once_it_is_allowed(tmp_path):
    now = int(time.time())

    def vendor(body):
        if "opus" in body["model"]:
            refusal = plan_headers("rejected", "seven_day_opus", now + 3 * 86400, "rejected")
            return Step(error="rate_limit", headers=refusal)
        used_up = plan_headers(resets_at=now + 7200, **{"5h": 1.0, "7d": 0.5})
        return Step(text="Hello.\nLIMITATIONS: none\nSTATUS: COMPLETED", headers=used_up)

    with VendorMock(vendor) as mock:
        user, config = Newcomer(tmp_path, mock), tmp_path / "okstra.toml"
        install_logged_in("claude", user.home, mock)
        config.write_text(CONFIG)
        user.environment["OKSTRA_WORKERS_CONFIG"] = str(config)
        (user.project / "job.json").write_text(json.dumps(JOB))

        assert "Hello." in user.call("okstra-workers", "run", "job.json").stdout
        shown = user.call("okstra-workers", "accounts").stdout
        assert all(word in shown for word in ("model 'opus'", "five_hour", "100%", "50%", "allow_overage"))

        asked = len(mock.requests)
        waiting = user.call("okstra-workers", "run", "job.json", exit_code=3).stderr
        assert "allow_overage" in waiting and len(mock.requests) == asked

        config.write_text(CONFIG + "allow_overage = true\n")
        run_id = re.search(r"resume ([0-9]\S+)", waiting)[1]
        assert "Hello." in user.call("okstra-workers", "resume", run_id).stdout
        assert "accounts --resume opus" in user.call("okstra-workers", "doctor").stdout
