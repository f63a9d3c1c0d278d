"""The installed command as a user runs it, with a home, a configuration and a model of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import launching
from tests.support.fleet import link_tools, toml

HOSTILE = "[bold red]markup[/] \x1b]0;title\x07\x1b[2J \x9b31m over\rwritten \u202eé한"
SHOWN = r"[bold red]markup[/] \x1b]0;title\x07\x1b[2J \x9b31m over\rwritten \u202eé한"

# A packet named "held" waits for the file "go". A task that says REJECT fails every round,
# and one that says ASK gets two questions from the planner.
_MODEL = f"""
import json, os, pathlib, sys, time
prompt, stage, packet = sys.stdin.read(), os.environ["OKSTRA_CALL_STAGE"], os.environ["OKSTRA_CALL_PACKET_ID"]
folder = pathlib.Path(__file__).parent
with (folder / "calls").open("a") as calls:
    print(packet or stage, file=calls)
print(json.dumps({{"type": "progress"}}), flush=True)
while packet == "held" and not (folder / "go").exists():
    time.sleep(0.02)
text = {HOSTILE!r}
if packet == "limited":
    print(json.dumps({{"type": "error", "class": "usage_limit", "retryAt": time.time() + 3600}}))
    sys.exit()
if packet == "refused":
    print(json.dumps({{"type": "error", "class": "refusal", "message": text}}))
    sys.exit()
if stage == "plan":
    plan = {{"packets": [{{"packetId": "planned", "objective": text, "doneWhen": ["Done"]}}]}}
    option = {{"rationale": "Why so", "scopeEffect": "Wider", "addedWork": "A day", "changesDirection": True}}
    options = [{{**option, "answer": "Old"}}, {{**option, "answer": "New", "recommended": True}}]
    asked = [{{"id": "api", "question": text, "options": options}}, {{"id": "port", "question": "Port?"}}]
    is_first = (folder / "calls").read_text().split().count("plan") == 1
    text = json.dumps({{**plan, "clarifications": asked if "ASK" in prompt and is_first else []}})
if packet == "weakening":
    pathlib.Path("test.sh").write_text("true # " + text)
if packet == "typed":
    text = json.dumps({{"findings": ["one"]}})
if stage == "verify":
    status, at_fault = ("failed", ["synthesis"]) if "REJECT" in prompt else ("passed", [])
    checks = [{{"checkId": "c1", "status": status, "evidence": "seen"}}]
    text = json.dumps({{"status": status, "failedPacketIds": at_fault, "checks": checks, "issues": [text]}})
print(json.dumps({{"type": "result", "text": text, "usage": {{"inputTokens": 70, "outputTokens": 5}}}}))
"""


def run_id_in(stderr):
    return re.search(r"^Run (\S+)$", stderr, re.MULTILINE)[1]


class User:
    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "okstra.toml"
        (folder / "model.py").write_text(_MODEL)
        command = json.dumps([sys.executable, "-I", "-S", str(folder / "model.py")])
        self.config.write_text(
            f'[roles]\nworker = "mine"\n[models.mine]\nruntime = "command"\noutput = "jsonl"\n'
            f"command = {command}\n"
        )
        tools = folder / "bin"
        tools.mkdir()
        link_tools(tools)
        self.env = {
            "HOME": str(folder),
            "PATH": str(tools),
            "LANG": "C.UTF-8",
            "OKSTRA_WORKERS_CONFIG": str(self.config),
            "OKSTRA_WORKERS_STATE_DIR": str(self.state),
        }

    def configure(self, **settings):
        """Adds top-level settings that the file does not have yet."""
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
        self.config.write_text(lines + self.config.read_text())

    def job(self, *packet_ids, **fields):
        path = self.folder / "job.json"
        packets = [{"packetId": each, "objective": "Do it."} for each in packet_ids]
        path.write_text(json.dumps({"task": "Work.", "packets": packets, **fields}))
        return path

    def calls(self):
        path = self.folder / "calls"
        return path.read_text().split() if path.exists() else []

    def release(self):
        (self.folder / "go").touch()

    def command(self, *arguments, **env):
        with self.started(*arguments, **env) as process:
            return process.finish()

    def json(self, *arguments):
        done = self.command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def started(self, *arguments, **env):
        with tempfile.TemporaryDirectory(dir=self.folder) as streams:
            process = Started(arguments, self.env | env, self.folder, Path(streams))
            try:
                yield process
            finally:
                process.end()

    def leftovers(self):
        """Processes that work in this user's folder."""
        found = psutil.process_iter(["cwd", "cmdline"])
        return [
            each.info["cmdline"] for each in found if (each.info["cwd"] or "").startswith(str(self.folder))
        ]


class Started:
    def __init__(self, arguments, env, cwd, streams):
        self._out, self._err = streams / "out", streams / "err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = launching.start(
                [*launching.COMMAND, *map(str, arguments)],
                env=env,
                cwd=cwd,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self._out.read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return self._err.read_bytes().decode(errors="replace")

    def signal(self, number):
        """To the whole group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def finish(self):
        code = self.process.wait(120)
        assert "Traceback" not in self.stderr, self.stderr
        return subprocess.CompletedProcess(
            self.process.args, code, self._out.read_bytes().decode(), self.stderr
        )

    def end(self):
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
