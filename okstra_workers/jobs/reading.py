"""The ways in for a job. Each raises InvalidInput with every problem at once."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pydantic.alias_generators import to_snake

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.batch_checks import batch_faults
from okstra_workers.jobs.checks import gate_faults, job_faults, model_faults, plan_faults
from okstra_workers.jobs.lists import attachments_in, read_lists
from okstra_workers.jobs.templating import names_in
from okstra_workers.jobs.tree import MAX_JOB_BYTES, TOO_LARGE, Tree, Unreadable, plain
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import Fault, Location, path_of, validated
from okstra_workers.model.fields import is_sound_text, list_in, map_in
from okstra_workers.model.job import EditedPlan, Job, as_attachment, as_workspace
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.text import absolute, decode, read_bytes

_INVALID = "The job is not valid:"
_SOURCES = {"path", "repo", "digest"}
_NO_OVERRIDES: Mapping[str, object] = MappingProxyType({})


def parse_job(data: object) -> Job:
    """Check a mapping, or a Job. A workspace path stays as it is given, and no file is looked at."""
    fields = _fields_of(data, _INVALID)
    return _checked(fields, _INVALID, lambda _: None, read_lists(fields))


def parse_local_job(data: object) -> Job:
    """For a job that was made on this machine but not from a file. Reads a batch's item file."""
    fields = _fields_of(data, _INVALID)
    if attachments := attachments_in(fields.get("attachments"), Path()):
        fields["attachments"] = attachments
    faults = read_lists(fields, is_here=True)
    fields, item_faults = _with_items(fields, Path())
    return _checked(fields, _INVALID, lambda _: None, [*faults, *item_faults])


def parse_job_bytes(content: bytes) -> Job:
    """Check YAML or JSON that is not in a file, such as a request's body."""
    tree = _read(content, _INVALID, json_only=False)
    fields = _fields_of(tree.data, _INVALID)
    return _checked(fields, _INVALID, tree.line_of, [*tree.faults, *read_lists(fields)])


@dataclass(frozen=True)
class Source:
    """A file as it was read, before anything is made of it."""

    path: Path
    tree: Tree
    summary: str

    @property
    def folder(self) -> Path:
        """A pipe, such as /dev/stdin, has no folder of its own."""
        return self.path.parent if self.path.is_file() and self.path.parts[1:2] != ("dev",) else Path()

    def fields(self) -> dict[str, Any]:
        return _fields_of(self.tree.data, self.summary)

    def refusal(self, faults: Sequence[Fault]) -> InvalidInput:
        return _refusal(self.summary, faults, self.tree.line_of)


def read_source(path: Path, what: str) -> Source:
    if str(path) == "-":
        summary, content = f"The {what} on stdin is not valid:", sys.stdin.buffer.read(MAX_JOB_BYTES + 1)
    else:
        summary, content = f"The {what} {path} is not valid:", read_bytes(path, f"{what} file", MAX_JOB_BYTES)
    return Source(path, _read(content, summary, json_only=path.suffix.lower() == ".json"), summary)


def load_job(
    path: Path,
    overrides: Mapping[str, object] = _NO_OVERRIDES,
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
    tree, summary, folder = source.tree, source.summary, folder or source.folder
    if convert and (converted := convert(source)):
        tree = Tree()  # the file's lines are not this job's
        tree.data = converted
    fields = _anchored(_fields_of(tree.data, summary), folder)
    flags = _anchored(_given(_fields_of(overrides, summary)), Path())

    def line_of(location: Location) -> int | None:
        return None if _is_overridden(location, flags) else tree.line_of(location)

    fields = _overridden(fields, flags)
    list_faults = read_lists(fields, is_here=True)
    fields, local = _with_items(fields, folder)
    if settings:
        local += [*_folder_faults(fields), *_file_faults(fields), *model_faults(fields, settings.models)]
    if settings and not settings.redis_url:
        local += gate_faults(fields, settings.gates)
    return _checked(fields, summary, line_of, [*tree.faults, *list_faults, *local])


def check_gates(job: Job, settings: Settings) -> None:
    """Without a fleet, a gate that the configuration lacks could never run."""
    named = {"gates": job.gates, "packets": [{"gates": packet.gates} for packet in job.packets]}
    if not settings.redis_url and (faults := list(gate_faults(named, settings.gates))):
        raise _refusal(_INVALID, faults, lambda _: None)


def load_plan(path: Path) -> ProposedPlan:
    """Read an edited plan, or stdin for `-`, in any form that a job may take."""
    source = read_source(path, "plan")
    tree, summary = source.tree, source.summary
    fields = _fields_of(tree.data if isinstance(tree.data, dict) else {"packets": tree.data}, summary)
    list_faults = read_lists(fields)
    plan, shape_faults = validated(EditedPlan, fields)
    faults = [*tree.faults, *list_faults, *shape_faults, *plan_faults(fields)]
    if plan is None or faults:
        raise _refusal(summary, faults, tree.line_of)
    return ProposedPlan(packets=plan.packets, criteria=plan.criteria, synthesis_brief=plan.synthesis_brief)


def _read(content: bytes, summary: str, *, json_only: bool) -> Tree:
    from okstra_workers.jobs.syntax import read_tree

    try:
        if len(content) > MAX_JOB_BYTES:
            raise Unreadable(TOO_LARGE)
        text = decode(content, summary)
        return read_tree(text, json_only=json_only) if text.strip() else Tree()
    except Unreadable as error:
        place = f"line {error.line}" if error.line else ""
        raise InvalidInput(summary, [Problem(place, error.message)]) from None


def _fields_of(data: object, summary: str) -> dict[str, Any]:
    try:
        fields = plain({} if data is None else data)
    except Unreadable as error:
        raise InvalidInput(summary, [Problem("", error.message)]) from None
    if not isinstance(fields, dict):
        raise InvalidInput(
            summary, [Problem("", 'a job is a map of fields, such as {"task": "Review this"}')]
        )
    fields.pop("$schema", None)  # for editors
    return fields


def _checked(
    fields: dict[str, Any],
    summary: str,
    line_of: Callable[[Location], int | None],
    found: Sequence[Fault] = (),
) -> Job:
    job, shape_faults = validated(Job, fields)
    faults = [*found, *shape_faults, *job_faults(fields), *(batch_faults(job) if job else ())]
    if job is not None and not faults:
        return job
    raise _refusal(summary, faults, line_of)


def _refusal(
    summary: str, faults: Sequence[Fault], line_of: Callable[[Location], int | None]
) -> InvalidInput:
    placed = sorted(((line_of(fault.location) or 0, fault) for fault in faults), key=lambda pair: pair[0])
    problems = [
        Problem(path_of(fault.location) + (f" (line {line})" if line else ""), fault.message)
        for line, fault in placed
    ]
    return InvalidInput(summary, problems)


def _anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    if attachments := attachments_in(fields.get("attachments"), folder):
        fields = {**fields, "attachments": [_anchored_attachment(item, folder) for item in attachments]}
    workspace = as_workspace(fields.get("workspace"))
    if not isinstance(workspace, dict):
        return fields
    for key in ("path", "repo"):
        place = workspace.get(key)
        if not isinstance(place, str) or not place.strip() or not is_sound_text(place):
            continue
        if key == "path" or place.startswith((".", "~")):
            workspace[key] = os.path.realpath(absolute(place, folder))
    return {**fields, "workspace": workspace}


def _with_items(fields: dict[str, Any], folder: Path) -> tuple[dict[str, Any], list[Fault]]:
    """The fields with the items of `forEach.file` in its place."""
    key = "forEach" if "forEach" in fields else "for_each"
    job = validated(Job, fields)[0] if fields.get(key) else None
    if job is None or (batch := job.for_each) is None or batch.glob or (batch.file and batch.items):
        return fields, []
    items = batch.items
    if batch.file:
        from okstra_workers.jobs.item_files import read_items

        try:
            items = read_items(Path(absolute(batch.file, folder)), {name for _, name in names_in(job)})
        except InvalidInput as error:
            return fields, [Fault(("forEach", "file"), error.summary)]
    terms = {name: value for name, value in fields[key].items() if name != "file"}
    return {**fields, key: {**terms, "items": _anchored_repos(job, items, folder)}}, []


def _anchored_repos(job: Job, items: list[dict[str, str]], folder: Path) -> list[dict[str, str]]:
    """A value that starts `workspace.repo` is anchored as that field itself would be."""
    leading = re.match(r"\{\{\s*([^{}]*?)\s*\}\}", (job.workspace and job.workspace.repo) or "")
    name = leading[1] if leading else ""
    return [
        {**item, name: os.path.realpath(absolute(item[name], folder))}
        if item.get(name, "").startswith((".", "~"))
        else item
        for item in items
    ]


def _anchored_attachment(given: object, folder: Path) -> object:
    attachment = map_in(as_attachment(given))
    path = attachment.get("path")
    if not isinstance(path, str) or not path.strip() or not is_sound_text(path):
        return given
    return {**attachment, "path": absolute(path, folder)}


def _file_faults(fields: dict[str, Any]) -> Iterator[Fault]:
    for index, attachment in enumerate(list_in(fields.get("attachments"))):
        path = map_in(attachment).get("path")
        if not isinstance(path, str) or not path.startswith("/"):
            continue
        if os.path.isdir(path):  # noqa: PTH112
            yield Fault(("attachments", index), f"{path} is a folder; name a file, or make it the workspace")
        elif not os.path.exists(path):  # noqa: PTH110
            message = f"{path} does not exist; a relative path starts from the job file"
            yield Fault(("attachments", index), message)


def _folder_faults(fields: dict[str, Any]) -> Iterator[Fault]:
    folder = map_in(fields.get("workspace")).get("path")
    if not isinstance(folder, str) or "{{" in folder:
        return
    if folder.startswith("/") and not os.path.isdir(folder):  # noqa: PTH112
        fault = "is not a folder" if os.path.lexists(folder) else "does not exist"
        yield Fault(("workspace", "path"), f"{folder} {fault}; a relative path starts from the job file")


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    nested = {key: _given(value) if isinstance(value, dict) else value for key, value in flags.items()}
    return {key: value for key, value in nested.items() if value is not None and value != {}}


def _overridden(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    merged = dict(fields)
    for key, value in flags.items():
        old = merged.pop(key, None) if key in merged else merged.pop(to_snake(key), None)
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
