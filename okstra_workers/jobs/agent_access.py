"""The access that an agent's front matter allows. A limit that is not understood is a fault, not ignored."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from okstra_workers.jobs.front_matter import Entry
from okstra_workers.model.codes import ACCESS_ORDER, Access
from okstra_workers.model.faults import quoted
from okstra_workers.model.fields import list_in

LIMITS = {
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


def read_access(entries: Sequence[Entry]) -> tuple[Access | None, list[str]]:
    """The lowest that any field sets, and the faults."""
    given: dict[str, list[Entry]] = {name: [] for name in LIMITS.values()}
    faults = []
    for entry in entries:
        if entry.word in LIMITS:
            given[LIMITS[entry.word]].append(entry)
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
    is_alike = _LIKE_A_LIMIT.search(entry.word) or _mistyped(entry.word, list(LIMITS))
    is_typo = get_close_matches(entry.word[:100], LIMITS, cutoff=0.8)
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


def _tools(value: object) -> list[str]:
    """From a list, a map or `a, b`. A tool may be narrowed, as in `Bash(git diff:*)`."""
    return [match[1].lower() for entry in list_in(value) for match in _TOOL.finditer(_text(entry))]


def _text(entry: object) -> str:
    return " ".join(entry) if isinstance(entry, dict) else str(entry)


def _writes_only_some_files(entry: Entry) -> bool:
    tools = (match for listed in list_in(entry.value) for match in _TOOL.finditer(_text(listed)))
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
