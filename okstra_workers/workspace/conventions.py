"""A repository's instructions for agents, and its skills. They come from the pinned files, not a patch."""

import posixpath
import re
from collections.abc import Collection, Iterator

from okstra_workers.model.pins import OWN_FOLDER
from okstra_workers.rules.surroundings import Conventions, Skill
from okstra_workers.text import decode, encoding_of
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.trees import Tree

MAX_BYTES = 64 * 1024
MAX_SKILLS = 100
_MAX_DESCRIPTION = 1024
_MAX_HOPS = 5
_INSTRUCTIONS = re.compile(r"(?s)(.*/)?((AGENTS|CLAUDE|GEMINI)\.md|\.claude/rules/.+\.md)")
_SKILL = re.compile(r"(?s)(.*/)?\.(claude|agents|codex|gemini|opencode)/skills/[^/]+/SKILL\.md")
_IMPORT = re.compile(r"(?<!\S)@([\w./-]*\w)")
_CODE = re.compile(r"(?s)```.*?```|`[^`\n]*`")
_DESCRIPTION = re.compile(r"(?m)^description:[ \t]*[>|]?[-+]?(.*(?:\n[ \t]+.*)*)")


def conventions_in(tree: Tree, patched: Collection[str]) -> tuple[Conventions, dict[str, bytes]]:
    """Also gives the files to attach: pinned copies of what the prompt only names and a patch changed."""
    paths = sorted(tree.paths(), key=lambda path: (path.count("/"), path))
    texts: dict[str, str] = {}
    further, copies, room = [], {}, MAX_BYTES

    def as_pinned(path: str, whole: list[str]) -> str:
        if set(patched).isdisjoint(whole):
            return path
        copies.update({f"{OWN_FOLDER}/{each}": file.content for each in whole if (file := tree.read(each))})
        return f"{OWN_FOLDER}/{path}"

    named = (_resolved(tree, path) for path in paths if _INSTRUCTIONS.fullmatch(path))
    for path in dict.fromkeys(each for own in named if own for each in _with_imports(tree, own)):
        if (size := len((text := _text(tree, path)).encode())) > room:
            further.append(as_pinned(path, [path]))
        elif text.strip() and text not in texts.values():
            texts[path], room = text, room - size
    skills = []
    found = (_resolved(tree, path) for path in paths if _SKILL.fullmatch(path))
    for path in list(dict.fromkeys(filter(None, found)))[:MAX_SKILLS]:
        folder = posixpath.dirname(path)
        described = _DESCRIPTION.search(_text(tree, path).partition("\n---")[0])
        description = " ".join(described[1].split())[:_MAX_DESCRIPTION] if described else ""
        whole = [each for each in paths if each.startswith(f"{folder}/")]
        skills.append(Skill(posixpath.basename(folder), description, as_pinned(path, whole)))
    return Conventions(texts, further[:MAX_SKILLS], skills), copies


def _resolved(tree: Tree, path: str) -> str | None:
    """CLAUDE.md is often a link to AGENTS.md."""
    for _ in range(_MAX_HOPS):
        if not (path.isprintable() and (file := tree.read(path))):
            return None
        if file.kind is not Kind.LINK:
            return path
        path = posixpath.normpath(
            posixpath.join(posixpath.dirname(path), file.content.decode(errors="replace"))
        )
    return None


def _with_imports(tree: Tree, path: str) -> Iterator[str]:
    """claude takes `@path` for that file's text."""
    found = [path]
    for each in found:
        yield each
        for name in _IMPORT.findall(_CODE.sub("", _text(tree, each)[:MAX_BYTES])):
            imported = _resolved(tree, posixpath.normpath(posixpath.join(posixpath.dirname(each), name)))
            found += [imported] if imported and imported not in found else []


def _text(tree: Tree, path: str) -> str:
    content = file.content if (file := tree.read(path)) else b""
    text = decode(content, path, encoding=encoding_of(content, or_windows_1252=True), errors="replace")
    return "" if "\0" in text else text
