"""A commit's checks on GitHub. Check runs and commit statuses are two separate systems."""

import re
from typing import Any, Literal

from okstra_workers.forges.http import Api
from okstra_workers.model.forge import UNREADABLE, ForgeCheck

_LOG_BYTES = 256 * 1024
_PASSED = ("success", "neutral", "skipped")
_FAILED = ("failure", "error", "timed_out", "startup_failure")
_UNDECIDED = ("cancelled", "stale", "action_required", "waiting")
"""They say nothing about the code, and may stay so for ever."""
_NOISE = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*[A-Za-z]", re.M)


def checks_of(api: Api, repo: str, commit: str) -> list[ForgeCheck]:
    statuses = _listed(api, f"{repo}/commits/{commit}/status", "statuses")
    runs = _check_runs(api, repo, commit)
    if runs is None:
        # A fine-grained token cannot be given check runs. It can be given those of Actions, as jobs.
        runs = _jobs(api, repo, commit)
    found = [*(_of_run(run) for run in runs or ()), *(_of_status(status) for status in statuses or ())]
    if any(check.state == "failed" for _, check in found):
        # Such as the rest of a matrix, which is cancelled by the first failure: nobody should wait for it.
        found = [(outcome, check) for outcome, check in found if outcome not in _UNDECIDED]
    elif needed := [
        name for name, got in (("Checks or Actions", runs), ("Commit statuses", statuses)) if got is None
    ]:
        fix = f"The token may not read every check. Give it read access to {', and to '.join(needed)}."
        found.append(("", ForgeCheck(id=UNREADABLE, name="checks", state="pending", summary=fix)))
    return [check for _, check in found]


def log_of(api: Api, repo: str, check: ForgeCheck) -> str:
    kind, _, number = check.id.partition(":")
    if kind == "job" and (log := api.tail(f"{repo}/actions/jobs/{int(number)}/logs", _LOG_BYTES)):
        log = _NOISE.sub("", log)
        # What follows the last error is the runner's tidying up.
        before, error, after = log.rpartition("##[error]")
        return before + error + after.partition("Post job cleanup.")[0] if error else log
    if kind not in ("job", "run"):
        return ""
    run = api.request("GET", f"{repo}/check-runs/{int(number)}", allow=(403, 404))
    if run.status != 200:
        return ""
    output = run.json()["output"]
    notes = (
        api.get(f"{repo}/check-runs/{int(number)}/annotations", {"per_page": 100})
        if output["annotations_count"]
        else []
    )
    lines = [f"{note['path']}:{note['start_line']}: {note['message'] or note['title']}" for note in notes]
    return "\n".join(filter(None, [output["text"], *lines]))[-_LOG_BYTES:]


def _listed(api: Api, path: str, key: str, **query: str) -> list[Any] | None:
    """None if the token may not read them."""
    reply = api.request("GET", path, {**query, "per_page": 100}, allow=(403,))
    return None if reply.status == 403 else list(api.items(reply, key=key))


def _workflow_runs(api: Api, repo: str, commit: str) -> list[Any] | None:
    return _listed(api, f"{repo}/actions/runs", "workflow_runs", head_sha=commit)


def _newest(items: list[Any], key: Any) -> list[Any]:
    return list({key(item): item for item in sorted(items, key=lambda item: item["id"])}.values())


def _check_runs(api: Api, repo: str, commit: str) -> list[Any] | None:
    runs = _listed(api, f"{repo}/commits/{commit}/check-runs", "check_runs", filter="latest")
    if runs is None:
        return None

    def name(run: Any) -> tuple[object, ...]:
        return (run["app"] or {}).get("id"), run["name"]

    def suite(run: Any) -> object:
        return (run["check_suite"] or {}).get("id")

    if len(_newest(runs, name)) == len(runs):
        return runs
    # One name in two suites: a workflow that was started again, or two workflows that each have such a job.
    workflows = _workflow_runs(api, repo, commit)
    if workflows is None:
        return _newest(runs, lambda run: (name(run), suite(run)))
    origins = {each.get("check_suite_id"): (each["workflow_id"], each["event"]) for each in workflows}
    return _newest(runs, lambda run: (name(run), origins.get(suite(run))))


def _jobs(api: Api, repo: str, commit: str) -> list[Any] | None:
    workflows = _workflow_runs(api, repo, commit)
    if workflows is None:
        return None
    found = []
    for workflow in _newest(workflows, lambda each: (each["workflow_id"], each["event"])):
        jobs = _listed(api, f"{repo}/actions/runs/{workflow['id']}/jobs", "jobs", filter="latest") or []
        found += jobs
        # `news` sees only the workflow's end, and a job that waits for another is not listed yet.
        if not jobs or workflow["status"] != "completed":
            found.append(workflow)
    return found


def _state(outcome: str) -> Literal["pending", "passed", "failed"]:
    return "passed" if outcome in _PASSED else "failed" if outcome in _FAILED else "pending"


def _of_run(run: Any) -> tuple[str, ForgeCheck]:
    """A check run, a job (whose id is its check run's), or a whole workflow."""
    is_job = "run_id" in run or (run.get("app") or {}).get("slug") == "github-actions"
    kind = "workflow" if "workflow_id" in run else "job" if is_job else "run"
    outcome, output = run["conclusion"] or run["status"], run.get("output") or {}
    return outcome, ForgeCheck(
        id=f"{kind}:{run['id']}",
        name=run.get("name") or "workflow",
        state=_state(outcome),
        summary="\n".join(filter(None, [output.get("title"), output.get("summary")])) or outcome,
        url=run["html_url"],
    )


def _of_status(status: Any) -> tuple[str, ForgeCheck]:
    return status["state"], ForgeCheck(
        id=f"status:{status['id']}",
        name=status["context"],
        state=_state(status["state"]),
        summary=status["description"] or "",
        url=status["target_url"],
    )
