"""Experimental: recognising another tool's file where a job is expected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

from okstra_workers.cli import terminal
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import Source, read_source
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Job
from okstra_workers.model.pins import AgentPin

JOB_HELP = "A job file, YAML or JSON; - for stdin. Experimental: an agentlas work order or okstra jobs file."
DelegationPlan = Annotated[
    Path | None,
    typer.Option("--plan", metavar="FILE", help="Experimental: an agentlas work order's delegation plan."),
]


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
        from okstra_workers.jobs.imports import agentlas, okstra_jobs

        if agentlas.is_agentlas(data):
            self._took_plan = True
            plan = read_source(self.plan, "plan") if self.plan else None
            return agentlas.convert(source, plan, lambda: self.roster).fields
        if okstra_jobs.is_jobs_file(data):
            converted = okstra_jobs.convert(source, self.settings)
            self.results = converted.results
            return converted.fields
        return None

    def check(self, job: Job) -> None:
        """Refuse what cannot be honoured, and say what the import left out."""
        if self.plan and not self._took_plan:
            raise InvalidInput("--plan goes with an agentlas work order, and the job is none. Drop --plan.")
        for notice in job.imported.notices if job.imported else []:
            terminal.say(f"notice: {terminal.one_line(notice)}")
        if job.imported and job.imported.demands:
            self._check_demands(job, [demand.slot_id for demand in job.imported.demands])

    @cached_property
    def roster(self) -> Mapping[str, AgentPin]:
        from okstra_workers.service.staffing import roster_of

        return roster_of(self.settings)

    def _check_demands(self, job: Job, slots: list[str]) -> None:
        """The worker that starts the run checks again, with the fleet's roster too."""
        from okstra_workers.model.pins import Request
        from okstra_workers.rules.staffing import pin_run
        from okstra_workers.service.staffing import staff_of

        if not self.settings.models:
            message = "sets grants, and no model is configured here to show them on; add the models"
            raise InvalidInput("The work order is refused.", [Problem(f"slot '{s}'", message) for s in slots])
        staff = staff_of(self.settings)
        pin_run(Request(job=job, staff=staff), staff, {})
