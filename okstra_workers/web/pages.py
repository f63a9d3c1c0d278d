"""What a page is given, and how it shows a refusal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from okstra_workers.model import errors
from okstra_workers.service.protocol import Operations
from okstra_workers.web.rendering import render
from okstra_workers.web.sessions import Session

_TITLES = {
    403: "Not allowed",
    404: "Not found",
    409: "Not possible now",
    422: "That did not work",
    429: "Over the limit",
    503: "The fleet is not available",
}
_MOST_DIGITS = 9


@dataclass(frozen=True)
class Refusal:
    status: int
    summary: str
    problems: list[errors.Problem]

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, HTTPException):
            summary = "There is no such page." if error.status_code == 404 else error.detail
            return cls(error.status_code, summary, [])
        status, _ = errors.http_answer(error) or (500, "")
        if isinstance(error, errors.InvalidInput):
            return cls(status, error.summary, error.problems)
        return cls(status, str(error), [])


def error_page(error: Exception, session: Session | None = None) -> Response:
    refusal = Refusal.of(error)
    title = _TITLES.get(refusal.status) or HTTPStatus(refusal.status).phrase
    response = render("error.html", refusal.status, refusal=refusal, title=title, session=session)
    if wait := getattr(error, "retry_after", None):
        response.headers["Retry-After"] = str(math.ceil(wait))
    return response


@dataclass(frozen=True)
class PageRequest:
    """One request by someone who may make it."""

    http: Request
    session: Session
    operations: Operations
    """As the signed-in caller."""
    form: Mapping[str, str]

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

    def amount(self, field: str) -> float | None:
        text = self.form.get(field, "").strip()
        try:
            amount = float(text) if text else None
        except ValueError:
            amount = math.nan
        if amount is not None and not 0 < amount < math.inf:
            raise errors.InvalidInput(f"The {field} must be a number above 0, such as 2.50.")
        return amount

    def show(self, template: str, error: errors.OkstraError | None = None, /, **context: Any) -> Response:
        """With `error`, the page comes back with the reasons, and with what was typed."""
        refusal = Refusal.of(error) if error else None
        status = refusal.status if refusal else 200
        return render(template, status, session=self.session, form=self.form, refusal=refusal, **context)
