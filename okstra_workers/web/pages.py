"""What a page is given, and how it shows a refusal."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from markupsafe import escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from okstra_workers.model import errors
from okstra_workers.service.direct import DirectOperations
from okstra_workers.web.cookies import leave_word
from okstra_workers.web.rendering import redirect, render, url
from okstra_workers.web.sessions import Session

_TITLES = {
    403: "Not allowed",
    404: "Not found",
    409: "Not possible now",
    422: "That did not work",
    429: "Over the limit",
    503: "The fleet is not available",
}
_LABELS = {
    "job": "Job, as YAML or JSON",
    "task": "Task",
    "criteria": "Criteria",
    "repo": "Repository",
    "check": "Check",
    "text": "Instruction",
    "budget": "Budget in USD",
    "revision budget": "Budget in USD",
    "base": "Base to merge into",
    "branch": "Branch to make",
}
_MOST_DIGITS = 9

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refusal:
    status: int
    summary: str
    problems: list[errors.Problem]
    seconds: int = 0
    """For how long it holds, if that is known."""

    @property
    def title(self) -> str:
        return _TITLES.get(self.status) or HTTPStatus(self.status).phrase

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, HTTPException):
            summary = "There is no such page." if error.status_code == 404 else error.detail
            return cls(error.status_code, summary, [])
        status, _ = errors.http_answer(error) or (500, "")
        if isinstance(error, errors.InvalidInput):
            return cls(status, error.summary, error.problems)
        if isinstance(error, errors.Unreachable):
            _log.warning("%s", error)  # It names an address, which is not a visitor's business.
            return cls(
                status, "The ledger or the store does not answer. Try again. The log has the cause.", []
            )
        return cls(status, str(error), [], math.ceil(getattr(error, "retry_after", None) or 0))


def _refusing(template: str, error: Exception | None, /, **context: Any) -> Response:
    refusal = Refusal.of(error) if error else None
    response = render(template, refusal.status if refusal else 200, refusal=refusal, **context)
    if refusal and refusal.seconds:
        response.headers["Retry-After"] = str(refusal.seconds)
    return response


def error_page(error: Exception, session: Session | None = None, notice: str = "") -> Response:
    return _refusing("error.html", error, session=session, notice=notice)


def page_of(action: str) -> str:
    """The address of the page whose form goes to that one."""
    _, first, *rest = action.split("/")
    return url(first, *rest[:1]) if first == "runs" else url(first) if first in ("fleet", "submit") else "/"


def refuse(request: Request, error: Exception) -> Response:
    """For what no route has dealt with. A refused action's address, opened again, leads to its page."""
    if isinstance(error, HTTPException) and error.status_code == 405 and request.method in ("GET", "HEAD"):
        return redirect(page_of(request.url.path))
    return error_page(error)


def _typed(form: Mapping[str, str]) -> dict[str, str]:
    """The label of each field that holds a person's own text, by the field's name."""
    labels = {
        name: f"Answer to {name[5:]}" if name.startswith("text:") else _LABELS.get(name) for name in form
    }
    return {name: label for name, label in labels.items() if label and form[name].strip()}


def shows_text_of(page: Response, form: Mapping[str, str]) -> bool:
    """A run that has moved on may no longer have the form."""
    body = bytes(page.body)
    return all(f'name="{escape(name)}"'.encode() in body for name in _typed(form))


def unsent_page(
    request: Request,
    session: Session | None,
    form: Mapping[str, str],
    error: Exception | None,
    notice: str = "",
) -> Response:
    """A form by itself, for when its own page cannot be shown with it."""
    key = session.form_key if session else form.get("form_key", "")
    fields = {name: value for name, value in form.items() if name != "form_key"}
    context = {"form": fields, "labels": _typed(form), "key": key, "notice": notice}
    where = {"action": request.url.path, "back": page_of(request.url.path)}
    return _refusing("unsent.html", error, session=session, **context, **where)


@dataclass(frozen=True)
class PageRequest:
    """One request by someone who may make it."""

    http: Request
    session: Session
    operations: DirectOperations
    """As the signed-in caller."""
    form: Mapping[str, str]
    error: errors.OkstraError | None = None
    """Why the form was refused, when its page is shown again."""
    notice: str = ""

    @property
    def run_id(self) -> str:
        return str(self.http.path_params["run_id"])

    def query(self, name: str) -> str:
        return self.http.query_params.get(name, "").strip()

    def number(self, name: str) -> int | None:
        text = self.query(name)
        if text and not (text.isdecimal() and len(text) <= _MOST_DIGITS):
            raise errors.InvalidInput(f"'{name}' in the address must be a whole number, such as 1.")
        return int(text) if text else None

    def show(self, template: str, error: errors.OkstraError | None = None, /, **context: Any) -> Response:
        """With an error, the page comes back with the reasons, and with what was typed."""
        shared = {"session": self.session, "form": self.form, "notice": self.notice}
        if self.http.method == "POST":
            shared["address"] = page_of(self.http.url.path)
        return _refusing(template, error or self.error, **shared | context)

    def done(self, message: str, address: str = "") -> Response:
        """Leads to the form's page, or to `address`, which then says that the action was done."""
        address = (address or page_of(self.http.url.path)) if self.session.may("read") else self.session.home
        response = redirect(address)
        leave_word(self.http, response, self.session, address, message)
        return response
