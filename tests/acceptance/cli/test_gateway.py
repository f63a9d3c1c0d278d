"""A user whose claude goes through a gateway, and who has no configuration of ours."""

import json

from tests.acceptance.newcomer import ANSWER, Newcomer, sound_model
from tests.support.vendor_clis import executable
from tests.support.vendor_mock import VendorMock


def test_doctor_and_the_runs_first_lines_name_the_gateway_that_gets_the_files(tmp_path):
    with VendorMock(sound_model) as mock:
        user = Newcomer(tmp_path, mock)
        (user.bin / "claude").symlink_to(executable("claude"))
        (user.home / ".claude").mkdir()
        settings = {"env": {"ANTHROPIC_BASE_URL": mock.url}, "apiKeyHelper": "echo team-key"}
        (user.home / ".claude/settings.json").write_text(json.dumps(settings))
        host = mock.url.removeprefix("http://")

        checks = json.loads(user.call("okstra-workers", "doctor", "--json").stdout)["checks"]
        done = user.call("okstra-workers", "run", "--task", "Review the error handling", "--workspace", ".")

    assert sum(check["message"].endswith(f"files go to {host}.") for check in checks) == 2
    assert done.stdout.strip() == ANSWER
    assert f"{host}, claude sonnet" in done.stderr and "Anthropic" not in done.stderr
    assert "team-key" in mock.credentials and all(request["api"] for request in mock.requests)
