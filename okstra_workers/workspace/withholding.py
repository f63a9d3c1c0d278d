"""Files that hold this fleet's own secrets, or the tokens of a developer's tools.

Each machine knows other secrets. So unlike the rules in secrets.py, these never decide whether a fetched
commit is the one that was pinned, and a worker applies them again to whatever it checks out.
"""

import re
from functools import cache
from pathlib import Path

from okstra_workers.config import masking
from okstra_workers.config.masking import configured_secrets, holds_configured_secret
from okstra_workers.model.base import digest_of
from okstra_workers.workspace.patterns import Patterns

_GLOBS = """
    okstra.toml .mcp.json *.tfvars *.tfvars.json .terraformrc terraform.rc credentials.tfrc.json
    **/.claude/settings.local.json .claude.json claude_desktop_config.json
    **/.cursor/mcp.json **/.vscode/mcp.json **/.roo/mcp.json **/.kiro/settings/mcp.json mcp_config.json
"""
_NAMES = Patterns(_GLOBS.split())
# Teams share these, so they stay unless a key is written in them.
_SHARED_GLOBS = """
    **/.claude/settings*.json **/.codex/config.toml **/.gemini/settings.json opencode.json opencode.jsonc
    okstra*.toml *.okstra.toml mcp.json .aider.conf.yml **/.continue/config.* **/.zed/settings.json
"""
_SHARED = Patterns(_SHARED_GLOBS.split())
_WRITTEN_KEY = re.compile(
    rb"""(?i:key|token|secret|password|authorization|_pat)["']?\s*[=:]\s*["']?(?i:bearer |basic )?"""
    rb"""(?![A-Z_]+["'\s])[\w.+/=-]{12}"""  # Not a variable's name.
    rb"|://[^/\s:@]*:[^/\s@$]+@"
)


def rules_here() -> str:
    """Changes with this process's secrets, and with the program. A noted verdict holds until then."""
    return digest_of(ascii([_program(), sorted(configured_secrets())]))


@cache
def _program() -> str:
    sources = [Path(masking.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return digest_of(b"".join(source.read_bytes() for source in sources))


def is_withheld(path: str, content: bytes) -> bool:
    lower = path.lower()
    if _NAMES.decide(lower, False):
        return True
    return bool(_SHARED.decide(lower, False) and _WRITTEN_KEY.search(content)) or holds_configured_secret(
        content
    )
