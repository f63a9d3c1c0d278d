"""What the forms do."""

import json
from collections.abc import Callable

from starlette.responses import Response

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, OkstraError, OverLimit
from okstra_workers.model.job import Job
from okstra_workers.service.job_reading import read_job
from okstra_workers.service.protocol import revision_of
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import redirect, url
from okstra_workers.web.runs import run_page
from okstra_workers.web.sessions import new_key


def submit_form(
    request: PageRequest, error: OkstraError | None = None, submitted: str | None = None
) -> Response:
    whole = "job" in request.form or request.query("as") == "job"
    return request.show("submit.html", error, whole=whole, once=new_key(), submitted=submitted)


def submit(request: PageRequest) -> Response:
    try:
        run_id = request.operations.submit(_job(request), idempotency_key=_key_of(request))
    except OkstraError as error:
        return submit_form(request, error)
    if request.session.may("read"):
        return redirect(url("runs", run_id))
    return submit_form(request, submitted=run_id)


def _key_of(request: PageRequest) -> str | None:
    """A second click on the same form gives the same run."""
    return digest_of(json.dumps(sorted(request.form.items()))) if request.form.get("once") else None


def _job(request: PageRequest) -> Job:
    form = request.form
    if "job" in form:
        return read_job(form["job"].encode())
    repo, budget = form.get("repo", "").strip(), request.amount("budget")
    fields = {
        "criteria": [line.strip() for line in form.get("criteria", "").splitlines() if line.strip()],
        "workspace": repo and {"repo": repo},
        "access": form.get("access"),
        "budget": budget and {"usd": budget},
        "approve": form.get("approve"),
        "clarifications": form.get("clarifications"),
    }
    given = {name: value for name, value in fields.items() if value}
    return read_job({"task": form.get("task", "")} | given)


def _control(request: PageRequest, act: Callable[[], str | None]) -> Response:
    """`act` may give the id of another run to show next."""
    try:
        shown = act() or request.run_id
    except (InvalidInput, OverLimit) as error:
        if not request.session.may("read"):
            raise
        return run_page(request, request.operations.summary(request.run_id), error)
    return redirect(url("runs", shown))


def tell(request: PageRequest) -> Response:
    text, packet_id = request.form.get("text", ""), request.form.get("packet", "").strip() or None
    return _control(request, lambda: request.operations.tell(request.run_id, text, packet_id).run_id)


def revise(request: PageRequest) -> Response:
    def start() -> str:
        fields = revision_of(request.run_id, request.form.get("text", ""), request.amount("revision budget"))
        return request.operations.submit(read_job(fields), idempotency_key=_key_of(request))

    return _control(request, start)


def deliver(request: PageRequest) -> Response:
    form = request.form

    def ask() -> None:
        request.operations.deliver(
            request.run_id,
            follow="follow" in form,
            draft="draft" in form,
            base=form.get("base", "").strip() or None,
            branch=form.get("branch", "").strip() or None,
            together="together" in form,
            force="force" in form,
        )

    return _control(request, ask)


def approve_workflows(request: PageRequest) -> Response:
    return _control(request, lambda: request.operations.approve_workflows(request.run_id).run_id)


def cancel(request: PageRequest) -> Response:
    return _control(request, lambda: request.operations.cancel(request.run_id))


def resume(request: PageRequest) -> Response:
    return _control(request, lambda: request.operations.resume(request.run_id, request.amount("budget")))


def approve(request: PageRequest) -> Response:
    return _control(request, lambda: request.operations.approve(request.run_id))


def refuse(request: PageRequest) -> Response:
    return _control(request, lambda: request.operations.refuse(request.run_id))


def answer(request: PageRequest) -> Response:
    answers = {
        name.removeprefix(prefix): value.strip()
        for prefix in ("choice:", "text:")  # Own words win over a ticked option.
        for name, value in request.form.items()
        if name.startswith(prefix) and value.strip()
    }
    assume = "assume" in request.form
    return _control(request, lambda: request.operations.answer(request.run_id, answers, assume=assume))


def resume_account(request: PageRequest) -> Response:
    request.operations.resume_account(request.form.get("name", ""))
    return redirect("/fleet")


def drain(request: PageRequest) -> Response:
    request.operations.drain(request.form.get("name", ""))
    return redirect("/fleet")
