"""The ways in for a job. Each raises InvalidInput with every problem at once."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.batches import batch_faults, names_in
from okstra_workers.jobs.checks import gate_faults, job_faults, model_faults, plan_faults
from okstra_workers.jobs.deliveries import delivery_faults
from okstra_workers.jobs.lists import attachments_in, read_lists
from okstra_workers.jobs.revisions import revision_faults
from okstra_workers.jobs.tree import MAX_JOB_BYTES, TOO_LARGE, Tree, Unreadable, plain
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import Fault, Location, validated
from okstra_workers.model.fields import is_filled_text, key_in, list_in, map_in
from okstra_workers.model.job import EditedPlan, Job, as_attachment, as_workspace
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.text import absolute, decode, read_bytes

_INVALID = "The job is not valid:"
_SOURCES = {"path", "repo", "digest"}


@dataclass(frozen=True)
class Source:
    """A job or plan as it was read, before anything is made of it."""

    tree: Tree
    summary: str = _INVALID
    path: Path = Path()
    flags: dict[str, Any] = field(default_factory=dict)
    """The fields that the command line set, which have no line in the file."""

    @property
    def folder(self) -> Path:
        """A pipe, such as /dev/stdin, has no folder of its own."""
        return self.path.parent if self.path.is_file() and self.path.parts[1:2] != ("dev",) else Path()

    def fields(self) -> dict[str, Any]:
        return _fields_of(self.tree.data, self.summary)

    def refusal(self, faults: Sequence[Fault]) -> InvalidInput:
        def line_of(fault: Fault) -> int:
            return 0 if _is_overridden(fault.location, self.flags) else self.tree.line_of(fault.location) or 0

        return InvalidInput(self.summary, [f.problem(line_of(f)) for f in sorted(faults, key=line_of)])


def parse_job(data: object, *, is_item: bool = False) -> Job:
    """Check a mapping, or a Job. A workspace path stays as it is given, and no file is looked at."""
    source = Source(Tree(data))
    fields = source.fields()
    return _checked(source, fields, read_lists(fields), is_item=is_item)


def parse_local_job(data: object) -> Job:
    """For a job that was made on this machine but not from a file. Reads a batch's item file."""
    source = Source(Tree(data))
    fields = source.fields()
    if attachments := attachments_in(fields.get("attachments"), Path()):
        fields["attachments"] = attachments
    return _checked(source, fields, read_lists(fields, is_here=True) + _load_items(fields, Path()))


def parse_job_bytes(content: bytes) -> Job:
    """Check YAML or JSON that is not in a file, such as a request's body."""
    source = _read(content, _INVALID, Path())
    fields = source.fields()
    return _checked(source, fields, read_lists(fields))


def read_source(path: Path, what: str) -> Source:
    if str(path) == "-":
        return _read(sys.stdin.buffer.read(MAX_JOB_BYTES + 1), f"The {what} on stdin is not valid:", path)
    return _read(read_bytes(path, f"{what} file", MAX_JOB_BYTES), f"The {what} {path} is not valid:", path)


def load_job(
    path: Path,
    overrides: Mapping[str, object] | None = None,
    *,
    settings: Settings | None = None,
    convert: Callable[[Source], dict[str, Any] | None] | None = None,
    folder: Path | None = None,
) -> Job:
    """Read a job file, or stdin for `-`.

    `overrides` come from flags: None is no override, maps merge, and paths start from the current folder.
    With `settings`, local paths and the names of models and gates are checked too.
    `convert` may make a job's fields of another tool's file.
    The file's paths start from `folder`, or else from its own.
    """
    source = read_source(path, "job")
    folder = folder or source.folder
    if convert and (converted := convert(source)):
        source = replace(source, tree=Tree(converted))  # the file's lines are not this job's
    fields = _anchored(source.fields(), folder)
    flags = _anchored(_given(_fields_of(overrides, source.summary)), Path())
    fields = _overridden(fields, flags)
    faults = read_lists(fields, is_here=True) + _load_items(fields, folder)
    if settings:
        faults += [*_path_faults(fields), *model_faults(fields, settings.models)]
    if settings and not settings.redis_url:
        faults += gate_faults(fields, settings.gates)
    return _checked(replace(source, flags=flags), fields, faults)


def check_gates(job: Job, settings: Settings) -> None:
    """Without a fleet, a gate that the configuration lacks could never run."""
    named = {"gates": job.gates, "packets": [{"gates": packet.gates} for packet in job.packets]}
    if not settings.redis_url and (faults := list(gate_faults(named, settings.gates))):
        raise InvalidInput(_INVALID, map(Fault.problem, faults))


def load_plan(path: Path) -> ProposedPlan:
    """Read an edited plan, or stdin for `-`, in any form that a job may take."""
    source = read_source(path, "plan")
    data = source.tree.data
    fields = _fields_of(data if isinstance(data, dict) else {"packets": data}, source.summary)
    list_faults = read_lists(fields)
    plan, shape_faults = validated(EditedPlan, fields)
    faults = [*source.tree.faults, *list_faults, *shape_faults, *plan_faults(fields)]
    if plan is None or faults:
        raise source.refusal(faults)
    return ProposedPlan(packets=plan.packets, criteria=plan.criteria, synthesis_brief=plan.synthesis_brief)


def _read(content: bytes, summary: str, path: Path) -> Source:
    from okstra_workers.jobs.syntax import read_tree

    try:
        if len(content) > MAX_JOB_BYTES:
            raise Unreadable(TOO_LARGE)
        text = decode(content, summary)
        tree = read_tree(text, json_only=path.suffix.lower() == ".json") if text.strip() else Tree()
    except Unreadable as error:
        place = f"line {error.line}" if error.line else ""
        raise InvalidInput(summary, [Problem(place, error.message)]) from None
    return Source(tree, summary, path)


def _fields_of(data: object, summary: str) -> dict[str, Any]:
    try:
        fields = plain({} if data is None else data)
        if not isinstance(fields, dict):
            raise Unreadable('a job is a map of fields, such as {"task": "Review this"}')
    except Unreadable as error:
        raise InvalidInput(summary, [Problem("", error.message)]) from None
    fields.pop("$schema", None)  # for editors
    return fields


def _checked(source: Source, fields: dict[str, Any], found: list[Fault], *, is_item: bool = False) -> Job:
    job, shape_faults = validated(Job, fields)
    faults = [*source.tree.faults, *found, *shape_faults, *job_faults(fields)]
    faults += (revision_faults if job.revises else batch_faults)(job) if job else ()
    faults += delivery_faults(job, is_item=is_item) if job else ()
    if job is None or faults:
        raise source.refusal(faults)
    return job


def _anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    if attachments := attachments_in(fields.get("attachments"), folder):
        fields = {**fields, "attachments": [_anchored_attachment(item, folder) for item in attachments]}
    workspace = as_workspace(fields.get("workspace"))
    if not isinstance(workspace, dict):
        return fields
    for key in ("path", "repo"):
        if is_filled_text(place := workspace.get(key)) and (key == "path" or place.startswith((".", "~"))):
            workspace[key] = os.path.realpath(absolute(place, folder))
    return {**fields, "workspace": workspace}


def _load_items(fields: dict[str, Any], folder: Path) -> list[Fault]:
    """Puts the items of `forEach.file` in its place."""
    key = key_in(fields, "forEach")
    job = validated(Job, fields)[0] if fields.get(key) else None
    if job is None or (batch := job.for_each) is None or batch.glob or (batch.file and batch.items):
        return []
    items = batch.items
    if batch.file:
        from okstra_workers.jobs.item_files import read_items

        try:
            items = read_items(Path(absolute(batch.file, folder)), {name for _, name in names_in(job)})
        except InvalidInput as error:
            return [Fault(("forEach", "file"), error.summary)]
    fields[key].pop("file", None)
    fields[key]["items"] = _anchored_repos(job, items, folder)
    return []


def _anchored_repos(job: Job, items: list[dict[str, str]], folder: Path) -> list[dict[str, str]]:
    """A value that starts `workspace.repo` is anchored as that field itself would be."""
    leading = re.match(r"\{\{([^{}]*+)\}\}", (job.workspace and job.workspace.repo) or "")
    name = leading[1].strip() if leading else ""
    return [
        {**item, name: os.path.realpath(absolute(item[name], folder))}
        if item.get(name, "").startswith((".", "~"))
        else item
        for item in items
    ]


def _anchored_attachment(given: object, folder: Path) -> object:
    attachment = map_in(as_attachment(given))
    path = attachment.get("path")
    return {**attachment, "path": absolute(path, folder)} if is_filled_text(path) else given


def _path_faults(fields: dict[str, Any]) -> Iterator[Fault]:
    hint = "a relative path starts from the job file"
    folder = str(map_in(fields.get("workspace")).get("path"))
    if folder.startswith("/") and "{{" not in folder and not os.path.isdir(folder):  # noqa: PTH112
        fault = "is not a folder" if os.path.lexists(folder) else "does not exist"
        yield Fault(("workspace", "path"), f"{folder} {fault}; {hint}")
    for index, attachment in enumerate(list_in(fields.get("attachments"))):
        path, location = str(map_in(attachment).get("path")), ("attachments", index)
        if path.startswith("/") and os.path.isdir(path):  # noqa: PTH112
            yield Fault(location, f"{path} is a folder; name a file, or make it the workspace")
        elif path.startswith("/") and not os.path.exists(path):  # noqa: PTH110
            yield Fault(location, f"{path} does not exist; {hint}")


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    nested = {key: _given(value) if isinstance(value, dict) else value for key, value in flags.items()}
    return {key: value for key, value in nested.items() if value is not None and value != {}}


def _overridden(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    merged = dict(fields)
    for key, value in flags.items():
        old = merged.pop(key_in(merged, key), None)
        if not isinstance(value, dict) or not isinstance(old, dict):
            merged[key] = value
        elif key == "labels":
            merged[key] = old | value
        elif key == "workspace" and value.keys() & _SOURCES:
            # Another source replaces the file's, and keeps its globs.
            merged[key] = {name: old[name] for name in old if name not in (*_SOURCES, "ref")} | value
        else:
            merged[key] = _overridden(old, value)
    return merged


def _is_overridden(location: Location, flags: dict[str, Any]) -> bool:
    if not location or location[0] not in flags:
        return False
    value = flags[str(location[0])]
    return not isinstance(value, dict) or _is_overridden(location[1:], map_in(value))
