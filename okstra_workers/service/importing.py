"""Experimental: another tool's file where a job is expected, and the result files that its rows ask for.

The results' paths stay in this machine's state folder, not in the run: else a run that another made could
have `wait` write anywhere.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.imports import agentlas, okstra_jobs
from okstra_workers.jobs.reading import Source, read_source
from okstra_workers.model.base import Document
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Job
from okstra_workers.model.pins import AgentPin, Request
from okstra_workers.model.receipt import Failure, PacketRecord, Receipt
from okstra_workers.rules.staffing import pin_run
from okstra_workers.service.out_files import replace_file
from okstra_workers.service.staffing import roster_of, staff_of
from okstra_workers.views.cells import one_line


@dataclass
class Importer:
    load_settings: Callable[[], Settings]
    plan: Path | None = None
    results: dict[str, Path] = field(default_factory=dict)
    """Set by `convert`: by packet, the file that its handoff must be written to."""
    _took_plan: bool = False

    @cached_property
    def settings(self) -> Settings:
        return self.load_settings()

    def convert(self, source: Source) -> dict[str, Any] | None:
        """None for a file that is not another tool's."""
        data = source.tree.data
        if isinstance(data, dict) and "task" in data and "schemaVersion" not in data:
            return None
        if agentlas.is_agentlas(data):
            self._took_plan = True
            plan = read_source(self.plan, "plan") if self.plan else None
            return agentlas.convert(source, plan, lambda: self.roster)
        if okstra_jobs.is_jobs_file(data):
            fields, self.results = okstra_jobs.convert(source, self.settings)
            return fields
        return None

    def check(self, job: Job, say: Callable[[str], None]) -> None:
        """Refuse what cannot be honoured, and say what the import left out."""
        if self.plan and not self._took_plan:
            raise InvalidInput("--plan goes with an agentlas work order, and the job is none. Drop --plan.")
        for notice in job.imported.notices if job.imported else []:
            say(f"notice: {one_line(notice)}")
        if job.imported and job.imported.demands:
            self._check_demands(job, [demand.slot_id for demand in job.imported.demands])

    @cached_property
    def roster(self) -> Mapping[str, AgentPin]:
        return roster_of(self.settings)

    def _check_demands(self, job: Job, slots: list[str]) -> None:
        """The worker that starts the run checks again, with the fleet's roster too."""
        if not self.settings.models:
            message = "sets grants, and no model is configured here to show them on; add the models"
            raise InvalidInput("The work order is refused.", [Problem(f"slot '{s}'", message) for s in slots])
        staff = staff_of(self.settings)
        pin_run(Request(job=job, staff=staff), staff, {})


class _Record(Document):
    schema_version: Literal["okstra.result-files.v1"] = "okstra.result-files.v1"
    paths: dict[str, Path]


def _record_path(state_dir: Path, run_id: str) -> Path:
    return state_dir / "result-files" / f"{run_id}.json"


def check_result_paths(results: Mapping[str, Path], state_dir: Path) -> None:
    """Find out now, and not after the calls are paid for."""
    if not results:
        return
    problems = []
    for folder in dict.fromkeys(path.parent for path in [*results.values(), _record_path(state_dir, "")]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            reason = "is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
            problems.append(Problem(str(folder), str(reason)))
    if problems:
        raise InvalidInput("The results could not be written. Correct workerResultPath, or these:", problems)


def remember_result_paths(results: Mapping[str, Path], state_dir: Path, run_id: str) -> None:
    if results:
        replace_file(_record_path(state_dir, run_id), _Record(paths=dict(results)).model_dump_json().encode())


def write_results(receipt: Receipt, state_dir: Path, say: Callable[[str], None]) -> Receipt:
    """Write each completed row's result. Returns the receipt with every unwritten row failed."""
    try:
        paths = _Record.model_validate_json(_record_path(state_dir, receipt.run_id).read_bytes()).paths
    except OSError:
        return receipt  # not a jobs file's run, or not this machine's
    packets = [_written(packet, paths.get(packet.packet_id)) for packet in receipt.packets]
    done = sum(packet.status == "completed" for packet in packets)
    say(f"Wrote {done} of {len(paths)} result files.")
    errors = [new.error or "" for new, old in zip(packets, receipt.packets, strict=True) if new is not old]
    changes: dict[str, object] = {"packets": packets}
    if errors and receipt.status in ("passed", "unverified"):
        message = f"{errors[0]} Nothing is lost: put that right, and `wait {receipt.run_id}` writes it."
        failure = Failure(code=FailureCode.RESULT_UNWRITTEN, message=message, resumable=False)
        changes |= {"status": "failed", "failure": failure}
    return receipt.model_copy(update=changes)


def _written(packet: PacketRecord, path: Path | None) -> PacketRecord:
    if path is None or packet.status != "completed" or packet.handoff is None:
        return packet
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, packet.handoff.encode())
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        return packet.model_copy(update={"status": "failed", "error": message})
    return packet
