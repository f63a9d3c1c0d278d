"""One agent's Markdown file, in our form or Claude Code's. Fields that we do not know are left alone."""

import re
import textwrap
from typing import Any

from okstra_workers.contracts.agents import AgentPin
from okstra_workers.contracts.codes import ACCESS_ORDER, Access
from okstra_workers.contracts.errors import InvalidInput, Problem
from okstra_workers.contracts.faults import quoted
from okstra_workers.contracts.fields import is_sound_text, list_in
from okstra_workers.contracts.job import is_packet_id
from okstra_workers.contracts.job_syntax import read_tree
from okstra_workers.contracts.tree import Unreadable, plain

MAX_MEMBERS = 32

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.M)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.M)
_SPEAKERS = {"user", "assistant", "context", "example", "examples", "commentary"}
"""They start the lines of an example in a description."""
_ONE_NAME = re.compile(r"([^\s,()]+)(\([^)]*\))?")
_WRITING_TOOLS = {"edit", "write", "multiedit", "notebookedit"}
_READING_TOOLS = {"read", "grep", "glob", "ls", "notebookread", "lsp", "bash", "powershell"}


def parse_agent(text: str, digest: str) -> AgentPin | None:
    """None for a file that is no agent's. Raises InvalidInput with every problem."""
    if not (opening := _OPENING.match(text)):
        return None
    closing = _CLOSING.search(text, opening.end())
    fields, problems = _fields(text[opening.end() : closing.start() if closing else None])
    if not fields.keys() & {"name", "tools", "access", "members"}:
        return None  # a page of notes
    if closing is None:
        raise InvalidInput("", [Problem("", "the front matter never ends; close it with a line of ---")])
    problems += _problems(fields)
    if not is_sound_text(text + "".join(str(value) for value in fields.values())):
        problems.append(Problem("", "holds a NUL or half of a Unicode character; remove it"))
    if problems:
        raise InvalidInput("", problems)
    model = str(fields.get("model") or "").strip()
    return AgentPin(
        name=str(fields["name"]),
        description=str(fields.get("description") or "").strip(),
        instructions=text[closing.end() :].strip(),
        model=None if model.lower() in ("", "inherit") else model,
        access=_access(fields),
        members=_names(fields.get("members")),
        digest=digest,
    )


def _fields(front: str) -> tuple[dict[str, Any], list[Problem]]:
    """Each field is read alone, since descriptions are often not valid YAML."""
    front = textwrap.dedent(front)
    starts = [key for key in _KEY.finditer(front) if key[1].lower() not in _SPEAKERS]
    fields: dict[str, Any] = {}
    problems = []
    for key, following in zip(starts, [*starts[1:], None], strict=False):
        name = key[1]
        if name in fields and name in ("name", "model", "access", "tools", "disallowedTools", "members"):
            problems.append(Problem(name, "is given twice; keep one"))
        fields[name] = _value(name, front[key.end() : following.start() if following else None])
    return fields, problems


def _value(name: str, typed: str) -> object:
    # In bare prose, YAML would take " #" for a comment and "[" for a list.
    is_prose = name == "description" and not typed.lstrip().startswith(("'", '"', "|", ">"))
    if not is_prose:
        try:
            read = plain(read_tree(f"value: {typed}").data)
            if isinstance(read, dict) and list(read) == ["value"]:
                return read["value"]
        except Unreadable:
            pass
    return "\n".join(line.strip() for line in typed.replace("\\n", "\n").strip().split("\n"))


def _problems(fields: dict[str, Any]) -> list[Problem]:
    problems = [
        Problem(name, "must be text")
        for name in ("name", "description", "model")
        if isinstance(fields.get(name), list | dict)
    ]
    problems += [
        Problem(name, "must be a list of names, such as [a, b]")
        for name in ("tools", "disallowedTools", "members")
        if not _is_list_of_names(fields.get(name))
    ]
    name, access, members = fields.get("name"), fields.get("access"), _names(fields.get("members"))
    if not name:
        problems.append(Problem("name", "is required"))
    elif isinstance(name, str) and not is_packet_id(name):
        problems.append(Problem("name", f"{quoted(name)} must be 1 to 128 ASCII letters, digits and ._:/@-"))
    if access is not None and access not in ACCESS_ORDER:
        problems.append(Problem("access", f"must be one of {', '.join(ACCESS_ORDER)}, not {quoted(access)}"))
    if "members" in fields and not 1 <= len(members) <= MAX_MEMBERS:
        problems.append(
            Problem("members", f"must name 1 to {MAX_MEMBERS} agents; remove it if this is no team")
        )
    return problems


def _is_list_of_names(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(entry, str) for entry in value)
    return value is None or (isinstance(value, str) and not value.startswith("["))


def _names(value: object, *, whole_only: bool = False) -> list[str]:
    """From a list or from `a, b`. A tool may be narrowed, as in `Bash(git diff:*)`."""
    found = (match for entry in list_in(value) for match in _ONE_NAME.finditer(str(entry)))
    return [match[1].strip("'\"") for match in found if not (whole_only and match[2])]


def _access(fields: dict[str, Any]) -> Access | None:
    """The lowest that any field sets. A shell alone makes no writer: reviewers list it for `git diff`."""
    ceilings: list[Access] = [level for level in ACCESS_ORDER if level == fields.get("access")]
    listed = {name.lower() for name in _names(fields.get("tools"))}
    denied = {name.lower() for name in _names(fields.get("disallowedTools"), whole_only=True)}
    inherits = fields.get("tools") in (None, "") or bool(listed & {"*", "all"})
    tools = ({"edit", "write", "read", "grep", "glob", "bash"} if inherits else listed) - denied
    if not tools & _WRITING_TOOLS:
        ceilings.append("read" if tools & _READING_TOOLS else "none")
    elif not inherits:
        ceilings.append("write")
    if fields.get("permissionMode") == "plan":
        ceilings.append("read")
    return min(ceilings, key=ACCESS_ORDER.index, default=None)
