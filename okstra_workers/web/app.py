"""The dashboard's routes, each with the scope that it needs."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route

from okstra_workers.model.errors import OkstraError
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web import actions, attempts, diffs, lists, runs, spending, submitting, work
from okstra_workers.web.access import Access
from okstra_workers.web.form_bodies import JOB_FORM
from okstra_workers.web.pages import refuse
from okstra_workers.web.rendering import static_file


def create_dashboard(operations: DirectOperations, tokens: Authenticator) -> Starlette:
    access = Access(operations, tokens)
    guard, form, post, run = access.guard, access.form, ["POST"], "/runs/{run_id}"
    routes = [
        Route("/static/{name}", static_file),
        Route("/sign-in", access.sign_in, methods=["GET", "POST"]),
        Route("/sign-out", access.sign_out, methods=post),
        Route("/", guard(lists.runs, "read", live=True)),
        Route("/fleet", guard(lists.fleet, "read", live=True)),
        Route("/spend", guard(spending.spend, "read", live=True)),
        Route(run, guard(runs.run, "read", live=True)),
        Route(run + "/output", guard(runs.output, "read")),
        Route(run + "/data", guard(runs.data, "read")),
        Route(run + "/all/{part}", guard(runs.part, "read")),
        Route(run + "/gates/{attempt_id}", guard(runs.gate, "read")),
        Route(run + "/patch", guard(diffs.diff_file, "read")),
        Route(run + "/diff", guard(diffs.diff, "read", live=True)),
        Route(run + "/packets/{place:int}", guard(work.packet, "read", live=True)),
        Route(run + "/attempts/{attempt_id}", guard(attempts.attempt, "read", live=True)),
        Route(run + "/attempts/{attempt_id}/stream", guard(attempts.stream, "read")),
        Route("/submit", guard(submitting.submit_form, "submit")),
        Route("/submit", form(submitting.submit, "submit", submitting.submit_form, JOB_FORM), methods=post),
        Route(run + "/cancel", form(actions.cancel, "control", runs.run), methods=post),
        Route(run + "/resume", form(actions.resume, "control", runs.run), methods=post),
        Route(run + "/answer", form(actions.answer, "control", runs.run), methods=post),
        Route(run + "/approve", form(actions.approve, "control", runs.run), methods=post),
        Route(run + "/refuse", form(actions.refuse, "control", runs.run), methods=post),
        Route(run + "/tell", form(actions.tell, "control", runs.run), methods=post),
        Route(run + "/revise", form(actions.revise, "submit", runs.run), methods=post),
        Route(run + "/deliver", form(actions.deliver, "submit", runs.run), methods=post),
        Route(run + "/deliver/approve", form(actions.approve_workflows, "control", runs.run), methods=post),
        Route("/fleet/resume", form(actions.resume_account, "admin", lists.fleet), methods=post),
        Route("/fleet/drain", form(actions.drain, "admin", lists.fleet), methods=post),
    ]
    return Starlette(routes=routes, exception_handlers={OkstraError: refuse, HTTPException: refuse})
