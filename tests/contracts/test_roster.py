import pytest

from okstra_workers.cli.checks.agents import agent_findings
from okstra_workers.contracts.errors import InvalidInput
from okstra_workers.contracts.roster import load_roster
from okstra_workers.contracts.settings_input import parse_settings

CLAUDE_CODE = """\
---
name: code-reviewer
description: Use when: a PR such as #12 is ready. Examples:\\n<example>
Context: The user wrote code.
user: "Review this"
</example>
tools: Read, Grep, Bash(git diff:*, git log:*)
model: sonnet
color: red
hooks:
  Stop: [{command: x}]
---
You review.

---
Be brief.
"""


@pytest.fixture
def roster(tmp_path):
    def load(settings="", **files):
        for name, content in files.items():
            path = tmp_path / "agents" / f"{name.replace('__', '/')}.md"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_roster(parse_settings(f'agent_dirs = "agents"\n{settings}', tmp_path / "o.toml", {}))

    return load


def agent(name, more=""):
    return f"---\nname: {name}\n{more}\n---\nWork.\n"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_claude_code_file_loads_as_it_is(roster, encoding, newline):
    models = '[models.mid]\nruntime = "claude"\nmodel_id = "claude-sonnet-4-5"'
    [found] = roster(models, deep__one=CLAUDE_CODE.replace("\n", newline).encode(encoding)).values()
    assert (found.name, found.model, found.access) == ("code-reviewer", "mid", "read")
    assert found.description.startswith("Use when: a PR such as #12 is ready.")
    assert found.description.endswith('user: "Review this"\n</example>')
    assert found.instructions == "You review.\n\n---\nBe brief."


@pytest.mark.parametrize(
    ("fields", "access"),
    [
        ("model: inherit", None),
        ("tools: [Read, Edit]", "write"),
        ("tools:\n  - Read\n  - Write\ndisallowedTools: Write", "read"),
        ("disallowedTools: Write, Edit", "read"),
        ("disallowedTools: Write(*.lock), Edit(*.lock)", None),
        ("tools: []", "none"),
        ("tools: WebSearch", "none"),
        ("tools: '*'", None),
        ("tools: Read\naccess: write", "read"),
        ("permissionMode: plan", "read"),
    ],
)
def test_the_access_is_the_lowest_that_a_field_sets(roster, fields, access):
    found = roster(a=agent("a", fields))["a"]
    assert (found.access, found.model) == (access, None)


def test_other_pages_are_not_agents(roster):
    assert list(roster(README="# Agents\n", old=b"caf\xe9", page="---\ntitle: x\n---\n", a=agent("a"))) == [
        "a"
    ]


def test_every_problem_is_named_with_its_file(roster):
    with pytest.raises(InvalidInput) as refusal:
        roster(
            a=agent("alice"),
            b=agent("alice"),
            c=agent("crew", "members: [alice, alice, alise, crew]"),
            d=agent("two words", "access: all"),
            e="---\nname: e\nWork.",
        )
    for cause in [
        "b.md: name: 'alice' is also that of",
        "c.md: members: 'alice' is listed 2 times",
        "c.md: members: no agent is named 'alise'; did you mean 'alice'?",
        "c.md: members: 'crew' is itself a team",
        "d.md: name: 'two words' must be",
        "d.md: access: must be one of",
        "e.md: the front matter never ends",
    ]:
        assert cause in str(refusal.value)


def test_doctor_lists_the_roster_and_warns_of_a_model_that_is_not_configured(roster, tmp_path):
    roster(a=agent("a", "model: opus"), t=agent("t", "members: a"))
    settings = parse_settings('agent_dirs = "agents"\nmodels.m.runtime = "codex"', tmp_path / "o.toml", {})
    found = [(finding.subject, finding.status) for finding in agent_findings(settings)]
    assert found == [("agent a", "warning"), ("team t", "ok")]


def test_a_missing_folder_is_named(roster):
    with pytest.raises(InvalidInput, match="agents: cannot be read: No such file"):
        roster()


def test_files_are_parsed_again_only_after_an_edit(roster):
    first = roster(a=agent("a"))["a"]
    assert roster()["a"] is first
    assert roster(a=agent("a", "model: other"))["a"].digest != first.digest
