"""Someone who has just installed the command: a HOME, a PATH and a small project of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import link_tools
from tests.support.vendor_clis import prompt_in, read_step, safe_environment, structured_step, tools_offered
from tests.support.vendor_mock import Step

FAULTY_LINE = "except OSError: pass  # swallowed"
ANSWER = "app.py:2 swallows every OSError."
PLAN = {"packets": [{"packetId": "errors", "objective": "Read app.py.", "doneWhen": ["Cites path:line"]}]}


class Newcomer:
    def __init__(self, folder, mock):
        self.home, self.project, self.mock = folder / "home", folder / "project", mock
        self.bin = self.home / "bin"
        self.bin.mkdir(parents=True)
        link_tools(self.bin)
        (self.bin / "okstra-workers").symlink_to(Path(sys.executable).with_name("okstra-workers"))
        self.environment = safe_environment(self.home, mock)
        self.project.mkdir()
        (self.project / "app.py").write_text(f"try: open('data')\n{FAULTY_LINE}\n")

    def call(self, *argv, exit_code=0, stderr=subprocess.PIPE):
        done = subprocess.run(
            argv,
            env=self.environment,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            timeout=150,
            check=False,
        )
        said = getattr(stderr, "name", done.stderr or "")
        assert done.returncode == exit_code, f"{argv}\n{done.stdout}\n{said}"
        return done


def stage_of(body):
    """plan, synthesis, verdict, or the packet's id."""
    return re.search(r"^# Your (?:part: the|packet:) (\S+)$", prompt_in(body), re.MULTILINE)[1]


def verdict(body, failed=()):
    ids = re.search(r"^- Give these checks, and no other id: (.*)$", prompt_in(body), re.MULTILINE)[1]
    status = "failed" if failed else "passed"
    checks = [{"checkId": name, "status": status, "evidence": "Read it."} for name in ids.split(", ")]
    issues = [f"{name} cites the wrong line." for name in failed]
    return {"status": status, "failedPacketIds": list(failed), "checks": checks, "issues": issues}


def sound_model(body):
    """The imitation's script for any job. Where it has tools, a packet reads app.py before it answers."""
    stage, tools = stage_of(body), tools_offered(body)
    if stage in ("plan", "verdict"):
        return structured_step(body, PLAN if stage == "plan" else verdict(body))
    if stage == "synthesis":
        return Step(text=ANSWER)
    if tools and not re.search('"(tool_result|function_call_output)"', json.dumps(body)):
        return read_step("claude" if "Read" in tools else "codex", "app.py")
    return Step(text=f"{ANSWER}\nLIMITATIONS: none\nSTATUS: COMPLETED")
