"""The logic of action.yml. `run` makes a job of the event and runs it, and `keep` saves and reports it.

Text from the event or a model is not trusted. It reaches the run as a JSON file, and the log through `say`.
"""

import base64
import gzip
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from markdown_it import MarkdownIt

from okstra_workers.config.loading import config_path, load_settings
from okstra_workers.config.masking import masked
from okstra_workers.forges.access import Reach, reach
from okstra_workers.jobs.reading import load_job, parse_job, read_source
from okstra_workers.jobs.templates import template_path
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.errors import ForgeAway, InvalidInput, OkstraError
from okstra_workers.model.faults import quoted
from okstra_workers.model.fields import map_in
from okstra_workers.model.job import Job, as_workspace
from okstra_workers.model.pins import LOCAL_TENANT
from okstra_workers.model.receipt import Receipt
from okstra_workers.views.format import UNKNOWN
from okstra_workers.views.parts import Spend

T = TypeVar("T")
Event = Mapping[str, Any]

COMMAND = [sys.executable, "-I", "-m", "okstra_workers"]
KEY_VARIABLES = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
# Only someone with write access can cause these. For any other event, the forge is asked about its sender.
WRITERS_EVENTS = ("push", "schedule", "workflow_dispatch", "repository_dispatch", "pull_request")
MAX_SUMMARY_CHARACTERS = 200_000  # GitHub drops a summary of over 1 MiB
MAX_FORGE_WAIT_SECONDS = 900
# Characters that a browser does not show, and that no language needs; and those that a job may not hold.
UNSEEN = re.compile("[\0\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e01ef]")


class Skipped(Exception):
    """There is nothing to do, and that is no failure."""

    def __init__(self, reason: str, url: str = "") -> None:
        super().__init__(reason)
        self.url = url


# What the runner reads


def say(text: str) -> None:
    """A runner obeys `::` at the start of a line, and `##[` anywhere in it."""
    for line in text.splitlines():
        print("|", line.replace("##[", "## ["), flush=True)


def annotate(level: str, text: str) -> None:
    escaped = masked(text).replace("##[", "## [").replace("%", "%25")
    print(f"::{level}::" + "%0A".join(escaped.splitlines()), flush=True)


def set_output(name: str, value: str) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        print(f"{name}={''.join(filter(str.isprintable, value))}", file=file)


def add_summary(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            print(markdown, end="\n\n", file=file)


def fenced(text: str) -> str:
    text = re.sub("`{100,}", "```", text[:MAX_SUMMARY_CHARACTERS])
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


# Inputs


def given(name: str) -> str:
    return os.environ.get("INPUT_" + name.upper().replace("-", "_"), "").strip()


def checkout() -> Path:
    return Path(os.environ["GITHUB_WORKSPACE"]).resolve()


def use_state_in(scratch: Path) -> None:
    os.environ["OKSTRA_WORKERS_STATE_DIR"] = str(scratch / "state")
    if given("config"):
        os.environ["OKSTRA_WORKERS_CONFIG"] = str(checkout() / given("config"))


def configure_model() -> None:
    runtime, key = given("runtime"), given("api-key")
    if key and given("config"):
        raise InvalidInput(
            "Both api-key and config are given. With config, name the key in a model's pass_env."
        )
    if not key:
        ways = ("OKSTRA_WORKERS_MODELS", "OKSTRA_WORKERS_URL", "OKSTRA_WORKERS_REDIS_URL")
        is_named = any(name.startswith(ways) and value for name, value in os.environ.items())
        if not (is_named or given("config") or config_path().exists()):
            raise InvalidInput(
                "There is no model. Give api-key, and check that its secret exists; or config."
            )
        return
    if runtime not in KEY_VARIABLES:
        raise InvalidInput(f"runtime must be one of {', '.join(KEY_VARIABLES)}. For any other, give config.")
    os.environ[KEY_VARIABLES[runtime]] = key
    model = {"runtime": runtime, "model_id": given("model") or None, "pass_env": [KEY_VARIABLES[runtime]]}
    os.environ["OKSTRA_WORKERS_MODELS"] = json.dumps({runtime: model})


def configure_forge() -> Reach:
    """The server that runs the workflow, and its repository alone."""
    if not given("token"):
        raise InvalidInput(
            "token is empty. Check that its secret exists, or leave it out to use the workflow's."
        )
    server, repo = os.environ["GITHUB_SERVER_URL"].rstrip("/"), os.environ["GITHUB_REPOSITORY"]
    is_gitea = os.environ.get("GITHUB_API_URL", "").rstrip("/").endswith("/api/v1")
    forge = {"kind": "gitea" if is_gitea else "github", "url": server, "token_env": "INPUT_TOKEN"}
    os.environ["OKSTRA_WORKERS_FORGES"] = json.dumps({"action": forge | {"repos": [repo]}})
    return reach(load_settings(), f"{server}/{repo}.git", LOCAL_TENANT, own=True)


def chosen_mode(event: Event) -> str:
    mode = given("mode") or ("review" if "pull_request" in event else "pull-request")
    if mode not in ("review", "pull-request"):
        raise InvalidInput(f"mode must be review or pull-request, not {quoted(mode)}.")
    if mode == "review" and not event.get("pull_request"):
        raise InvalidInput("There is no pull request to review. Start this workflow with `on: pull_request`.")
    return mode


# Trust


def patiently(ask: Callable[[], T]) -> T:
    waited, pause = 0.0, 1.0
    while True:
        try:
            return ask()
        except ForgeAway as away:
            pause = away.retry_after or min(2 * pause, 60)
            if (waited := waited + pause) > MAX_FORGE_WAIT_SECONDS:
                raise
            say(f"{masked(str(away))} Trying again in {pause:.0f} s.")
            time.sleep(pause)


def skip_forks(event: Event) -> None:
    if request := event.get("pull_request"):
        source = (request["head"].get("repo") or {}).get("full_name", "")
        if source.lower() != os.environ["GITHUB_REPOSITORY"].lower():
            raise Skipped(
                "The pull request is from a fork, and a stranger's code gets no run with your keys."
            )


def check_sender(event: Event, remote: Reach) -> None:
    """The role Triage may label an issue, and anyone may comment."""
    if os.environ["GITHUB_EVENT_NAME"] in WRITERS_EVENTS:
        return
    forge, login = remote.forge, (event.get("sender") or {}).get("login", "")
    if not (forge and login and patiently(lambda: forge.may_write(login))):
        raise InvalidInput(
            f"{quoted(login)} has no write access, and so cannot start a run. Ask someone who has."
        )


def as_shown(markdown: str) -> str:
    """Without the comments that the person who approved it could not see. One in code is shown, and stays."""
    text = UNSEEN.sub("", markdown).replace("\r\n", "\n")
    mark = os.urandom(8).hex()
    marked = re.sub("<!--", lambda start: f"<!--{mark}{start.start()}x", text)
    blocks = MarkdownIt().parse(marked)
    tokens = [*blocks, *(child for block in blocks for child in block.children or [])]
    html = "".join(token.content for token in tokens if token.type in ("html_block", "html_inline"))
    shown, position = [], 0
    for start in sorted(map(int, re.findall(rf"{mark}(\d+)x", html))):
        if start >= position:
            shown.append(text[position:start])
            end = text.find("-->", start + 2)
            position = len(text) if end < 0 else end + 3
    return "".join([*shown, text[position:]]).strip()


# The job


def git(folder: Path, remote: Reach, *arguments: str) -> str:
    environment = {**os.environ, **remote.git_environment, "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise OkstraError(f"git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout


def clone_request(request: Event, remote: Reach, folder: Path) -> None:
    """A checkout is by default one commit deep, and a merge, whose lines are not those of the request."""
    base, head = request["base"]["ref"], request["head"]["sha"]
    wanted = ["origin", f"+refs/heads/{base}:refs/remotes/origin/{base}", f"+{head}:refs/heads/okstra-review"]
    folder.mkdir()
    git(folder, remote, "init", "--quiet", "--initial-branch=okstra-unborn")
    git(folder, remote, "remote", "add", "origin", remote.url)
    git(folder, remote, "fetch", "--quiet", "--depth=200", *wanted)
    try:
        git(folder, remote, "merge-base", f"refs/remotes/origin/{base}", head)
    except OkstraError:
        git(folder, remote, "fetch", "--quiet", "--depth=2147483647", *wanted)
    git(folder, remote, "checkout", "--quiet", "--detach", head)


def issue_branch(number: int, remote: Reach, folder: Path) -> str:
    """A second label, or a re-run of the workflow, must not pay for a second pull request."""
    forge, first = remote.forge, f"okstra/issue-{number}"
    assert forge
    taken = git(folder, remote, "ls-remote", "--heads", remote.url, f"{first}*").split()
    for branch in itertools.chain([first], (f"{first}-{count}" for count in itertools.count(2))):
        request = patiently(partial(forge.find, branch))
        if request and request.state == "open":
            raise Skipped(f"Issue {number} already has a pull request. Close it to start again.", request.url)
        if not request and f"refs/heads/{branch}" not in taken:
            break
    return branch


def job_of(fields: dict[str, Any], template: str) -> Job:
    """The inputs' job, with `fields` over it."""
    if given("job") and given("template"):
        raise InvalidInput("Both job and template are given. Keep one.")
    fields = fields | {"budget": {"usd": given("budget-usd") or None}}
    if given("job"):
        job = load_job(checkout() / given("job"), fields)
    elif template := given("template") or template:
        job = load_job(template_path(template), fields, folder=checkout())
    elif fields["task"]:
        job = parse_job(fields)
    else:
        raise InvalidInput(
            "There is nothing to do. Give task or job, or start this workflow with `on: issues`."
        )
    if job.for_each or job.revises:
        raise InvalidInput("The action runs one new job. For a batch or a revision, use the command line.")
    return job


def place_of_workspace() -> Path:
    """A job file may name a part of the repository."""
    if not given("job"):
        return Path()
    workspace = as_workspace(read_source(checkout() / given("job"), "job").fields().get("workspace"))
    path = map_in(workspace).get("path")
    folder = (checkout() / given("job")).parent.joinpath(str(path)).resolve() if path else checkout()
    if not folder.is_relative_to(checkout()) or map_in(workspace).get("repo"):
        raise InvalidInput(
            "The job's workspace must be a folder of this repository. Change it, or leave it out."
        )
    return folder.relative_to(checkout())


def review_job(event: Event, remote: Reach, scratch: Path) -> Job:
    request, clone = event["pull_request"], scratch / "request"
    workspace = {"path": str(clone / place_of_workspace()), "base": f"origin/{request['base']['ref']}"}
    fields = {"task": given("task") or None, "workspace": workspace, "deliver": {"review": request["number"]}}
    job = job_of(fields, "review")
    clone_request(request, remote, clone)
    return job


def pull_request_job(event: Event, remote: Reach, scratch: Path) -> Job:
    if not (checkout() / ".git").exists():
        raise InvalidInput("There is no checkout to change. Add actions/checkout before this step.")
    texts = [given("task")]
    deliver: dict[str, object] = {"pullRequest": True}
    if os.environ["GITHUB_EVENT_NAME"] == "issues":
        issue = event["issue"]  # as it was when it was labelled: a later edit has nobody's approval
        texts = [UNSEEN.sub("", issue["title"]), as_shown(issue.get("body") or ""), *texts]
        deliver |= {"closes": issue["number"], "branch": issue_branch(issue["number"], remote, scratch)}
    task = "\n\n".join(filter(None, texts)) or None
    workspace = {"path": str(checkout() / place_of_workspace())}
    return job_of({"task": task, "workspace": workspace, "access": "write", "deliver": deliver}, "")


def as_data(job: Job) -> dict[str, Any]:
    data = job.model_dump(mode="json", exclude_unset=True)
    checks = [line for line in given("check").splitlines() if line.strip()]
    # Nobody can answer a runner. The pull request says which tests changed, and a person decides there.
    return {"testChanges": "allow", **data, "check": list(dict.fromkeys([*job.check, *checks]))}


# The two steps


def run() -> int:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    scratch = Path(tempfile.mkdtemp(prefix="okstra-", dir=os.environ["RUNNER_TEMP"]))
    make_job = review_job if chosen_mode(event) == "review" else pull_request_job
    skip_forks(event)
    use_state_in(scratch)
    configure_model()
    remote = configure_forge()
    assert remote.forge
    with closing(remote.forge):
        check_sender(event, remote)
        job = make_job(event, remote, scratch)
    (scratch / "job.json").write_text(json.dumps(as_data(job)), encoding="utf-8")
    set_output("folder", str(scratch / "result"))
    return run_job(scratch)


def run_job(scratch: Path) -> int:
    arguments = ["run", "job.json", "--out", "result"]
    arguments += [f"--fail-if={given('fail-if')}"] if given("fail-if") else []
    with subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as command:
        for number in (signal.SIGINT, signal.SIGTERM):  # The runner signals only this process.
            signal.signal(number, lambda received, _: command.send_signal(received))
        has_run, last_lines = False, deque[str](maxlen=20)
        for line in command.stdout or ():
            if not has_run and (started := re.fullmatch(r"Run ([\w.-]+)\n", line, re.ASCII)):
                has_run = True
                set_output("run-id", started[1])
            say(line)
            last_lines.append(line)
    if not has_run:
        refuse("".join(last_lines).removeprefix("error: "))
    return command.returncode


def keep() -> int:
    """The run's own command may have been killed, so this asks the ledger."""
    run_id, folder = os.environ["RUN_ID"], Path(os.environ["RUN_FOLDER"])
    use_state_in(folder.parent)
    configure_model()  # The workflow's own variables may add to it, and are not valid alone.

    def printed_by(name: str) -> bytes:
        done = subprocess.run([*COMMAND, name, run_id], cwd=folder.parent, capture_output=True, check=False)
        if done.returncode:
            raise OkstraError(done.stderr.decode(errors="replace"))
        return done.stdout

    folder.mkdir(exist_ok=True)
    receipt = Receipt.model_validate_json(saved := printed_by("receipt"))
    (folder / "receipt.json").write_bytes(saved)
    if not any(folder.glob("*.patch")) and (receipt.patch or receipt.status != "passed"):
        name = "changes.patch" if receipt.status in ("passed", "unverified") else "unfinished.patch"
        with suppress(OkstraError):  # A run that only reads has none.
            if patch := printed_by("diff"):
                (folder / name).write_bytes(patch)
    report(receipt, folder)
    return 0


def report(receipt: Receipt, folder: Path) -> None:
    delivery = receipt.delivery or DeliveryRecord()
    url = delivery.url or ""
    set_output("status", receipt.status)
    set_output("url", url)
    if (sarif := folder / "findings.sarif").exists():
        set_output("sarif", str(sarif))
    cost = Spend.of([receipt.usage]).cost
    cost += " at list price" * (cost != UNKNOWN)
    add_summary(f"### okstra-workers: {receipt.status}\n\nRun `{receipt.run_id}`. Cost: {cost}.")
    if url:
        add_summary(f"<{quote(url, safe=':/#%')}>")
    notes = [receipt.failure.message if receipt.failure else None, delivery.note]
    for text in filter(None, [*notes, receipt.output]):
        add_summary(fenced(text))
    for patch in [] if url else folder.glob("*.patch"):
        if os.environ["GITHUB_SERVER_URL"] == "https://github.com":
            annotate("warning", f"Nothing was delivered. {patch.name} is in this workflow run's artifact.")
        else:
            annotate("warning", f"Nothing was delivered. The log has {patch.name}: use `base64 -d | gunzip`.")
            encoded = base64.encodebytes(gzip.compress(patch.read_bytes())).decode()
            print(f"::group::{patch.name}\n{encoded}::endgroup::", flush=True)


def refuse(reason: str) -> None:
    set_output("status", "refused")
    annotate("error", reason)
    add_summary(f"### okstra-workers: refused\n\n{fenced(masked(reason))}")


def main() -> int:
    try:
        return {"run": run, "keep": keep}[sys.argv[1]]()
    except Skipped as skipped:
        set_output("status", "skipped")
        set_output("url", skipped.url)
        annotate("notice", f"{skipped} {skipped.url}".strip())
        return 0
    except OkstraError as error:
        if sys.argv[1] == "run":
            refuse(str(error))
        else:
            annotate("error", str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
