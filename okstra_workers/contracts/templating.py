"""A batch's `{{name}}`: plain substitution, done once, with no logic."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from okstra_workers.contracts.job import Job

_NAME = re.compile(r"\{\{\s*([^{}\n]*?)\s*\}\}")
_PACKET_FIELDS = dict.fromkeys(["objective", "doneWhen", "expectedOutput", "inputs", "writePaths"])
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(
        ["task", "criteria", "synthesisBrief", "verifierBrief", "writePaths", "protectedPaths", "labels"]
    ),
    "workspace": dict.fromkeys(["repo", "ref"]),
    "packets": _PACKET_FIELDS,
    "roleSlots": dict.fromkeys(["title", "task"]),
}
"""Where names are replaced. None stands for every text below."""


def _rewritten(value: Any, fields: Any, place: str, rewrite: Callable[[str, str], str]) -> Any:
    if isinstance(value, list):
        return [_rewritten(item, fields, f"{place}[{index}]", rewrite) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            key: _rewritten(item, fields and fields[key], f"{place}.{key}".lstrip("."), rewrite)
            if fields is None or key in fields
            else item
            for key, item in value.items()
        }
    return rewrite(place, value) if isinstance(value, str) else value


def _as_data(job: Job) -> dict[str, Any]:
    return job.model_dump(mode="json", exclude={"for_each"}, exclude_defaults=True)


def names_in(job: Job) -> Iterator[tuple[str, str]]:
    """Each use of a name, with its place."""
    found: list[tuple[str, str]] = []

    def note(place: str, text: str) -> str:
        found.extend((place, name) for name in _NAME.findall(text))
        return text

    _rewritten(_as_data(job), _FIELDS, "", note)
    return iter(found)


def filled(job: Job, values: Mapping[str, str]) -> dict[str, Any]:
    """The job of one item, as data that has yet to be checked."""
    data: dict[str, Any] = _rewritten(
        _as_data(job), _FIELDS, "", lambda _, text: _NAME.sub(lambda use: values[use[1]], text)
    )
    return data


def varies_workspace(job: Job) -> bool:
    return any(place.startswith("workspace.") for place, _ in names_in(job))
