"""The tools that claude is granted, and the files that their use has shown it."""

import json
import re
import shlex
from os.path import isfile
from pathlib import Path

from okstra_workers.model.codes import Access
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.mcp_servers import server_commands
from okstra_workers.runtimes.plain_schema import plain_schema
from okstra_workers.runtimes.programs import private_file
from okstra_workers.runtimes.shells import NO_GIT, shell_script
from okstra_workers.runtimes.values import Json, as_object, as_objects, as_text
from okstra_workers.sandbox.shell import shell_program

_READING = ("Read", "Grep", "Glob")
_TOOLS: dict[Access, tuple[str, ...]] = {"none": (), "read": _READING, "write": (*_READING, "Edit", "Write")}
_SHELL_ENV = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_IN_PROCESS_SHELL_READS": "1",  # They would pass by the sandbox.
    "BASH_DEFAULT_TIMEOUT_MS": "600000",  # Its own two minutes are too few for many a test suite.
    "BASH_MAX_TIMEOUT_MS": "1800000",
    "SHELL": shell_program(),
}
# claude ends each line by noting its folder, in a file outside the sandbox. We keep that note inside.
_STAYS_IN_FOLDER = (
    """line='cd "$(cat "$TMPDIR/.cwd" 2>/dev/null)" 2>/dev/null; '"${line% && pwd -P >| *}"'"""
    """ && pwd -P >| "$TMPDIR/.cwd"'"""
)
_MCP_ENV = {
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_CONNECTION_NONBLOCKING": "false",
}
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def tools_of(access: Access, has_shell: bool) -> tuple[str, ...]:
    return (*_TOOLS[access], *["Bash"] * has_shell)


def permissions_of(call: Call) -> Json:
    rules = [
        f"mcp__{name}__{re.sub(r'[./]', '_', tool)}"
        for name, server in call.model.mcp_servers.items()
        for tool in server.tools or ["*"]
    ]
    rules += ["Edit(./**)"] * (call.access == "write") + ["Bash"] * (call.shell is not None)
    return {"permissions": {"allow": rules}} if rules else {}


def reply_schema(call: Call) -> Json | None:
    """It becomes a tool's input. None where claude or its API would refuse it: the prompt has it too."""
    form = plain_schema(call.schema)
    return form if form and all(map(_PROPERTY_NAME.fullmatch, form.get("properties", {}))) else None


def mcp_argument(call: Call) -> str:
    """Safe mode turns off every MCP server, so with one the variables of `tool_variables` take its place."""
    servers = {name: {"command": script} for name, script in _server_scripts(call).items()}
    return f"--mcp-config={json.dumps({'mcpServers': servers})}" if servers else "--safe-mode"


def _server_scripts(call: Call) -> dict[str, str]:
    return {
        name: private_file(call.scratch / f"mcp-{name}.sh", f"#!/bin/sh\nexec {shlex.join(argv)}\n", 0o700)
        for name, argv in server_commands(call).items()
    }


def tool_variables(call: Call) -> dict[str, str]:
    env = _MCP_ENV if call.model.mcp_servers else {}
    if not call.shell:
        return env
    # claude starts its MCP servers through the same prefix. Those are the user's own, and stay outside.
    servers = map(shlex.quote, _server_scripts(call).values())
    starts = (f"case $1 in {path}|{shlex.quote(path)}) exec {path}; esac" for path in servers)
    script = shell_script(
        call, "\n".join([*starts, "line=$1"]), then="" if call.model.shell_commands else _STAYS_IN_FOLDER
    )
    return env | _SHELL_ENV | NO_GIT | {"CLAUDE_CODE_SHELL_PREFIX": script}


def text_of(result: Json) -> str:
    content = result.get("content")
    return as_text(content) or "\n".join(as_text(block.get("text")) for block in as_objects(content))


def files_shown_by(use: Json, result: Json, cwd: Path) -> list[str] | None:
    """None where the tool may have shown any file."""
    arguments, shown = as_object(use.get("input")), text_of(result)
    path = as_text(arguments.get("file_path"))
    match use.get("name"):
        case _ if result.get("is_error"):
            return []
        case str(name) if name.startswith("mcp__"):
            return None
        case "Read" if "/tool-results/" in path and not Path(path).is_relative_to(cwd):
            return None  # The rest of a search that was too long to show.
        case "Read" | "Edit" | "Write":
            return [path]
        case "Grep" if arguments.get("output_mode") == "content":
            return _files_in_search(shown, as_text(arguments.get("path")), cwd)
    return []


def _files_in_search(shown: str, searched: str, cwd: Path) -> list[str]:
    """Lines are `path:12:text`, or `path-12-text` for context. The path or the number may be left out."""
    numbered = re.findall(r"^(?:(.{1,500}?):)??\d+:", shown, re.MULTILINE)
    if isfile(cwd / searched):  # noqa: PTH113 - unlike pathlib's, it takes any text, however long
        return [] if shown.startswith("No matches found") else [searched]
    others = re.findall(r"^([^:\n]{1,500}):", shown, re.MULTILINE)
    others += re.findall(r"^(.{1,500}?)-\d+-", shown, re.MULTILINE)
    found = [path for path in dict.fromkeys(others) if isfile(cwd / path)]  # noqa: PTH113
    return [*(path or searched for path in dict.fromkeys(numbered)), *found]
