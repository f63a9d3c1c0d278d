"""The operations over HTTP."""

import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from okstra_workers.config.masking import masked_data, masked_job
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.attachments import name_of, read_attachment
from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.job import Attachment, Job, access_of, has_gates
from okstra_workers.model.labels import pair_text
from okstra_workers.model.listings import (
    MAX_FILE_BYTES,
    FileRecord,
    FleetStatus,
    Page,
    RunQuery,
    RunReference,
    SnapshotExcerpt,
    SpendRow,
)
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.model.pins import reach_of
from okstra_workers.model.receipt import (
    AttemptLog,
    AttemptRecord,
    Event,
    ProposedPlan,
    Receipt,
    Summary,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript
from okstra_workers.model.uploads import OpenUpload, SentJob, SentSnapshot
from okstra_workers.service.applying import remember_folder, uploaded_folder
from okstra_workers.service.remote_requests import Reply, Requests
from okstra_workers.service.remote_uploads import RemoteUpload
from okstra_workers.workspace.folder import snapshot_folder
from okstra_workers.workspace.targets import target_of

_LONGEST_WAIT_SECONDS = 20
_BATCH_SECONDS = 0.2
_SHORT_PAGE = 50
_JSON = {"Content-Type": "application/json"}


def _path(kind: str, name: str) -> str:
    """No id is like these, and a URL that held one would name another route."""
    if not name.strip(".") or "/" in name or not name.isprintable():
        raise NotFound(f"There is no {kind} {name!r}.")
    return f"/{kind}s/{quote(name, safe='')}"


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _submission_headers(idempotency_key: str | None, traceparent: str | None) -> dict[str, str]:
    # With a key, a submission whose reply was lost can be sent again.
    key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidInput("An idempotency key must be printable ASCII, with no space at either end.")
    return _given(**_JSON, **{"Idempotency-Key": key}, traceparent=traceparent)


def _as_text(job: Job) -> str:
    return masked_job(job).model_dump_json(exclude_unset=True, exclude_none=True)


def _with_digests(job: Job, contents: Mapping[str, bytes]) -> Job:
    """In place of its paths. The server works out the workspace's from its snapshot."""
    workspace = job.workspace
    if workspace and workspace.path:
        workspace = workspace.model_copy(update={"path": None, "digest": digest_of(b"")})
    attachments = [
        Attachment(name=name_of(item), digest=digest_of(contents[item.path])) if item.path else item
        for item in job.attachments
    ]
    changed = {"workspace": workspace, "attachments": attachments}
    return job.model_copy(update={name: value for name, value in changed.items() if value})


class RemoteOperations:
    def __init__(self, url: str, token: str | None = None, settings: Settings | None = None) -> None:
        self._requests = Requests(url, token)
        self._settings = settings or Settings()

    def submit(self, job: Job, *, idempotency_key: str | None = None, traceparent: str | None = None) -> str:
        headers = _submission_headers(idempotency_key, traceparent)
        contents = {item.path: masked_data(read_attachment(item)) for item in job.attachments if item.path}
        text, spec = _as_text(_with_digests(job, contents)), job.workspace

        def finish(path: str, body: str) -> str:
            for content in contents.values():
                self.upload(content)
            return self._post(RunReference, path, repeatable=True, content=body, headers=headers).run_id

        if not (spec and spec.path):
            run_id = finish("/runs", text)
            if job.revises and (folder := uploaded_folder(self._settings.state_dir, job.revises)):
                remember_folder(self._settings.state_dir, run_id, folder)
            return run_id
        opened, state_dir = self._open_upload(text), self._settings.state_dir
        with RemoteUpload(self._requests, opened.upload_id) as upload:
            pin = snapshot_folder(
                spec,
                opened.max_workspace_mb,
                upload,
                job.protected_paths,
                for_gates=has_gates(job),
                cache_dir=state_dir / "workspaces",
                reach=reach_of(job),
            )
            pinned = {name: getattr(pin, name) for name in SentSnapshot.model_fields if name != "target"}
            snapshot = SentSnapshot(**pinned, target=target_of(Path(spec.path)))
            run_id = finish(f"{upload.path}/runs", SentJob(job=text, snapshot=snapshot).model_dump_json())
        if access_of(job) == "write":
            remember_folder(state_dir, run_id, spec.path)
        return run_id

    def _open_upload(self, job: str) -> OpenUpload:
        try:
            return self._post(OpenUpload, "/uploads", repeatable=True, content=job, headers=_JSON)
        except NotFound:
            raise InvalidInput(
                f"The server at {self._requests.url} is older than this client. Upgrade it."
            ) from None

    def upload(self, data: bytes) -> FileRecord:
        if len(data) > MAX_FILE_BYTES:  # The server would hang up in mid-upload, which looks like an outage.
            raise InvalidInput(
                f"The API takes files of up to {MAX_FILE_BYTES // 2**20} MB, and this one has "
                f"{len(data) / 2**20:.1f}. Split it, or compress it."
            )
        headers = {"Content-Type": "application/octet-stream"}
        return self._post(FileRecord, "/files", repeatable=True, content=data, headers=headers)

    def runs(self, query: RunQuery) -> Page[Summary]:
        labels = [pair_text(*label) for label in query.labels.items()]
        filters = query.model_dump(mode="json", exclude={"labels"})
        return self._get(Page[Summary], "/runs", label=labels, **filters)

    def summary(self, run_id: str) -> Summary:
        return self._get(Summary, _path("run", run_id))

    def receipt(self, run_id: str) -> Receipt:
        return self._get(Receipt, _path("run", run_id) + "/receipt")

    def overview(self, run_id: str, *, brief: bool = False) -> Receipt:
        return self._get(Receipt, _path("run", run_id) + "/overview", brief=brief or None)

    def packets(
        self,
        run_id: str,
        cursor: str | None = None,
        limit: int = 100,
        *,
        status: str | None = None,
        search: str | None = None,
        failures_first: bool = False,
    ) -> PacketPage:
        wanted = {"status": status or None, "search": search or None, "failuresFirst": failures_first or None}
        return self._get(PacketPage, _path("run", run_id) + "/packets", cursor=cursor, limit=limit, **wanted)

    def attempts(self, run_id: str, cursor: str | None = None, limit: int = 100) -> Page[AttemptRecord]:
        return self._get(Page[AttemptRecord], _path("run", run_id) + "/attempts", cursor=cursor, limit=limit)

    def evaluation(self, run_id: str) -> Evaluation:
        return self._get(Evaluation, _path("run", run_id) + "/evaluation")

    def attempt_log(self, run_id: str, attempt_id: str) -> AttemptLog:
        return self._get(AttemptLog, _path("run", run_id) + _path("attempt", attempt_id) + "/log")

    def transcript(
        self,
        run_id: str,
        attempt_id: str,
        *,
        after: int | None = None,
        before: int | None = None,
        texts: bool = False,
    ) -> Transcript:
        path = _path("run", run_id) + _path("attempt", attempt_id) + "/transcript"
        return self._get(Transcript, path, after=after, before=before, texts=texts)

    def attempt_stream(self, run_id: str, attempt_id: str) -> Iterator[str]:
        path = _path("run", run_id) + _path("attempt", attempt_id) + "/stream"
        return iter([self._requests.send("GET", path, repeatable=True).decode(errors="replace")])

    def snapshot(self, run_id: str) -> SnapshotExcerpt:
        return self._get(SnapshotExcerpt, _path("run", run_id) + "/snapshot")

    def events(self, run_id: str, after: str | None = None, wait: float = 0) -> list[Event]:
        seconds = round(min(max(wait, 0), _LONGEST_WAIT_SECONDS), 3)
        return self._get(list[Event], _path("run", run_id) + "/events", after=after, wait=seconds)

    def await_change(self, run_id: str, mark: str | None, wait: float) -> str | None:
        """The mark is the last event's id."""
        deadline = time.monotonic() + min(wait, _LONGEST_WAIT_SECONDS)
        while page := self.events(run_id, mark, deadline - time.monotonic()):
            mark = page[-1].event_id
            if any(event.type == "ended" for event in page) or time.monotonic() >= deadline:
                break
            if len(page) < _SHORT_PAGE:
                time.sleep(_BATCH_SECONDS)  # A request for each event would use up the token's rate.
        return mark

    def cancel(self, run_id: str) -> None:
        self._post(Summary, _path("run", run_id) + "/cancel")

    def resume(self, run_id: str, budget_usd: float | None = None) -> None:
        self._post(Summary, _path("run", run_id) + "/resume", json=_given(budgetUsd=budget_usd))

    def tell(self, run_id: str, text: str, packet_id: str | None = None) -> Told:
        return self._post(Told, _path("run", run_id) + "/tell", json=_given(text=text, packetId=packet_id))

    def diff(self, run_id: str) -> WorkSoFar:
        return self._get(WorkSoFar, _path("run", run_id) + "/diff")

    def answer(self, run_id: str, answers: Mapping[str, str], *, assume: bool = False) -> None:
        body = {"answers": dict(answers), "assume": assume}
        self._post(Summary, _path("run", run_id) + "/answer", json=body)

    def approve(self, run_id: str, plan: ProposedPlan | None = None) -> None:
        body = {"plan": plan.model_dump(mode="json", exclude_none=True)} if plan else {}
        self._post(Summary, _path("run", run_id) + "/approve", json=body)

    def refuse(self, run_id: str) -> None:
        self._post(Summary, _path("run", run_id) + "/refuse")

    def deliver(
        self,
        run_id: str,
        *,
        follow: bool = False,
        draft: bool = False,
        base: str | None = None,
        branch: str | None = None,
        review: int | None = None,
        together: bool = False,
        force: bool = False,
        approve: bool = False,
    ) -> Summary:
        path = _path("run", run_id) + "/deliver"
        flags = {"follow": follow, "draft": draft, "together": together, "force": force}
        body = _given(base=base, branch=branch, review=review) | {name: True for name in flags if flags[name]}
        if body or not approve:
            summary = self._post(Summary, path, json=body)
        return self.approve_workflows(run_id) if approve else summary

    def approve_workflows(self, run_id: str) -> Summary:
        return self._post(Summary, _path("run", run_id) + "/deliver/approve")

    def abandon(self, attempt_id: str, reason: str) -> str:
        path = _path("attempt", attempt_id) + "/abandon"
        return self._post(RunReference, path, json={"reason": reason}).run_id

    def workers(self) -> list[WorkerRecord]:
        return self._get(list[WorkerRecord], "/workers")

    def drain(self, name: str) -> list[WorkerRecord]:
        return self._post(list[WorkerRecord], "/workers/drain", json={"name": name})

    def accounts(self) -> list[AccountRecord]:
        return self._get(list[AccountRecord], "/accounts")

    def resume_account(self, name: str) -> list[AccountPause]:
        return self._post(list[AccountPause], "/accounts/resume", json={"name": name})

    def fleet(self) -> FleetStatus:
        return self._get(FleetStatus, "/fleet")

    def spend(self, days: int = 30) -> list[SpendRow]:
        return self._get(list[SpendRow], "/spend", days=days)

    def close(self) -> None:
        self._requests.close()

    def _get(self, kind: type[Reply], path: str, **query: Any) -> Reply:
        return self._requests.parsed(
            kind, self._requests.send("GET", path, repeatable=True, params=_given(**query))
        )

    def _post(self, kind: type[Reply], path: str, *, repeatable: bool = False, **parts: Any) -> Reply:
        return self._requests.parsed(kind, self._requests.send("POST", path, repeatable=repeatable, **parts))
