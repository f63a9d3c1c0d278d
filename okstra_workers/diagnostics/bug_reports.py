"""Failures grouped across runs, and what may be shared of them: the bundle, and drafts of issues."""

import io
import json
import platform
import zipfile
from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version
from typing import Literal

from okstra_workers.model.base import Document, digest_of

Source = Literal["attempt", "run", "audit"]
Cause = Literal["defect", "setup", "service", "work"]
_RECURRING_RUNS = 2


class ErrorFacts(Document):
    """All that may leave the machine: each field is a count, a time or words of a fixed list."""

    signature: str
    source: Source
    code: str
    runtime: str | None = None
    cause: Cause
    pattern: str
    """The scrubbed message."""
    count: int
    runs: int
    first_seen: datetime
    last_seen: datetime


class ErrorGroup(ErrorFacts):
    message: str
    """The latest, with secrets masked."""
    last_run_id: str
    remedy: str

    def facts(self) -> ErrorFacts:
        return ErrorFacts(**{name: getattr(self, name) for name in ErrorFacts.model_fields})


class IssueDraft(Document):
    signature: str
    title: str
    body: str
    comment: str
    """What is sent instead, where the issue exists."""
    sighting: str
    """Stands in both texts, and changes only when the defect is seen again."""
    last_seen: datetime


def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("okstra-workers", "celery", "redis")}
    return packages | {"python": platform.python_version(), "system": platform.system()}


def bundle(errors: Iterable[ErrorFacts]) -> bytes:
    allowed = set(ErrorFacts.model_fields)
    content = {
        "schemaVersion": "okstra.errors.v1",
        "versions": _versions(),
        "errors": [facts.model_dump(mode="json", include=allowed) for facts in errors],
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("errors.json", json.dumps(content, indent=2) + "\n")
    return archive.getvalue()


def drafts(errors: Iterable[ErrorFacts]) -> list[IssueDraft]:
    return [_draft(facts) for facts in errors if facts.cause == "defect" and facts.runs >= _RECURRING_RUNS]


def signature_line(signature: str) -> str:
    return f"Signature: {signature}"


def _draft(facts: ErrorFacts) -> IssueDraft:
    sighting = "Sighting: " + digest_of(f"{facts.signature} {facts.last_seen.isoformat()}")[-12:]
    where = f"{facts.source}, {facts.runtime} runtime" if facts.runtime else facts.source
    seen = (
        f"{facts.count} times in {facts.runs} runs, "
        f"from {facts.first_seen:%Y-%m-%d} to {facts.last_seen:%Y-%m-%d}."
    )
    versions = "Versions: " + ", ".join(f"{name} {number}" for name, number in _versions().items())
    message = ["The message, with `_` for what was removed:", f"    {facts.pattern}"] if facts.pattern else []
    body = [f"`{facts.code}` ({where}) was seen {seen}", *message, versions, signature_line(facts.signature)]
    return IssueDraft(
        signature=facts.signature,
        title=f"{facts.code} ({where}): {facts.pattern[:70]}".rstrip(": _"),
        body="\n\n".join([*body, sighting]),
        comment="\n\n".join([f"Seen again: {seen}", versions, sighting]),
        sighting=sighting,
        last_seen=facts.last_seen,
    )
