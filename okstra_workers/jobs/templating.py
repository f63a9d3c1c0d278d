"""A batch's `{{name}}`: plain substitution, done once, with no logic."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from okstra_workers.jobs.globs import Top, escaped, read_globs
from okstra_workers.model.faults import Fault, quoted
from okstra_workers.model.job import Job
from okstra_workers.model.job_fields import Templated, batch_only_fields, templated_fields

_NAME = re.compile(r"\{\{\s*([^{}\n]*?)\s*\}\}")
_GLOB_PLACE = re.compile(r"(write|protected)Paths\[\d+\]$")


def _rewritten(value: Any, fields: Templated | None, place: str, rewrite: Callable[[str, str], str]) -> Any:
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
    return job.model_dump(mode="json", exclude=batch_only_fields(Job), exclude_defaults=True)


def names_in(job: Job) -> Iterator[tuple[str, str]]:
    """Each use of a name, with its place."""
    found: list[tuple[str, str]] = []

    def note(place: str, text: str) -> str:
        found.extend((place, name) for name in _NAME.findall(text))
        return text

    _rewritten(_as_data(job), templated_fields(Job), "", note)
    return iter(found)


def filled(job: Job, values: Mapping[str, str]) -> dict[str, Any]:
    """The job of one item, as data that has yet to be checked."""

    def fill(place: str, text: str) -> str:
        if _GLOB_PLACE.search(place) and _NAME.search(text):
            with suppress(ValueError):  # the item's own check reports it
                return ", ".join(_filled_globs(job, text, values))
        return _NAME.sub(lambda use: values[use[1]], text)

    data: dict[str, Any] = _rewritten(_as_data(job), templated_fields(Job), "", fill)
    return data


def _filled_globs(job: Job, text: str, values: Mapping[str, str]) -> list[str]:
    """A file that forEach.glob found is a name, whatever it holds. Other values are typed globs."""
    is_found = bool(job.for_each and job.for_each.glob)
    text = _NAME.sub(lambda use: escaped(values[use[1]]) if is_found else values[use[1]], text)
    return read_globs(text, Top(job.workspace.path if job.workspace else None), is_listed=True)


def glob_faults(job: Job) -> Iterator[Fault]:
    """The items whose values make a glob wrong."""
    globs = [*job.write_paths, *job.protected_paths, *(g for p in job.packets for g in p.write_paths)]
    varying = [glob for glob in dict.fromkeys(globs) if _NAME.search(glob)]
    for index, item in enumerate(job.for_each.items if job.for_each else []):
        for glob in varying:
            try:
                whole_names = filter(None, map(_NAME.fullmatch, glob.split("/")))
                if not all(item[use[1]].strip() for use in whole_names):
                    raise ValueError("a value is empty; fill it in")
                _filled_globs(job, glob, item)
            except ValueError as error:
                yield Fault(("forEach", "items", index), f"in {quoted(glob)} of item {index + 1}, {error}")


def varies_workspace(job: Job) -> bool:
    return any(place.startswith("workspace.") for place, _ in names_in(job))
