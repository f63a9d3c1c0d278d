"""A job's lists of names and globs, which people also type as one text. Changes the data in place."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from okstra_workers.jobs.globs import NOWHERE, TOO_MANY, Top, each_once, read_globs
from okstra_workers.model.faults import Fault, Location
from okstra_workers.model.fields import field_in, is_filled_text, is_sound_text, key_in, list_in, map_in
from okstra_workers.model.job import as_workspace
from okstra_workers.model.limits import MAX_GLOBS
from okstra_workers.text import absolute

_BETWEEN_IDS = re.compile(r"[,;\s]+")
_BETWEEN_NAMES = re.compile(r"[,\n]")


def read_lists(job: dict[str, Any], *, is_here: bool = False) -> list[Fault]:
    """`is_here` says that the job's paths are this machine's."""
    workspace, batch = map_in(job.get("workspace")), map_in(field_in(job, "forEach"))
    top = _top_of(map_in(as_workspace(job.get("workspace"))), is_here)
    places: list[tuple[dict[str, Any], Location]] = [
        (job, ("writePaths",)),
        (job, ("protectedPaths",)),
        (workspace, ("workspace", "include")),
        (workspace, ("workspace", "exclude")),
        (workspace, ("workspace", "fixtures")),
        (batch, ("forEach", "glob")),
    ]
    _split(job, "gates", _BETWEEN_NAMES)
    _split(job, "inputsFrom", _BETWEEN_IDS)
    _split(map_in(job.get("roles")), "verifier", _BETWEEN_NAMES)
    for index, packet in enumerate(map(map_in, list_in(job.get("packets")))):
        _split(packet, "needs", _BETWEEN_IDS)
        _split(packet, "gates", _BETWEEN_NAMES)
        places.append((packet, ("packets", index, "writePaths")))
    faults = [fault for part, location in places for fault in _read_globs(part, location, top)]
    if isinstance(globs := batch.get("glob"), list) and all(map(is_filled_text, globs)):
        batch["glob"] = ", ".join(globs) or None
    return faults


def attachments_in(value: object, folder: Path) -> list[Any]:
    """One text with commas names several files, unless a file has that very name."""
    if isinstance(value, str) and is_sound_text(value) and not os.path.lexists(absolute(value, folder)):
        return _parts(value, _BETWEEN_NAMES)
    return list_in(value)


def _top_of(workspace: dict[str, Any], is_here: bool) -> Top:
    place = workspace.get("path") or workspace.get("repo")
    if not is_filled_text(place) or "{{" in place:
        return NOWHERE
    if is_here and workspace.get("path"):
        return Top(os.path.realpath(absolute(place, Path())), is_here=True)
    return Top(place) if place.startswith("/") else NOWHERE


def _parts(text: str, between: re.Pattern[str]) -> list[str]:
    return [part.strip() for part in between.split(text) if part.strip()]


def _split(part: dict[str, Any], name: str, between: re.Pattern[str]) -> None:
    values = list_in(part.get(key := key_in(part, name)))
    if values and all(map(is_filled_text, values)):
        part[key] = [name for value in values for name in _parts(value, between) or [value]]


def _read_globs(part: dict[str, Any], location: Location, top: Top) -> Iterator[Fault]:
    given = part.get(key := key_in(part, str(location[-1])))
    values = list_in(given)
    globs: list[str] = []
    is_sound = all(map(is_filled_text, values))
    for index, value in enumerate(values):
        try:
            if is_filled_text(value):
                globs += read_globs(value, top, is_listed=len(values) > 1 or "{{" in value)
        except ValueError as error:
            is_sound = False
            yield Fault((*location, index) if isinstance(given, list) else location, str(error))
        if len(globs) > MAX_GLOBS:
            yield Fault(location, TOO_MANY)
            return
    if is_sound and globs:
        part[key] = each_once(globs)
        if all(glob.startswith("!") for glob in globs):
            yield Fault(location, "matches nothing: a ! is an exception to an earlier glob; add one")
