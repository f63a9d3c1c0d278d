"""How a workspace differs from its base."""

import os
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.git import sealed_environment
from okstra_workers.workspace.git_folder import in_checkout
from okstra_workers.workspace.worktree import read_blobs


@dataclass(frozen=True)
class Comparison:
    diff: str
    changed: list[str]
    deleted: dict[str, bytes]
    """With what they held. A file that was moved counts under its old name."""


def compare(checkout: Path, base: str) -> Comparison:
    """Uses up the checkout."""
    in_checkout(checkout, "add", "--all", "--force")
    options = ("diff", "--cached", "--no-ext-diff", "--no-textconv", "--ignore-submodules")
    listing = os.fsdecode(in_checkout(checkout, *options, "--name-status", "--no-renames", "-z", base, "--"))
    words = listing.split("\0")[:-1]
    gone = [path for status, path in zip(words[::2], words[1::2], strict=True) if status == "D"]
    names = {f"{base}:{path}": path for path in gone if path.isprintable()}
    contents = read_blobs(checkout, list(names), sealed_environment())
    # Else the branch's own `.gitattributes` could keep its changes out of sight.
    (checkout / ".git/info/attributes").write_text("* !diff\n")
    diff = in_checkout(checkout, "-c", "core.quotePath=false", *options, "--find-renames", base, "--")
    return Comparison(
        diff.decode(errors="replace").replace("\0", "\ufffd"),
        shown(words[1::2]),
        {names[name]: content for name, content in contents.items()},
    )
