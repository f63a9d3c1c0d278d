"""The submit form, and starting a run from a page."""

import json
import os
from pathlib import Path

from starlette.responses import Response

from okstra_workers.config.urls import is_allowed
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job, as_workspace
from okstra_workers.model.pins import Caller
from okstra_workers.service.job_reading import read_job
from okstra_workers.web.amounts import usd_in
from okstra_workers.web.cookies import FOLDER_COOKIE, set_cookie
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import redirect, url
from okstra_workers.web.sessions import is_same, new_key


def submit_form(request: PageRequest) -> Response:
    if is_same(request.query("key"), key := _folder_key(request)):
        response = redirect("/submit")
        set_cookie(request.http, response, FOLDER_COOKIE, key)
        return response
    whole = "job" in request.form or request.query("as") == "job"
    once = request.form.get("once") or new_key()
    return request.show("submit.html", whole=whole, once=once, caller=_caller(request), is_up=bool(key))


def submit(request: PageRequest) -> Response:
    form = request.form
    if "job" in form:
        return start(request, read_job(form["job"].encode()), "The job")
    budget, check = usd_in(form.get("budget", "")), _lines(form.get("check", ""))
    workspace = _workspace(form.get("repo", "").strip(), form.get("ref", "").strip(), _caller(request))
    if not workspace and (check or form.get("access") in ("read", "write")):
        raise InvalidInput("A check, or access to files, needs a repository. Give one, or leave those out.")
    fields = {
        "criteria": _lines(form.get("criteria", "")),
        "workspace": workspace,
        "check": check,
        "access": form.get("access") or (check and "write"),  # Who gives a check wants a patch.
        "budget": budget and {"usd": budget},
        "approve": form.get("approve"),
        "clarifications": form.get("clarifications"),
    }
    given = {name: value for name, value in fields.items() if value}
    return start(request, read_job({"task": form.get("task", "")} | given), "The task")


def start(request: PageRequest, job: Job, what: str) -> Response:
    # A second click on the same form gives the same run.
    fields = sorted(item for item in request.form.items() if item[0] != "form_key")
    key = digest_of(json.dumps(fields)) if request.form.get("once") else None
    # A whole job is taken as the API takes it.
    operations = (
        request.operations if "job" in request.form else request.operations.as_caller(_caller(request))
    )
    run_id = operations.submit(job, idempotency_key=key)
    unseen = "" if request.session.may("read") else " Following it needs a token with the scope 'read'."
    return request.done(f"{what} was submitted as run {run_id}.{unseen}", url("runs", run_id))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _workspace(repo: str, ref: str, caller: Caller) -> dict[str, str]:
    """`repo` is a URL or a folder, as on the command line."""
    if not repo:
        if ref:
            raise InvalidInput("A branch, tag or commit needs a repository. Give one, or leave both out.")
        return {}
    if as_workspace(repo) == {"path": repo}:
        if caller.names_folders:
            repo = _folder(repo)
            if not ref:
                return {"path": repo}
        if not (repo.startswith("/") and _may_fetch(repo := Path(repo).as_uri(), caller)):
            raise InvalidInput(
                "This browser may not name the server's folders. Under `up`, open the link that it printed "
                'beside "Submit a folder", and send this form again. Or give a git URL that '
                "api.allowed_repos permits, or send the folder with `okstra-workers run --workspace FOLDER`."
            )
    return {"repo": repo} | ({"ref": ref} if ref else {})


def _folder(typed: str) -> str:
    folder = f"{Path.home()}{typed[1:]}" if typed.partition("/")[0] == "~" else typed
    if not folder.startswith("/"):
        raise InvalidInput(f"'{typed}' is no whole path or git URL. Give a path that starts with / or ~/.")
    if not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        raise InvalidInput(f"There is no folder {folder}. Give a folder's whole path, or a git URL.")
    if Path.home().resolve().is_relative_to(found := Path(folder).resolve()):
        raise InvalidInput(f"{found} holds all of your home folder. Give the folder of one project.")
    return str(found)


def _may_fetch(repo: str, caller: Caller) -> bool:
    return caller.allowed_repos is None or is_allowed(repo, caller.allowed_repos)


def _folder_key(request: PageRequest) -> str:
    """What `up` printed for the user who started it. Without `up` it is empty, which nothing matches."""
    return getattr(request.http.app.state, "folder_key", "")


def _caller(request: PageRequest) -> Caller:
    """With the key, one may name any workspace. No address or header could tell a visitor from a proxy."""
    caller = request.session.identity.caller
    if not is_same(request.http.cookies.get(FOLDER_COOKIE, ""), _folder_key(request)):
        return caller
    return caller.model_copy(update={"names_folders": True, "allowed_repos": caller.allowed_repos or None})
