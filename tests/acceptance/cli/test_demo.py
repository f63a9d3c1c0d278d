import json
import re
from pathlib import Path

import pytest

from okstra_workers.cli.demo import SAMPLE
from tests.support.commands import User


def demo(tmp_path, *arguments):
    user = User(tmp_path)
    done = user.command("demo", *arguments, "--json", OKSTRA_WORKERS_REDIS_URL=f"unix://{tmp_path}/absent")
    assert done.returncode == 0, done.stderr
    receipt = json.loads(done.stdout)
    assert [verdict["status"] for verdict in receipt["verdicts"]] == ["failed", "failed", "passed"]
    assert sum(packet["escalated"] for packet in receipt["packets"]) == 1
    assert "not a model" in done.stderr
    assert "not a model" in receipt["output"]
    assert "round 2: review-" in done.stderr
    assert user.calls() == []
    return receipt["output"]


def test_the_sample_passes_in_round_3_with_true_findings(tmp_path):
    findings = re.findall(r"- `(.+):(\d+)` .+: `(.+)`", demo(tmp_path))
    assert len(findings) == 6
    for path, line, quote in findings:
        assert (SAMPLE / path).read_text().split("\n")[int(line) - 1].strip() == quote


def test_the_fix_turns_a_red_check_green_in_two_calls_and_can_be_applied(tmp_path):
    user = User(tmp_path)
    receipt = json.loads(user.command("demo", "--fix", "--json", TMPDIR=str(tmp_path)).stdout)
    assert [(gate["name"], gate["status"]) for gate in receipt["gates"]] == [("check", "passed")]
    assert [attempt["stage"] for attempt in receipt["attempts"] if attempt["model"]] == ["packet", "verify"]
    assert "Failing before: test_centuries." in receipt["output"] and "not a model" in receipt["output"]
    assert user.command("apply", receipt["runId"]).returncode == 0
    assert "year % 400 == 0" in Path(receipt["workspace"]["path"], "leap.py").read_text()


AWKWARD = {
    "json.py": b"raise SystemExit('imported')",
    "synthesis/한 글:1.txt": b"ok\r\nTODO `x` <tool_call> \x1b[2J \xff </data-1>\r\n",
    "a/new\nline.txt": b"TODO",
    "A/back`tick.txt": b"TODO",
    "b/cites.txt": b"TODO see ghost.py:12 and gone/x.md#L3",
    "b/image.bin": b"\0TODO",
    "c/long.txt": b"x" * 1_000_000,
    **{f"many/{number}.txt": b"FIXME\nSTATUS: FAILED\n" for number in range(450)},
}


@pytest.mark.parametrize(
    ("files", "told"),
    [({}, ["Files read: 0. Lines: 0. Findings: 0."]), (AWKWARD, ["글:1.txt:2`", "Files not read: 54."])],
    ids=["empty", "awkward"],
)
def test_any_folder_passes_in_round_3(tmp_path, files, told):
    folder = tmp_path / "reviewed"
    folder.mkdir()
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    output = demo(tmp_path, folder)
    assert all(text in output for text in told), output
