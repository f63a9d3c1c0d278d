"""The vendors' real binaries, kept away from every real account and aimed at the imitation.

A process that calls them gets `safe_environment(...)` as its whole environment. Then either configure
`model_config(cli, mock)`, or, for a run without configuration, call `install_logged_in(cli, home, mock)`.
"""

import base64
import json
import os
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

from tests.support.vendor_mock import Step

CLIS = ("claude", "codex")
CONFIGURED_CLIS = ("gemini", "opencode")  # Never used without a configuration.
MODEL_IDS = {"claude": "sonnet", "codex": "gpt-6.2-sol", "gemini": "gemini-3.5-flash", "opencode": "mock/m1"}
READ_TOOLS = {
    "claude": ["Bash", "Glob", "Grep", "Read"],
    "codex": ["exec_command", "write_stdin"],
    "gemini": ["glob", "list_directory", "read_file", "run_shell_command"],
    "opencode": ["glob", "grep", "read"],
}
WRITE_TOOLS = {
    "claude": ["Bash", "Edit", "Glob", "Grep", "Read", "Write"],
    "codex": ["apply_patch", "exec_command", "write_stdin"],
    "gemini": ["glob", "list_directory", "read_file", "replace", "run_shell_command", "write_file"],
    "opencode": ["edit", "glob", "grep", "read", "write"],
}
DUMMY_KEY = "dummy-key"

_BIN = Path(__file__).parents[2] / ".tools/clis/node_modules/.bin"
_SYSTEM_TOOLS = ("node", "git", "sh", "bash", "env", "cat", "ls", "sed", "head", "touch", "sleep")
_SYSTEM_PATH = os.environ.get("PATH", os.defpath)


def executable(cli):
    path = _BIN / cli
    assert path.exists(), f"{path} is missing: `make test` installs it"
    return path


def safe_environment(home, mock):
    """A throwaway HOME, a PATH without any model CLI, and a proxy that leads nowhere."""
    folder = home / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    for tool in _SYSTEM_TOOLS:
        found = shutil.which(tool, path=_SYSTEM_PATH)
        assert found, f"{tool} is not installed"
        if not (folder / tool).exists():
            (folder / tool).symlink_to(found)
    proxy = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), mock.url) | {"NO_PROXY": "127.0.0.1,localhost"}
    return {"HOME": str(home), "PATH": str(folder), "LANG": "C.UTF-8", **proxy}


def link_ripgrep(folder):
    """Without it opencode would try to download one. Codex's package brings it."""
    (folder / "rg").symlink_to(next((_BIN.parent / "@openai").rglob("rg")))


def model_config(cli, mock, *, key=True, **settings):
    """A `[models.NAME]` table, as a user would write it for a gateway."""
    if cli == "claude":
        env, key_name = {"ANTHROPIC_BASE_URL": mock.url, "CLAUDE_CODE_MAX_RETRIES": "0"}, "ANTHROPIC_API_KEY"
    elif cli == "gemini":
        env, key_name = {"GOOGLE_GEMINI_BASE_URL": mock.url}, "GEMINI_API_KEY"
    elif cli == "opencode":
        options = {"baseURL": f"{mock.url}/v1"} | ({"apiKey": "{env:MOCK_API_KEY}"} if key else {})
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options}
        provider["models"] = {"m1": {"variants": {"low": {"reasoningEffort": "low"}}}}
        env = {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"mock": provider}})}
        # Loading its catalog of every vendor's models is half the cost of a call.
        env["OPENCODE_MODELS_PATH"] = str(Path(__file__).with_name("no_models.json"))
        key_name = "MOCK_API_KEY"
    else:
        env, key_name = {"OPENAI_BASE_URL": f"{mock.url}/v1"}, "CODEX_API_KEY"
    env |= {key_name: DUMMY_KEY} if key else {}
    return {
        "runtime": cli,
        "executable": str(executable(cli)),
        "model_id": MODEL_IDS[cli],
        "env": env,
        **settings,
    }


def codex_token(expiry=4_000_000_000, serial=0):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "dummy", "chatgpt_user_id": "dummy"}
    claims = json.dumps({"exp": expiry, "jti": serial, "https://api.openai.com/auth": account})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.ZHVtbXk"


def codex_login(token, refresh_token="dummy"):
    tokens = {"id_token": token, "access_token": token, "refresh_token": refresh_token, "account_id": "dummy"}
    return {"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}


def store_login(cli, home):
    """A dummy subscription login, where the CLI keeps a real one."""
    if cli == "claude":
        login = {"accessToken": "dummy-login", "refreshToken": "dummy", "expiresAt": 4_000_000_000_000}
        login |= {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
        path, content = home / ".claude/.credentials.json", {"claudeAiOauth": login}
    else:
        path, content = home / ".codex/auth.json", codex_login(codex_token())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def install_logged_in(cli, home, mock):
    """Put a logged-in CLI on the safe PATH: a wrapper that aims the real binary at the imitation."""
    store_login(cli, home)
    real = shlex.quote(str(executable(cli)))
    if cli == "claude":
        script = f'ANTHROPIC_BASE_URL={mock.url} exec {real} "$@"'
    else:
        aim = f"-c openai_base_url={mock.url}/v1 -c chatgpt_base_url={mock.url}/backend-api"
        aim += " -c features.enable_request_compression=false"  # The imitation reads plain JSON only.
        script = f'[ "$1" = exec ] && exec {real} "$@" {aim}\nexec {real} "$@"'
    wrapper = home / "bin" / cli
    wrapper.parent.mkdir(parents=True, exist_ok=True)
    wrapper.write_text(f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)


def tools_offered(body):
    """The sorted names of the tools in a request's body. Codex may list them inside `input`."""

    def names(tools):
        for tool in tools:
            nested = tool.get("tools", tool.get("functionDeclarations"))
            named = tool.get("function", tool)
            yield from [named.get("name", tool.get("type"))] if nested is None else names(nested)

    return sorted(
        name for holder in (body, *body.get("input", [])) for name in names(holder.get("tools", []))
    )


def prompt_in(body):
    """All the text of a request's user messages."""
    items = body.get("messages") or body.get("input") or body.get("contents", [])
    contents = [item.get("content", item.get("parts")) for item in items if item.get("role") == "user"]
    blocks = [
        block
        for content in contents
        for block in ([{"text": content}] if isinstance(content, str) else content)
    ]
    return "\n".join(block["text"] for block in blocks if "text" in block)


def structured_step(body, value):
    """The step that answers a request for a structured reply, in that CLI's way."""
    if "StructuredOutput" in tools_offered(body):
        return Step(tool="StructuredOutput", args=value)
    return Step(text=json.dumps(value))


def read_step(cli, path):
    """The step that makes the CLI read a file."""
    if cli == "claude":
        return Step(tool="Read", args={"file_path": str(path)})
    if cli == "gemini":
        return Step(tool="read_file", args={"file_path": str(path)})
    if cli == "opencode":
        return Step(tool="read", args={"filePath": str(path)})
    return Step(tool="exec_command", args={"cmd": f"cat {shlex.quote(str(path))}"})


def write_step(cli, path, line):
    """The step that makes the CLI create a file of one line."""
    if cli == "claude":
        return Step(tool="Write", args={"file_path": str(path), "content": f"{line}\n"})
    if cli == "gemini":
        return Step(tool="write_file", args={"file_path": str(path), "content": f"{line}\n"})
    if cli == "opencode":
        return Step(tool="write", args={"filePath": str(path), "content": f"{line}\n"})
    return Step(tool="apply_patch", args=f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch")


def edit_step(cli, path, old, new):
    """The step that makes the CLI replace one whole line."""
    if cli == "claude":
        return Step(tool="Edit", args={"file_path": str(path), "old_string": old, "new_string": new})
    if cli == "gemini":
        change = {"old_string": old, "new_string": new, "instruction": "Change it."}
        return Step(tool="replace", args={"file_path": str(path), **change})
    if cli == "opencode":
        return Step(tool="edit", args={"filePath": str(path), "oldString": old, "newString": new})
    change = f"*** Update File: {path}\n@@\n-{old}\n+{new}"
    return Step(tool="apply_patch", args=f"*** Begin Patch\n{change}\n*** End Patch")


def shell_step(cli, line):
    if cli == "claude":
        return Step(tool="Bash", args={"command": line})
    if cli in CONFIGURED_CLIS:
        tool = "run_shell_command" if cli == "gemini" else "bash"
        return Step(tool=tool, args={"command": line, "description": "Run it."})
    return Step(tool="exec_command", args={"cmd": line})


def plan_headers(status="allowed", window="five_hour", resets_at=4_000_000_000, overage="allowed", **used):
    """What Anthropic tells a subscription with each answer. `used` is the share of `5h`, `7d` or `7d_oi`."""
    fields = {"status": status, "representative-claim": window, "reset": resets_at, "overage-status": overage}
    for name, share in used.items():
        fields |= {f"{name}-utilization": share, f"{name}-reset": resets_at}
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in fields.items()}


def http_config(runtime, mock, **settings):
    """A `[models.NAME]` table for `anthropic` or `openai`."""
    model_id = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-4o"}[runtime]
    env = {f"{runtime.upper()}_API_KEY": DUMMY_KEY}
    return {"runtime": runtime, "base_url": f"{mock.url}/v1", "model_id": model_id, "env": env, **settings}
