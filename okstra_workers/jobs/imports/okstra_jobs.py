"""An okstra jobs file: one packet a row, each with a file for its result."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.imports import import_notice
from okstra_workers.jobs.reading import Source
from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.faults import Fault, Location, path_of, quoted, suggestion
from okstra_workers.model.fields import is_sound_text, map_in
from okstra_workers.model.job import SYNTHESIS_ID
from okstra_workers.text import absolute, decode, read_bytes

_INPUTS = ("promptPath", "workerResultPath", "modelExecutionValue")
_V1_LABELS = ("role", "workerId")
_V2_LABELS = (
    "role",
    "provider",
    "assignmentRef",
    "participantRef",
    "roleExecutionRef",
    "executionLabel",
    "dutyId",
    "invocationRef",
)
_PATH_LINES = [
    re.compile(rf"^[ \t]*(?:[-*+] +)?\*\*{name}:\*\*[ \t](.*)$", re.MULTILINE)
    for name in ("Worker Result Path", "Result Path")
]
_TASK = "Carry out the instructions in your packet. Each packet stands alone."
_EXPECTED = "the whole result, as your reply. It is saved to the result path for you: do not write that file."


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and any(map_in(row).keys() & {*_INPUTS, "workerId"} for row in value)


def is_jobs_file(data: object) -> bool:
    return _holds_rows(data) or any(map(_holds_rows, map_in(data).values()))


def _label_names(row: dict[str, Any]) -> tuple[str, ...]:
    return _V2_LABELS if row.get("schemaVersion") == "2.0" else _V1_LABELS


@dataclass
class _Rows:
    """The rows read so far, with every fault in them."""

    source: Source
    settings: Settings
    packets: list[dict[str, Any]] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    results: dict[str, Path] = field(default_factory=dict)
    places: dict[Path, Location] = field(default_factory=dict)
    prompts: set[Path] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)

    def add(self, place: Location, row: dict[str, Any]) -> None:
        given = dict(self._texts(place, row))
        result = self._result((*place, "workerResultPath"), given.get("workerResultPath"))
        prompt = self._prompt((*place, "promptPath"), given.get("promptPath"), result)
        model = self._model((*place, "modelExecutionValue"), given.get("modelExecutionValue"))
        name = self._packet_id(given.get("workerId") or given.get("invocationRef") or "row")
        self.packets.append(
            {"packetId": name, "objective": prompt, "model": model, "expectedOutput": _EXPECTED}
        )
        self.labels |= {f"{name}.{key}": given[key] for key in _label_names(row) if key in given}
        self.results[name] = result or Path()

    def _texts(self, place: Location, row: dict[str, Any]) -> Iterator[tuple[str, str]]:
        for name in (*_INPUTS, *_label_names(row)):
            value = row.get(name)
            if value is None or not str(value).strip():
                self.faults.append(Fault((*place, name), "is required"))
            elif not isinstance(value, str) or not is_sound_text(value):
                self.faults.append(Fault((*place, name), "must be plain text"))
            else:
                yield name, value.strip()

    def _path(self, given: str) -> Path:
        return Path(os.path.realpath(absolute(given, self.source.folder)))

    def _packet_id(self, wanted: str) -> str:
        name = re.sub(r"[^A-Za-z0-9._:/@-]+", "-", wanted)[:100]
        while name in self.results or name == SYNTHESIS_ID:
            name += f":{len(self.packets) + 1}"
        return name

    def _result(self, place: Location, given: str | None) -> Path | None:
        if given is None:
            return None
        path = self._path(given)
        if (first := self.places.setdefault(path, place)) != place:
            self.faults.append(Fault(place, f"{path_of(first)} names {path} too; give each row its own"))
        elif given.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):  # noqa: PTH110, PTH113
            self.faults.append(Fault(place, f"{path} is a folder or a device; name a file"))
        return path

    def _prompt(self, place: Location, given: str | None, result: Path | None) -> str:
        if given is None:
            return ""
        self.prompts.add(path := self._path(given))
        try:
            prompt = _read_prompt(path)
        except InvalidInput as error:
            self.faults.append(Fault(place, " ".join(str(error).split())))
            return ""
        line = next(filter(None, (pattern.search(prompt) for pattern in _PATH_LINES)), None)
        if line and result and self._path(named := line[1].strip().strip("`")) != result:
            number = prompt.count("\n", 0, line.start()) + 1
            message = f"line {number} of {path} names {named!r} as the result, but the row has {result}"
            self.faults.append(Fault(place, f"{message}; make them agree"))
        return prompt

    def _model(self, place: Location, model_id: str | None) -> str | None:
        """Of several with that id, the worker's is taken, then the lead's, then the first."""
        models, roles = self.settings.models, self.settings.roles
        fitting = [name for name, model in models.items() if model.model_id == model_id]
        if model_id and not fitting:
            ids = {model.model_id: None for model in models.values() if model.model_id}
            fix = suggestion(model_id, ids) or "; add one under [models] in the configuration"
            self.faults.append(Fault(place, f"no configured model has the model_id {quoted(model_id)}{fix}"))
        return next((name for name in (roles.worker, roles.lead, *fitting) if name in fitting), None)


def _read_prompt(path: Path) -> str:
    content = read_bytes(path, "prompt", MAX_JOB_BYTES)
    if len(content) > MAX_JOB_BYTES:
        raise InvalidInput(f"The prompt {path} is larger than 8 MiB.")
    prompt = decode(content, f"The prompt {path} cannot be read:")
    if not prompt.strip():
        raise InvalidInput(f"The prompt {path} is empty, or is not text.")
    return prompt


def _listed(source: Source) -> tuple[Location, list[Any], list[str]]:
    """Where the rows are, the rows, and the fields beside them."""
    data = source.tree.data
    if isinstance(data, list):
        return (), data, []
    key, *more = [name for name, value in data.items() if isinstance(value, list)]
    if more:
        message = f"has several lists ({', '.join(map(quoted, [key, *more]))}); a jobs file has only its rows"
        raise source.refusal([Fault((), message)])
    return (key,), data[key], [path_of((name,)) for name in data if name != key]


def convert(source: Source, settings: Settings) -> tuple[dict[str, Any], dict[str, Path]]:
    """The job as unchecked data and, by packet, the file that its handoff must be written to."""
    where, listed, ignored = _listed(source)
    rows = _Rows(source, settings, faults=list(source.tree.faults))
    for index, row in enumerate(listed):
        if not isinstance(row, dict):
            rows.faults.append(Fault((*where, index), "must be a map of fields"))
            continue
        rows.add((*where, index), row)
        known = ("schemaVersion", *_INPUTS, *_label_names(row))
        ignored += [f"{path_of(where)}[].{path_of((name,))}" for name in row if name not in known]
    for path in rows.places.keys() & {*rows.prompts, Path(os.path.realpath(source.path))}:
        message = f"{path} is a prompt or the jobs file, and would be overwritten; name another file"
        rows.faults.append(Fault(rows.places[path], message))
    if rows.faults:
        raise source.refusal(rows.faults)
    fields = {
        "task": _TASK,
        "packets": rows.packets,
        "labels": rows.labels,
        "synthesize": False,
        "verify": False,
        "imported": {"notices": [import_notice("an okstra jobs file", ignored)]},
    }
    return fields, rows.results
