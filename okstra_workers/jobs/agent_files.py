"""One agent's Markdown file, in our form or Claude Code's. Fields that we do not know are left alone."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from okstra_workers.jobs.syntax import read_tree
from okstra_workers.jobs.tree import Unreadable, plain
from okstra_workers.model.codes import ACCESS_ORDER, Access
from okstra_workers.model.faults import quoted
from okstra_workers.model.fields import is_sound_text, list_in
from okstra_workers.model.pins import AgentPin

MAX_MEMBERS = 32

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---+", re.M)
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,128}")
_KEY = re.compile(
    r"""["']?([A-Za-z][\w-]*|(?i:(?:dis)?allowed tools|permission mode|read only))["']?[ \t]*:"""
)
_MISPLACED_LIMIT = re.compile(
    r"[\s-]*(access|(?:(?:dis)?allowed[_-]?)?tools|permission[_-]?mode)[ \t]*[:=\uff1a]", re.I
)
_OPENS_A_BLOCK = re.compile(r"\s*([|>#\[{]|$)")
_SPEAKERS = {"user", "assistant", "context", "example", "examples", "commentary"}
"""They start the lines of an example in a description."""

_LIMITS = {
    "access": "access",
    "tools": "tools",
    "allowedtools": "tools",
    "disallowedtools": "disallowedTools",
    "permissionmode": "permissionMode",
    "readonly": "readonly",
}
"""By a key's word."""

_TOOL = re.compile(r"""([^\s,;|()\[\]'"]+)(\s*\([^)]*\))?""")
_WRITING = {"edit", "write", "multiedit", "notebookedit"}
_READING = {"read", "grep", "glob", "ls", "notebookread", "lsp", "bash", "powershell"}
_INHERITED = {"edit", "write", "read", "grep", "glob", "bash"}
_LIKE_A_LIMIT = re.compile(r"tool|access(?!ib)|permis|sandbox|deny|denied|disallow|write|mode$")
_LOWERS = re.compile(r"\b(read|readonly|none|plan|deny|write|edit|false|no)\b")


class Entry(NamedTuple):
    key: str
    value: object

    @property
    def word(self) -> str:
        """The key, whatever its case and dashes."""
        return re.sub(r"[\s_-]", "", self.key.lower())


def parse_agent(text: str, digest: str) -> AgentPin | None:
    """None for a file that is no agent's. A bad one has its fault, and its name if that can be read."""
    if not (opening := _OPENING.match(text)):
        return None
    closing = _CLOSING.search(text, opening.end())
    entries = _entries_in(text[opening.end() : closing.start() if closing else None])
    if not {entry.word for entry in entries} & {"name", "members", *_LIMITS}:
        return None  # a page of notes
    name = _text(entries, "name")
    name = name if _NAME.fullmatch(name) else ""
    if closing is None:
        return AgentPin(name=name, digest=digest, fault="the front matter never ends; close it with ---")
    access, faults = _read_access(entries)
    members = _members(entries)
    if not name:
        faults.append("name: is required, as one line of at most 128 characters")
    if any(entry.word == "members" for entry in entries) and not 1 <= len(members) <= MAX_MEMBERS:
        faults.append(f"members: must name 1 to {MAX_MEMBERS} agents; remove it if this is no team")
    description, model = _text(entries, "description"), _text(entries, "model")
    if not is_sound_text("".join([text, description, model, *members])):
        faults.append("holds a NUL or half of a Unicode character; remove it")
    if faults:
        return AgentPin(name=name, digest=digest, fault="; ".join(faults))
    return AgentPin(
        name=name,
        description=description,
        instructions=text[closing.end() :].strip(),
        model=None if model.lower() in ("", "inherit") else model,
        access=access,
        members=members,
        digest=digest,
    )


def _value(entries: Sequence[Entry], key: str) -> object:
    """The last, as in Claude Code. The exact key wins: a `Name:` beside it is a line of the description."""
    exact = [entry.value for entry in entries if entry.key == key]
    return (exact or [entry.value for entry in entries if entry.word == key] or [None])[-1]


def _text(entries: Sequence[Entry], key: str) -> str:
    value = _value(entries, key)
    return value.strip() if isinstance(value, str) else ""


def _members(entries: Sequence[Entry]) -> list[str]:
    value = _value(entries, "members")
    names = value.split(",") if isinstance(value, str) else list_in(value)
    return [name for listed in names if (name := str(listed).strip())]


def _entries_in(front: str) -> list[Entry]:
    """Each is read alone, since the whole is often not valid YAML."""
    if front.lstrip().startswith("{") and isinstance(whole := _yaml(front), dict):
        return [Entry(key, value) for key, value in whole.items()]
    return [Entry(key, _read_value(key, "\n".join(lines))) for key, lines in _split(textwrap.dedent(front))]


def _split(front: str) -> list[tuple[str, list[str]]]:
    """Each key, with its lines."""
    fields = [("", ["text"])]  # takes what stands before the first key
    for line in front.split("\n"):
        start, (_, lines) = _KEY.match(line), fields[-1]
        # A limit with a stray indent or an = must not pass for more of the text above it.
        if not start and not (line[:1].isspace() and _OPENS_A_BLOCK.match(lines[0])):
            start = _MISPLACED_LIMIT.match(line)
        if start and start[1].lower() not in _SPEAKERS:
            fields.append((start[1], [line[start.end() :]]))
        else:
            lines.append(line)
    return fields[1:]


def _read_value(key: str, typed: str) -> object:
    is_description = key.lower() == "description"
    # In bare prose, YAML would take " #" for a comment and "[" for a list.
    if not is_description or typed.lstrip().startswith(("'", '"', "|", ">")):
        read = _yaml(f"value: {typed}")
        if isinstance(read, dict) and list(read) == ["value"]:
            return read["value"]
    return "\n".join(line.strip() for line in typed.replace("\\n", "\n").strip().split("\n"))


def _yaml(text: str) -> object:
    with suppress(Unreadable):
        return plain(read_tree(text).data)
    return None


def _read_access(entries: Sequence[Entry]) -> tuple[Access | None, list[str]]:
    """The lowest that any field sets. A limit that is not understood is a fault, not ignored."""
    given: dict[str, list[Entry]] = {name: [] for name in _LIMITS.values()}
    faults = []
    for entry in entries:
        if entry.word in _LIMITS:
            given[_LIMITS[entry.word]].append(entry)
        elif _may_be_a_limit(entry):
            faults.append(
                f"{entry.key}: may be meant to limit the agent; write access, tools or disallowedTools"
            )
    denied = {name for entry in given["disallowedTools"] for name in _tools(entry.value)}
    faults += [
        f"disallowedTools: {quoted(name)} is no tool; did you mean {near.title()}?"
        for name in sorted(denied - _WRITING - {"todowrite"})
        if (near := _mistyped(name, ["write", "edit"]))
    ]
    if any(re.match(r"\*\w", name) for name in denied):
        faults.append("disallowedTools: an alias is not followed; list the tools")
    ceilings = [_tools_ceiling(entry.value, denied) for entry in given["tools"]]
    ceilings = ceilings or [_tools_ceiling("*", denied)]
    ceilings += ["none"] if denied & {"*", "all"} else []
    for entry in (*given["access"], *given["permissionMode"], *given["readonly"]):
        try:
            ceilings.append(_stated(entry))
        except ValueError as error:
            faults.append(f"{entry.key}: {error}")
    access = min(filter(None, ceilings), key=ACCESS_ORDER.index, default=None)
    if access == "write" and any(map(_writes_only_some_files, given["tools"])):
        faults.append("tools: cannot limit Edit or Write to some files; give the job or packet writePaths")
    return access, faults


def _mistyped(word: str, words: Sequence[str]) -> str | None:
    return next(iter(get_close_matches(word[:100], words, n=1, cutoff=0.75)), None)


def _may_be_a_limit(entry: Entry) -> bool:
    is_alike = _LIKE_A_LIMIT.search(entry.word) or _mistyped(entry.word, list(_LIMITS))
    is_typo = get_close_matches(entry.word[:100], _LIMITS, cutoff=0.8)
    return bool(is_typo or (is_alike and _LOWERS.search(str(entry.value).lower())))


def _stated(entry: Entry) -> Access | None:
    text = "" if entry.value is None else str(entry.value).strip().lower()
    if entry.word == "readonly":
        return None if text in ("", "false", "no", "off") else "read"
    if entry.word == "permissionmode":
        if re.search("plan|read", text):
            return "read"
        if _mistyped(text, ["plan"]):
            raise ValueError(f"{quoted(entry.value)} is no mode; did you mean plan?")
        return None
    if text and text not in ACCESS_ORDER:
        raise ValueError(f"must be one of {', '.join(ACCESS_ORDER)}, not {quoted(entry.value)}")
    return next((level for level in ACCESS_ORDER if level == text), None)


def _tool_matches(value: object) -> Iterator[re.Match[str]]:
    """From a list, a map or `a, b`. A tool may be narrowed, as in `Bash(git diff:*)`."""
    for listed in list_in(value):
        yield from _TOOL.finditer(" ".join(listed) if isinstance(listed, dict) else str(listed))


def _tools(value: object) -> list[str]:
    return [match[1].lower() for match in _tool_matches(value)]


def _writes_only_some_files(entry: Entry) -> bool:
    tools = _tool_matches(entry.value)
    scopes = [(match[2] or "").strip(" ()*/.") for match in tools if match[1].lower() in _WRITING]
    return bool(scopes) and all(scopes)


def _tools_ceiling(value: object, denied: set[str]) -> Access | None:
    if isinstance(value, dict):  # opencode's form, which switches tools on and off
        on = {name.lower() for name, switch in value.items() if str(switch).lower() in ("true", "allow")}
        off = {name.lower() for name in value} - on
        return "read" if not (on - denied) & _WRITING and (on or (off | denied) & _WRITING) else None
    listed = _tools(value)
    if "except" in listed:
        listed, denied = listed[: listed.index("except")], denied | set(listed[listed.index("except") :])
    if not {"*", "all"} & set(listed):
        return _level(set(listed) - denied)
    level = _level(_INHERITED - denied)
    return None if level == "write" else level


def _level(tools: set[str]) -> Access:
    """A shell alone makes no writer: reviewers list it for `git diff`."""
    return "write" if tools & _WRITING else "read" if tools & _READING else "none"
