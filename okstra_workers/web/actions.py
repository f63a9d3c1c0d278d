"""What the forms do."""

import json
from collections.abc import Callable

from starlette.responses import Response

from okstra_workers.jobs.reading import parse_job, parse_job_bytes
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.model.job import Job
from okstra_workers.web.rendering import redirect, url
from okstra_workers.web.runs import run_page
from okstra_workers.web.sessions import new_key
from okstra_workers.web.visits import Visit


def submit_form(visit: Visit, error: OkstraError | None = None, submitted: str | None = None) -> Response:
    whole = "job" in visit.form or visit.query("as") == "job"
    return visit.show("submit.html", error, whole=whole, once=new_key(), submitted=submitted)


def submit(visit: Visit) -> Response:
    # A second click on the same form gives the same run.
    key = digest_of(json.dumps(sorted(visit.form.items()))) if visit.form.get("once") else None
    try:
        run_id = visit.operations.submit(_job(visit), idempotency_key=key)
    except OkstraError as error:
        return submit_form(visit, error)
    if visit.session.may("read"):
        return redirect(url("runs", run_id))
    return submit_form(visit, submitted=run_id)


def _job(visit: Visit) -> Job:
    form = visit.form
    if "job" in form:
        return parse_job_bytes(form["job"].encode())
    repo, budget = form.get("repo", "").strip(), visit.amount("budget")
    fields = {
        "criteria": [line.strip() for line in form.get("criteria", "").splitlines() if line.strip()],
        "workspace": repo and {"repo": repo},
        "access": form.get("access"),
        "budget": budget and {"usd": budget},
        "approve": form.get("approve"),
        "clarifications": form.get("clarifications"),
    }
    return parse_job(
        {"task": form.get("task", "")} | {name: value for name, value in fields.items() if value}
    )


def _control(visit: Visit, act: Callable[[], None]) -> Response:
    try:
        act()
    except InvalidInput as error:
        if not visit.session.may("read"):
            raise
        return run_page(visit, visit.operations.summary(visit.run_id), error)
    return redirect(url("runs", visit.run_id))


def cancel(visit: Visit) -> Response:
    return _control(visit, lambda: visit.operations.cancel(visit.run_id))


def resume(visit: Visit) -> Response:
    return _control(visit, lambda: visit.operations.resume(visit.run_id, visit.amount("budget")))


def approve(visit: Visit) -> Response:
    return _control(visit, lambda: visit.operations.approve(visit.run_id))


def answer(visit: Visit) -> Response:
    answers = {
        name.removeprefix(prefix): value.strip()
        for prefix in ("choice:", "text:")  # Own words win over a ticked option.
        for name, value in visit.form.items()
        if name.startswith(prefix) and value.strip()
    }
    assume = "assume" in visit.form
    return _control(visit, lambda: visit.operations.answer(visit.run_id, answers, assume=assume))


def drain(visit: Visit) -> Response:
    visit.operations.drain(visit.form.get("name", ""))
    return redirect("/fleet")
