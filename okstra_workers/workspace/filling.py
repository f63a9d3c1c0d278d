"""Writes a snapshot's files into a folder of our own."""

import os
from pathlib import Path

from okstra_workers.workspace.archive import BadArchive, Kind
from okstra_workers.workspace.selection import stays_inside
from okstra_workers.workspace.survey import Stamp, stamp_of
from okstra_workers.workspace.trees import Tree, is_git_path, make_folders

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def write_files(root: Path, tree: Tree, stamps: dict[str, Stamp]) -> None:
    """Those with no stamp, which they then get. Links come last, so nothing is written through one."""
    lacking = [path for path in tree.places if path not in stamps]
    for folder in sorted({path.rpartition("/")[0] for path in lacking}):
        if is_git_path(name := folder.partition("/")[0]):  # Some disks take it for `.git`.
            (root / ".git").mkdir(exist_ok=True)
            if (root / name).exists() and (root / name).samefile(root / ".git"):
                raise FileExistsError(name)
        make_folders(root / folder)
    links = {}
    top = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for path in lacking:
            place = tree.places[path]
            if place.kind is Kind.LINK:
                links[path] = os.fsdecode(tree.content(place)) if place.size < 4096 else ""
                continue
            file = os.open(path, _NEW, 0o755 if place.kind is Kind.EXECUTABLE else 0o644, dir_fd=top)
            try:
                content = tree.content(place)
                while content:
                    content = content[os.write(file, content) :]
            finally:
                os.close(file)
            stamps[path] = stamp_of(os.lstat(path, dir_fd=top))
    finally:
        os.close(top)
    _make_links(root.resolve(), links, stamps)


def _make_links(root: Path, links: dict[str, str], stamps: dict[str, Stamp]) -> None:
    for path, target in links.items():
        if not stays_inside(path, links):
            raise BadArchive(f"it holds the unsafe link {path!r}")
        (root / path).symlink_to(target)
        stamps[path] = stamp_of((root / path).lstat())
    for path in links:  # The disk may take two names for one.
        if not Path(os.path.realpath(root / path)).is_relative_to(root):
            raise BadArchive(f"it holds the unsafe link {path!r}")
