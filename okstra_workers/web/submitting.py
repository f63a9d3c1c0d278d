"""The submit form, and starting a run from a page."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

from starlette.responses import Response

from okstra_workers.config.urls import is_allowed, is_loopback
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job, as_workspace
from okstra_workers.model.pins import Caller
from okstra_workers.service.job_reading import read_job
from okstra_workers.web.amounts import usd_in
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import url
from okstra_workers.web.sessions import new_key

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


def submit_form(request: PageRequest) -> Response:
    whole = "job" in request.form or request.query("as") == "job"
    once = request.form.get("once") or new_key()
    return request.show("submit.html", whole=whole, once=once, caller=_caller(request))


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
    key = digest_of(json.dumps(sorted(request.form.items()))) if request.form.get("once") else None
    run_id = request.operations.as_caller(_caller(request)).submit(job, idempotency_key=key, attended=False)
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
        if caller.token is None:
            folder = os.path.abspath(os.path.expanduser(repo))  # noqa: PTH100, PTH111 (these never raise)
            if not os.path.isdir(folder):  # noqa: PTH112
                raise InvalidInput(f"There is no folder {folder}. Give a folder's whole path, or a git URL.")
            if not ref:
                return {"path": folder}
            repo = folder
        if not (repo.startswith("/") and _may_fetch(repo := Path(repo).as_uri(), caller)):
            raise InvalidInput(
                "This server does not read its own folders for you. Give a git URL that api.allowed_repos "
                "permits, or send the folder with `okstra-workers run --workspace FOLDER`."
            )
    return {"repo": repo} | ({"ref": ref} if ref else {})


def _may_fetch(repo: str, caller: Caller) -> bool:
    return caller.token is None or is_allowed(repo, caller.allowed_repos or ())


def _caller(request: PageRequest) -> Caller:
    """The user of a private fleet may name their own folders, but only from the machine that has them."""
    http, identity = request.http, request.session.identity
    if not identity.at_home or not http.client or any(name in http.headers for name in _PROXY_HEADERS):
        return identity.caller
    try:
        named = [f"//{http.headers.get('host', '')}", *http.headers.getlist("origin")]
        hosts = [http.client.host, *(urlsplit(address).hostname or "" for address in named)]
    except ValueError:
        return identity.caller
    return identity.at_home if all(map(is_loopback, hosts)) else identity.caller
