"""Runs the shell steps of action.yml as a runner does, with only the expressions that it uses."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import count

import yaml

from tests.support.fleet import ROOT, Model, link_tools, toml
from tests.support.repositories import git

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@dataclass
class Result:
    code: int
    outputs: dict
    log: str
    summary: str

    @property
    def commands(self):
        """The names of the workflow commands that a runner would find in the log."""
        lines = re.split(r"[\r\n]", self.log)
        return [found[1] for line in lines if (found := re.match(r"(?:\s*::|.*##\[)([\w-]*)", line))]


class Runner:
    def __init__(self, folder, server_url, api_url, repo, token):
        self.folder, self.repo, self.token, self._numbers = folder, repo, token, count()
        self.workspace, self.temp = folder / "work", folder / "temp"
        for each in (self.workspace, self.temp, folder / "bin", folder / "home"):
            each.mkdir(parents=True)
        link_tools(folder / "bin")
        self.model = Model(folder / "model")
        (self.model.folder / "seen").touch()
        (folder / "okstra.toml").write_text(f"models = {toml({'mine': self.model.settings()})}")
        self.env = {
            "PATH": str(folder / "bin"),
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_SERVER_URL": server_url,
            "GITHUB_API_URL": api_url,
            "GITHUB_REPOSITORY": repo.name,
        }

    @property
    def seen(self):
        return (self.model.folder / "seen").read_text(errors="replace")

    def check_out(self):
        """As actions/checkout does for a commit: shallow, detached, and with no credential."""
        git(self.workspace, "init", "--quiet")
        git(self.workspace, "remote", "add", "origin", self.repo.url.removesuffix(".git"))
        git(self.workspace, "fetch", "--quiet", "--depth=1", self.repo.bare.as_uri(), "main")
        git(self.workspace, "checkout", "--quiet", "--detach", "FETCH_HEAD")

    def run(self, event_name, event, inputs=None, *, install=False, meanwhile=None):
        """Without `install`, the tests' own environment stands for the one that the first step makes."""
        (files := self.folder / f"job-{next(self._numbers)}").mkdir()
        (files / "event.json").write_text(json.dumps(event))
        (files / "summary").touch()
        if not install and not (self.temp / "okstra-workers").exists():
            (self.temp / "okstra-workers").symlink_to(sys.prefix)
        inputs = {"config": str(self.folder / "okstra.toml"), "token": self.token} | (inputs or {})
        assert inputs.keys() <= ACTION["inputs"].keys()
        known = {f"inputs.{name}": each.get("default", "") for name, each in ACTION["inputs"].items()}
        known |= {f"inputs.{name}": value for name, value in inputs.items()}
        shared = {"GITHUB_EVENT_NAME": event_name, "GITHUB_EVENT_PATH": str(files / "event.json")}
        shared["GITHUB_STEP_SUMMARY"] = str(files / "summary")
        code = 0
        for step in ACTION["runs"]["steps"]:
            if "run" in step and (install or step["id"] != "install") and _is_due(step, known, code):
                own = {name: _value_of(text, known) for name, text in step.get("env", {}).items()}
                step_code, outputs = self._step(step, files, shared | own, meanwhile)
                known |= {f"steps.{step['id']}.outputs.{name}": value for name, value in outputs.items()}
                code = code or step_code
        log = (files / "log").read_bytes().decode()
        assert "Traceback" not in log, log
        outputs = {name: _value_of(each["value"], known) for name, each in ACTION["outputs"].items()}
        return Result(code, outputs, log, (files / "summary").read_text())

    def _step(self, step, files, env, meanwhile):
        (script := files / f"{step['id']}.sh").write_text(step["run"])
        (output := files / f"{step['id']}.output").touch()
        with (files / "log").open("a") as log:
            process = subprocess.Popen(
                [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", script],
                env=self.env | env | {"GITHUB_OUTPUT": str(output)},
                cwd=self.workspace,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            if meanwhile and step["id"] == "run":
                meanwhile(process)
            code = process.wait()
        finally:
            process.terminate()
        return code, dict(line.split("=", 1) for line in output.read_text().splitlines())


def _value_of(text, known):
    names = re.fullmatch(r"\$\{\{ ([\w.| -]+) \}\}", text)[1].split(" || ")
    return next(filter(None, map(known.get, names)), "")


def _is_due(step, known, code):
    if "if" not in step:
        return code == 0
    return bool(known.get(re.fullmatch(r"always\(\) && (\S+) != ''", step["if"])[1]))
