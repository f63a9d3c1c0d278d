"""The dashboard's routes, each with the scope that it needs."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from okstra_workers.model.errors import OkstraError
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web import actions, attempts, diffs, lists, runs, spending, work
from okstra_workers.web.access import JOB_FORM, Access
from okstra_workers.web.pages import error_page
from okstra_workers.web.rendering import static_file


def create_dashboard(operations: DirectOperations, tokens: Authenticator) -> Starlette:
    access = Access(operations, tokens)
    guard, post, run = access.guard, ["POST"], "/runs/{run_id}"
    routes = [
        Route("/static/{name}", static_file),
        Route("/sign-in", access.sign_in, methods=["GET", "POST"]),
        Route("/sign-out", access.sign_out, methods=post),
        Route("/", guard(lists.runs, "read")),
        Route("/fleet", guard(lists.fleet, "read")),
        Route("/spend", guard(spending.spend, "read")),
        Route(run, guard(runs.run, "read")),
        Route(run + "/output", guard(runs.output, "read")),
        Route(run + "/data", guard(runs.data, "read")),
        Route(run + "/all/{part}", guard(runs.part, "read")),
        Route(run + "/gates/{attempt_id}", guard(runs.gate, "read")),
        Route(run + "/patch", guard(diffs.diff_file, "read")),
        Route(run + "/diff", guard(diffs.diff, "read")),
        Route(run + "/diff/download", guard(diffs.diff_file, "read")),
        Route(run + "/packets/{place:int}", guard(work.packet, "read")),
        Route(run + "/attempts/{attempt_id}", guard(attempts.attempt, "read")),
        Route(run + "/attempts/{attempt_id}/stream", guard(attempts.stream, "read")),
        Route("/submit", guard(actions.submit_form, "submit")),
        Route("/submit", guard(actions.submit, "submit", JOB_FORM), methods=post),
        Route(run + "/cancel", guard(actions.cancel, "control"), methods=post),
        Route(run + "/resume", guard(actions.resume, "control"), methods=post),
        Route(run + "/answer", guard(actions.answer, "control"), methods=post),
        Route(run + "/approve", guard(actions.approve, "control"), methods=post),
        Route(run + "/refuse", guard(actions.refuse, "control"), methods=post),
        Route(run + "/tell", guard(actions.tell, "control"), methods=post),
        Route(run + "/revise", guard(actions.revise, "submit"), methods=post),
        Route(run + "/deliver", guard(actions.deliver, "submit"), methods=post),
        Route(run + "/deliver/approve", guard(actions.approve_workflows, "control"), methods=post),
        Route("/fleet/resume", guard(actions.resume_account, "admin"), methods=post),
        Route("/fleet/drain", guard(actions.drain, "admin"), methods=post),
    ]
    return Starlette(routes=routes, exception_handlers={OkstraError: _refuse, HTTPException: _refuse})


def _refuse(_: Request, error: Exception) -> Response:
    return error_page(error)
