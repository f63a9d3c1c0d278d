import pytest

from okstra_workers.workspace.archive import Entry, Kind
from okstra_workers.workspace.conventions import MAX_BYTES, conventions_in
from okstra_workers.workspace.trees import File, Tree

SKILL = "---\nname: ship\ndescription: >\n  Use when\n  releasing.\n---\ndescription: no"


@pytest.fixture
def found():
    def find(files, patched=(), **links):
        entries = [
            Entry(path, Kind.FILE, text if isinstance(text, bytes) else text.encode())
            for path, text in files.items()
        ]
        entries += [Entry(f"{name}.md", Kind.LINK, target.encode()) for name, target in links.items()]
        tree = Tree({}, {}.get)
        tree.edits = {entry.path: File(entry.kind, entry.content) for entry in entries}
        return conventions_in(tree, patched)

    return find


def test_the_top_comes_first_with_what_it_imports_and_a_link_counts_once(found):
    files = {"api/AGENTS.md": "Inner", "AGENTS.md": "See @docs/style.md, `@b.md`, me@b.md", "b.md": "B"}
    files |= {"docs/style.md": "@../AGENTS.md @../../outside.md", "README.md": "No"}
    assert list(found(files, CLAUDE="AGENTS.md", GEMINI="GEMINI.md")[0].texts) == [
        "AGENTS.md",
        "docs/style.md",
        "api/AGENTS.md",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(found, encoding):
    text = "Évitez les raccourcis, s'il vous plaît : écrivez des tests détaillés.\n"
    assert found({"CLAUDE.md": text.replace("\n", "\r\n").encode(encoding)})[0].texts == {"CLAUDE.md": text}


def test_what_is_only_named_is_attached_as_pinned_once_a_patch_has_changed_it(found):
    files = {
        ".claude/skills/ship/SKILL.md": SKILL,
        ".claude/skills/ship/go.sh": "go",
        "AGENTS.md": "x" * (MAX_BYTES + 1),
    }
    plain, copies = found(files)
    assert (plain.skills, plain.further, copies) == (
        [("ship", "Use when releasing.", ".claude/skills/ship/SKILL.md")],
        ["AGENTS.md"],
        {},
    )
    pinned, copies = found(files, [".claude/skills/ship/go.sh", "AGENTS.md"])
    assert (copies[pinned.skills[0].path], len(copies)) == (SKILL.encode(), 3)
    assert copies[pinned.further[0]] == files["AGENTS.md"].encode()
