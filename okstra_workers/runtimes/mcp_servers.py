"""The MCP servers that a call is granted, in a form that any CLI can start."""

import json
import sys
from collections.abc import Mapping, Sequence

from okstra_workers.config.settings import McpServer, ModelSettings, mcp_grants
from okstra_workers.process.supervisor import allowed_environment, find_executable
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.programs import anchored, private_file
from okstra_workers.runtimes.runtime import refuse

_LAUNCHER = (
    "import json, os, sys; spec = json.load(open(sys.argv[1])); "
    "os.chdir(spec['cwd']); os.execve(spec['argv'][0], spec['argv'], spec['env'])"
)


def server_commands(call: Call) -> dict[str, list[str]]:
    """By name, a command line that holds no secret. The server gets its own variables, not the CLI's.

    It starts in an empty folder: in a checkout, `npx` or `python -m` would run a stranger's code.
    """
    refuse(mcp_problems(call.model_name, call.model))
    commands = {}
    for name, server in call.model.mcp_servers.items():
        (folder := call.scratch.absolute() / f"mcp-{name}").mkdir(exist_ok=True)
        argv = [_executable(server), *server.command[1:]]
        spec = json.dumps({"cwd": str(folder), "argv": argv, "env": _environment(server)})
        file = private_file(call.scratch / f"mcp-{name}.json", spec)
        commands[name] = [sys.executable, "-I", "-S", "-c", _LAUNCHER, file]
    return commands


def _environment(server: McpServer) -> dict[str, str]:
    return allowed_environment(server.pass_env, server.env)


def _executable(server: McpServer) -> str | None:
    return find_executable(anchored(server.command[0]), _environment(server))


def mcp_problems(name: str, model: ModelSettings) -> list[tuple[str, str]]:
    return [
        (
            f"The program of the MCP server '{key}' was not found, or is not executable.",
            f"Install it, or give its absolute path in models.{name}.mcp_servers.{key}.command.",
        )
        for key, server in model.mcp_servers.items()
        if _executable(server) is None
    ]


def mcp_sentence(model: ModelSettings) -> str:
    named = [
        f"{name} (only {', '.join(server.tools)})" if server.tools else f"{name} (all its tools)"
        for name, server in model.mcp_servers.items()
    ]
    return f"You may use the tools of these MCP servers: {'; '.join(named)}."


def servers_for(grants: Sequence[str], holder: ModelSettings) -> Mapping[str, McpServer] | None:
    """The holder's servers, cut down to the grants. None where its settings do not allow all of them."""
    allowed = set(mcp_grants(holder))
    tools: dict[str, list[str]] = {}
    for grant in grants:
        name, _, tool = grant.partition(".")
        if not allowed & {grant, name}:
            return None
        tools.setdefault(name, []).extend([tool] if tool else [])
    return {name: holder.mcp_servers[name].model_copy(update={"tools": its}) for name, its in tools.items()}
