"""What is said before the first call: who gets the task and the files."""

from collections.abc import Sequence

from okstra_workers.cli import terminal
from okstra_workers.jobs.templating import names_in
from okstra_workers.model.job import Job, access_of
from okstra_workers.model.receipt import RoleRecord


def what_is_shared(job: Job) -> str:
    task = "the task and its attachments" if job.attachments else "the task"
    task += " with the output of earlier runs" * bool(job.inputs_from)
    if job.workspace is None or access_of(job) == "none":
        return task
    return f"{task} and the files of {job.workspace.repo or job.workspace.path or 'an uploaded archive'}"


def warn_without_files(job: Job) -> None:
    if job.workspace is None and not (job.attachments or job.inputs_from or job.for_each):
        terminal.warn("With no workspace the models see no files. Add --workspace FOLDER.")
    if job.for_each and not any(names_in(job)):
        terminal.warn("The job uses no {{name}}, so every item of the batch is given the same work.")


def announce(roles: Sequence[RoleRecord], shared: str) -> list[str]:
    """The lines that name each model once, with its vendor and its roles."""
    by_model: dict[str, list[RoleRecord]] = {}
    for record in roles:
        by_model.setdefault(record.model, []).append(record)
    rows = [
        (name, _described(records[0]), ", ".join(dict.fromkeys(record.role for record in records)))
        for name, records in by_model.items()
    ]
    lines = [f"These models get {terminal.one_line(shared)}:", terminal.indented(terminal.columns(rows))]
    if _worker_is_lead(roles):
        lines.append("warning: Worker and lead are the same model. Set roles.lead to a stronger one.")
    return lines


def _described(record: RoleRecord) -> str:
    runtime = None if record.runtime == "command" else record.runtime
    model = " ".join(filter(None, [runtime, record.model_id]))
    effort = record.effort and f"{record.effort} effort"
    return ", ".join(filter(None, [record.vendor or "unknown vendor", model, effort]))


def _worker_is_lead(roles: Sequence[RoleRecord]) -> bool:
    by_role = {record.role: record for record in roles}
    worker, lead = by_role.get("worker"), by_role.get("lead")
    if worker is None or lead is None:
        return False
    if worker.model == lead.model:
        return True
    # Two commands without a model id are two programs, of which nothing more is known.
    if worker.runtime == "command" and worker.model_id is None:
        return False
    return (worker.runtime, worker.model_id, worker.effort) == (lead.runtime, lead.model_id, lead.effort)
