import re

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.diagnostics.doctor.models import agent_findings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.jobs.roster import load_roster
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Request
from okstra_workers.rules.agents import pin_agents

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


def packet_of(name):
    return {"packetId": "p", "objective": "o", "agent": name}


def pinned(roster, **job):
    return pin_agents(Request(job=parse_job({"task": "t", **job})), roster, {})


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
        ("disallowedTools: Write(*.lock), Edit(*.lock)", "read"),
        ("tools: []", "none"),
        ("tools: WebSearch", "none"),
        ("tools: '*'", None),
        ("tools: Read\naccess: write", "read"),
        ("permissionMode: plan", "read"),
        ("permissionMode: acceptEdits", None),
        ("tools:", "none"),
        ("Access: Read", "read"),
        ("ACCESS : none  # a note", "none"),
        ("access = read", "read"),
        ("description: Reviews.\n  access: read", "read"),
        ("description: |\n  Tools: any that help", None),
        ("mcpServers:\n  x:\n    tools: [a]", None),
        ("access: read\naccess: write", "read"),
        ("Tools: Read Grep", "read"),
        ("allowed-tools: Read", "read"),
        ("disallowed_tools: [write, edit]", "read"),
        ("Disallowed Tools: Write; Edit", "read"),
        ("permission_mode: Plan", "read"),
        ("readonly: true", "read"),
        ("tools: All tools except Edit, Write", "read"),
        ("tools: Read, Grep (no Write)", "read"),
        ("tools:\n  write: false\n  edit: false", "read"),
    ],
)
def test_the_access_is_the_lowest_that_a_field_sets(roster, fields, access):
    found = roster(a=agent("a", fields))["a"]
    assert (found.access, found.model, found.fault) == (access, None, None)


def test_other_pages_are_not_agents(roster):
    assert list(roster(README="# Agents\n", old=b"caf\xe9", page="---\ntitle: x\n---\n", a=agent("a"))) == [
        "a"
    ]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (agent("Frontend Developer"), "Frontend Developer"),
        (agent("FP&A Analyst (EU) #2"), "FP&A Analyst (EU) #2"),
        (agent("审查员"), "审查员"),
        (agent("a", "model: [x, y]\ntools: [Read, Grep"), "a"),
        (agent("a", "accessibility: none\ntooling: npm\nmemory: project"), "a"),
        (agent("a", "description: Use it.\nName: Bob"), "a"),
        ('---\n"name": a\n----\nWork.', "a"),
        ('---\n{"name": "a", "tools": ["Read"]}\n--- Work.', "a"),
    ],
)
def test_what_claude_code_takes_is_taken(roster, content, name):
    [found] = roster(a=content).values()
    assert (found.name, found.instructions, found.fault) == (name, "Work.", None)


@pytest.mark.parametrize("text", ["Fixes issue #123 at once", "Counts the # of rows", "Posts to #general"])
def test_a_description_keeps_its_words(roster, text):
    assert roster(a=agent("a", f"description: {text}"))["a"].description == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (agent("a", "acess: read"), "acess: may be meant to limit the agent"),
        (agent("a", "tool: Read"), "tool: may be meant"),
        (agent("a", "deniedTools: Write, Edit"), "deniedTools: may be meant"),
        (agent("a", "permission:\n  edit: deny"), "permission: may be meant"),
        (agent("a", "sandbox_mode: read-only"), "sandbox_mode: may be meant"),
        (agent("a", "access: read-only"), "access: must be one of none, read, write"),
        (agent("a", "permissionMode: paln"), "did you mean plan?"),
        (agent("a", "disallowedTools: Wirte, Edit"), "did you mean Write?"),
        (agent("a", "x: &t [Write, Edit]\ndisallowedTools: *t"), "list the tools"),
        (agent("a", "tools: Read, Edit(docs/**)"), "give the job or packet writePaths"),
        (agent("a", "members: [good, good]"), "members: 'good' is listed 2 times"),
        (agent("a", "members: god"), "members: no agent is named 'god'; did you mean 'good'?"),
        (agent("a", "members: a"), "members: 'a' is itself a team"),
        ("---\nname: a\nWork.", "the front matter never ends"),
        ("---\ntools: Read\n---\n", "name: is required"),
        (agent("a", "description: café").encode("cp1252"), "line 3: is not UTF-8"),
        pytest.param(agent("a") + "x" * 2**20, "larger than 1 MiB", id="large"),
        pytest.param((agent("a") + "x" * 2**20).encode("utf-16"), "larger than 1 MiB", id="large and wide"),
    ],
)
def test_a_bad_file_fails_only_a_job_that_names_it(roster, content, cause):
    found = roster(a=content, good=agent("good"))
    assert list(pinned(found)) == ["good"]
    assert list(pinned(found, packets=packet_of("good"))) == ["good"]
    for naming in ({"packets": packet_of("a")}, {"roleSlots": {"slotId": "a", "title": "A", "task": "t"}}):
        with pytest.raises(InvalidInput, match=rf"'a' cannot be used: .*a\.md: .*{re.escape(cause)}"):
            pinned(found, **naming)


def test_a_name_in_two_different_files_fails_it_and_its_teams(roster):
    found = roster(a=agent("x"), b=agent("x", "access: read"), t=agent("t", "members: x"), y=agent("y"))
    assert re.search(r"a\.md: name: 'x' is also that of .*b\.md", found["x"].fault)
    assert "members: 'x' cannot be used" in found["t"].fault
    assert list(pinned(found)) == ["y"]


def test_a_copy_of_a_file_or_a_nameless_one_displaces_no_agent(roster):
    found = roster(a="---\ntools: Read\n---\n", b=agent("a"), c=agent("a"))
    assert list(pinned(found)) == ["a"]
    assert len(found) == 2


def test_doctor_lists_bad_files_and_broken_links_but_no_readme(roster, tmp_path):
    roster(a=agent("a", "acess: read"), b=agent("b"), README="# Agents\n\n---\nname: example\n---\n")
    (tmp_path / "agents/gone.md").symlink_to("nowhere")
    findings = list(agent_findings(parse_settings('agent_dirs = "agents"', tmp_path / "o.toml", {})))
    assert {f.subject: f.status for f in findings} == {
        "agent a": "warning",
        "agent b": "ok",
        "agent gone": "warning",
    }
    assert "gone.md: cannot be read" in findings[-1].message


def test_members_of_any_name_have_distinct_packet_ids(roster):
    names = ["UX Lead", "UX-Lead", "审查员"]
    files = {f"m{index}": agent(name) for index, name in enumerate(names)}
    team = roster(t=agent("t", f"members: {', '.join(names)}"), **files)["t"]
    assert team.member_ids == {"UX-Lead-1": "UX Lead", "UX-Lead": "UX-Lead", "member-3": "审查员"}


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
