"""Fills the generated parts of docs/ from the code: `python scripts/reference.py [--check]`.

A part lies between `<!-- generated: NAME -->` and `<!-- end generated -->`. NAME is `commands`,
`lifecycle`, or the path of a section of the settings or the job, such as `job.packets`.

A field's description may end in "Default: ...", where its default value alone would not tell the reader.
"""

import argparse
import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from okstra_workers import cli
from okstra_workers.config.settings import ENV_PREFIX, CallLimits, Settings
from okstra_workers.model.job import Job
from okstra_workers.rules import lifecycle

Schema = dict[str, Any]

PAGES = Path(__file__).parents[1] / "docs"
PROGRAM = "okstra-workers"
PART = re.compile(r"<!-- generated: (\S+) -->\n.*?<!-- end generated -->", re.DOTALL)
TYPE_NAMES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}
# Every number has an upper bound, but one this high only keeps arithmetic exact.
NO_REAL_BOUND = 10**9


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def command_named(name: str) -> Any:
    # The app loads only the command that is asked for.
    group: Any = typer.main.get_command(cli._app(name))
    return group.commands[name]


def without_python_type(usage: str) -> str:
    """Typer shows an argument as `ID <str>`."""
    return usage if usage.startswith("-") else usage.partition(" <")[0]


def parameters_of(command: Any) -> list[tuple[str, str]]:
    """Each argument and option with its help, as `--help` prints them."""
    context = typer.Context(command)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    return [(f"`{without_python_type(usage)}`", " ".join(text.split())) for usage, text in records]


def command_section(name: str, shared: list[tuple[str, str]]) -> Iterator[str]:
    command = command_named(name)
    usage = " ".join([PROGRAM, name, *command.collect_usage_pieces(typer.Context(command))])
    yield f"## `{name}`"
    yield f"```text\n{usage}\n```"
    yield inspect.cleandoc(command.help)
    if own := [row for row in parameters_of(command) if row not in shared]:
        yield table(["Argument or option", "Meaning"], own)


def commands() -> str:
    index = [(f"[`{name}`](#{name})", command_named(name).short_help) for name in cli.COMMANDS]
    shared = parameters_of(typer.main.get_command(cli._app(None)))
    blocks = [table(["Command", "What it does"], index), "## Global options"]
    blocks.append(table(["Option", "Meaning"], shared))
    return "\n\n".join([*blocks, *(text for name in cli.COMMANDS for text in command_section(name, shared))])


def without_null(field: Schema) -> list[Schema]:
    return [choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null"]


def type_of(field: Schema, map_name: str) -> str:
    """`map_name` is what the file's format calls a set of keys and values."""
    if "anyOf" in field:
        return " or ".join(type_of(choice, map_name) for choice in without_null(field))
    if "enum" in field or "const" in field:
        *others, last = map(as_code, field.get("enum") or [field["const"]])
        return f"{', '.join(others)} or {last}" if others else last
    if field.get("type") == "array":
        items = type_of(field["items"], map_name)
        limit = f", up to {field['maxItems']:,}" if "maxItems" in field else ""
        return f"list of {items}{'s' if items in ('text', map_name) else ''}{limit}"
    if field.get("maximum", NO_REAL_BOUND) < NO_REAL_BOUND:
        return f"{field['minimum']} to {field['maximum']}"
    return TYPE_NAMES.get(field.get("type", ""), map_name)


def default_of(field: Schema) -> str:
    value = field.get("default")
    return "" if value in (None, [], {}) else as_code(value)


def as_code(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def resolved(schema: Schema, definitions: Schema) -> Schema:
    return definitions[schema["$ref"].rpartition("/")[2]] | schema if "$ref" in schema else schema


def sections(schema: Schema, path: tuple[str, ...], definitions: Schema) -> Iterator[tuple[str, Schema]]:
    """Each model in the schema, by the path that leads to it."""
    schema = resolved(schema, definitions)
    # Pydantic leaves a field's description out where it equals its model's.
    fields = {name: resolved(field, definitions) for name, field in schema.get("properties", {}).items()}
    if undescribed := [name for name, field in fields.items() if "description" not in field]:
        sys.exit(f"Give these fields of {schema['title']} a description: {', '.join(undescribed)}.")
    if fields:
        yield ".".join(path), schema | {"properties": fields}
    for name, field in fields.items():
        for choice in without_null(field):
            yield from sections(choice.get("items", choice), (*path, name), definitions)
    if isinstance(by_name := schema.get("additionalProperties"), dict):
        yield from sections(by_name, (*path, "NAME"), definitions)


def field_rows(section: Schema, map_name: str) -> Iterator[tuple[str, str, str, str]]:
    for name, field in section["properties"].items():
        meaning, _, in_words = field["description"].partition(" Default: ")
        default = "**required**" if name in section.get("required", []) else in_words.removesuffix(".")
        yield name, type_of(field, map_name), default or default_of(field), meaning


def settings_table(path: str, section: Schema) -> str:
    prefix = ENV_PREFIX + "".join(f"{key}__" for key in path.split(".")[1:])
    # A model takes these from [limits], where they are described.
    inherited = CallLimits.model_fields if path == "settings.models.NAME" else {}
    rows = [
        (f"`{name}`", kind, default, f"{meaning}<br>`{(prefix + name).upper()}`")
        for name, kind, default, meaning in field_rows(section, "table")
        if name not in inherited
    ]
    return table(["Setting", "Type", "Default", "Meaning and variable"], rows)


def job_table(section: Schema) -> str:
    rows = [(f"`{name}`", *rest) for name, *rest in field_rows(section, "map")]
    return table(["Field", "Type", "Default", "Meaning"], rows)


def lifecycle_diagram() -> str:
    """In Mermaid. `done` goes without a label, and `failed`, which every phase has, is left out."""
    arrows = [
        f"    {phase} --> {following}" + ("" if event == "done" else f": {event}")
        for phase, events in lifecycle.transitions().items()
        for event, following in events.items()
        if event != "failed"
    ]
    return "\n".join(["```mermaid", "stateDiagram-v2", *arrows, "```"])


def parts() -> dict[str, str]:
    settings, job = Settings.model_json_schema(), Job.model_json_schema()
    found = {"commands": commands(), "lifecycle": lifecycle_diagram()}
    for path, section in sections(settings, ("settings",), settings["$defs"]):
        found[path] = settings_table(path, section)
    for path, section in sections(job, ("job",), job["$defs"]):
        found[path] = job_table(section)
    return found


def update(folder: Path, *, write: bool) -> list[str]:
    """Returns the problems that are left."""
    texts = parts()
    pages = {page: page.read_text("utf-8") for page in sorted(folder.rglob("*.md"))}
    marked = {name for text in pages.values() for name in PART.findall(text)}
    problems = [
        f"No page in {folder} has the part {name}; add its markers." for name in texts.keys() - marked
    ]
    problems += [f"The code has no part {name}; remove its markers." for name in marked - texts.keys()]
    if problems:
        return sorted(problems)
    for page, old in pages.items():
        new = PART.sub(
            lambda part: f"<!-- generated: {part[1]} -->\n{texts[part[1]]}\n\n<!-- end generated -->", old
        )
        if new != old and write:
            page.write_text(new, "utf-8")
        elif new != old:
            problems.append(f"{page} does not match the code; run: make format")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description="Fill the generated parts of the reference from the code.")
    parser.add_argument("folder", type=Path, nargs="?", default=PAGES)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a page differs")
    options = parser.parse_args()
    if problems := update(options.folder, write=not options.check):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
