"""Finds and reads the configuration. Raises InvalidInput with every problem at once."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_config_path

from okstra_workers.config.checks import settings_faults, unknown_runtimes
from okstra_workers.config.masking import learn_secrets
from okstra_workers.config.private_files import learn_private
from okstra_workers.config.settings import ENV_PREFIX, Settings
from okstra_workers.config.variables import CONFIG_VARIABLE, apply_environment
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import Fault, Location, path_of, validated
from okstra_workers.model.fields import list_in, map_in
from okstra_workers.text import absolute, decode, pasting_hint, read_bytes

_T = TypeVar("_T")
_MAX_BYTES = 1024 * 1024
_KEY_PART = r"""[\w-]+|"[^"\n]*"|'[^'\n]*'"""
_KEY = rf"(?:{_KEY_PART})(?:\s*\.\s*(?:{_KEY_PART}))*"


def default_config_path() -> Path:
    return user_config_path("okstra-workers") / "okstra.toml"


def config_path(path: Path | None = None) -> Path:
    """The flag's file, else the variable's, else the default one. It need not exist."""
    return Path(absolute(str(path or os.environ.get(CONFIG_VARIABLE) or default_config_path()), Path()))


def load_settings(path: Path | None = None, *, find_plugins: bool = True) -> Settings:
    """The file, with the environment over it. Only the default file may be missing.

    Without `find_plugins`, any runtime's name is taken for a plugin's: for commands that use no model.
    """
    file, is_named = config_path(path), path or os.environ.get(CONFIG_VARIABLE)
    if not is_named and not os.path.lexists(file):
        return parse_settings("", None, os.environ, find_plugins=find_plugins)
    what = f"{CONFIG_VARIABLE} file" if is_named and not path else "configuration"
    content = read_bytes(file, what, _MAX_BYTES)
    learn_private(file)
    if len(content) > _MAX_BYTES:
        raise InvalidInput(_summary(file), [Problem("", "the file is larger than 1 MiB; check the path")])
    return parse_settings(decode(content, _summary(file)), file, os.environ, find_plugins=find_plugins)


def parse_settings(
    text: str, file: Path | None, environment: Mapping[str, str], *, find_plugins: bool = True
) -> Settings:
    data = _toml(text, file)
    sources, problems = apply_environment(data, environment)
    _anchor_paths(data, file.parent if file else Path(), sources)
    if len(models := map_in(data.get("models"))) == 1:
        map_in(data.setdefault("roles", {})).setdefault("worker", next(iter(models)))
    settings, faults = validated(Settings, data)
    faults += settings_faults(data)
    faults += unknown_runtimes(data) if find_plugins else []
    if settings is not None and not faults and not problems:
        learn_secrets(settings)
        return settings
    lines = _lines_of(text)
    faults = list(dict.fromkeys(_as_written(fault, data) for fault in faults))
    faults.sort(key=lambda fault: _closest(fault.location, lines) or 0)
    problems += [Problem(_place(fault.location, sources, lines), fault.message) for fault in faults]
    raise InvalidInput(_summary(file), problems)


def _summary(file: Path | None) -> str:
    return f"The configuration {file} is not valid:" if file else "The configuration is not valid:"


def _toml(text: str, file: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        problem = Problem("", "not valid TOML: it is nested too deeply")
    except ValueError as error:
        reason, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        if line and (hint := pasting_hint(text, int(line[1]))):
            reason = hint
        elif re.search("overwrite|twice|Duplicate", reason):
            reason = "duplicate key or table; keep one"
        elif reason == "Invalid value":
            reason = "invalid value; text needs straight quotes, and true and false are lower case"
        elif re.search(r"Unescaped|hex value", reason):
            reason = "invalid escape; put single quotes around text that holds a backslash"
        problem = Problem(place.removesuffix(")"), f"not valid TOML: {reason}")
    raise InvalidInput(_summary(file), [problem])


def _anchor_paths(data: dict[str, Any], file_folder: Path, sources: dict[Location, str]) -> None:
    """Calls run in other folders. A file's paths start from it, and a variable's from the current folder."""

    def folder_of(*location: str) -> Path:
        return Path() if _closest(location, sources) else file_folder

    if _is_path(data.get("state_dir")):
        data["state_dir"] = absolute(data["state_dir"], folder_of("state_dir"))
    if folders := list_in(data.get("agent_dirs")):
        start = folder_of("agent_dirs")
        data["agent_dirs"] = [absolute(path, start) if _is_path(path) else path for path in folders]
    for name, model in map_in(data.get("models")).items():
        if "executable" in map_in(model):
            model["executable"] = _program(model["executable"], folder_of("models", name, "executable"))
        _anchor_command(map_in(model), folder_of("models", name, "command"))
        for key, server in map_in(map_in(model).get("mcp_servers")).items():
            _anchor_command(map_in(server), folder_of("models", name, "mcp_servers", key, "command"))


def _anchor_command(table: dict[str, Any], folder: Path) -> None:
    command = table.get("command")
    is_one_word = isinstance(command, str) and len(command.split()) == 1
    if command and (is_one_word or isinstance(command, list)):
        program, *arguments = list_in(command)
        table["command"] = [_program(program, folder), *(_argument(part, folder) for part in arguments)]


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _program(value: Any, folder: Path) -> Any:
    """A bare name is left for PATH."""
    return absolute(value, folder) if _is_path(value) and "/" in value else value


def _argument(value: Any, folder: Path) -> Any:
    """Only what names an existing file, such as a script, is known to be a path."""
    if not _is_path(value) or value.startswith("/") or not re.search("[./]", value):
        return value
    path = absolute(value, folder)
    return path if os.path.isfile(path) else value  # noqa: PTH113 (Path's raises on a long argument)


def _closest(location: Location, found: Mapping[Location, _T]) -> _T | None:
    """What is known of that place, or else of the nearest place around it."""
    around = (location[:length] for length in range(len(location), 0, -1))
    return next((found[place] for place in around if place in found), None)


def _place(location: Location, sources: dict[Location, str], lines: dict[Location, int]) -> str:
    path = path_of(location)
    if variable := _closest(location, sources):
        spelt = ENV_PREFIX + re.sub(r"\W", "_", "__".join(map(str, location))).upper()
        return variable if variable == spelt else f"{variable} ({path})"
    line = _closest(location, lines)
    return f"{path} (line {line})" if line else path


def _as_written(fault: Fault, data: Any) -> Fault:
    """One value may stand for a list or a map, whose inner places the user never wrote."""
    for length, step in enumerate(fault.location):
        if isinstance(data, str | int | float):
            return Fault(fault.location[:length], fault.message)
        data = map_in(data).get(str(step))
    return fault


def _lines_of(text: str) -> dict[Location, int]:
    """Where each table and key first appears in valid TOML, which tomllib does not tell."""
    lines: dict[Location, int] = {}
    table: Location = ()
    text = re.sub(r"(?s)(\"{3}|'{3}).*?\1", lambda match: "\n" * match[0].count("\n"), text)
    for number, line in enumerate(text.split("\n"), 1):
        match = re.match(rf"\s*(?:\[+\s*({_KEY})\s*\]+\s*(?:#|$)|({_KEY})\s*=)", line)
        if not match:
            continue
        keys = tuple(key.strip("\"'") for key in re.findall(_KEY_PART, match[1] or match[2]))
        location = keys if match[1] else (*table, *keys)
        table = keys if match[1] else table
        for length in range(1, len(location) + 1):
            lines.setdefault(location[:length], number)
    return lines
