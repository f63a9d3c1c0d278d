import io
import json
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from okstra_workers.jobs import syntax
from okstra_workers.jobs.reading import load_job, parse_job, parse_job_bytes
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job, Packet, Workspace

WRITING = {"workspace": ".", "access": "write"}


def problems(read, *arguments):
    with pytest.raises(InvalidInput) as caught:
        read(*arguments)
    str(caught.value).encode()
    return [str(problem) for problem in caught.value.problems]


def packet(packet_id, **fields):
    return {"packetId": packet_id, "objective": "o", **fields}


@pytest.fixture(params=["libyaml", "python"])
def read(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(syntax, "_LOADER", yaml.BaseLoader)
    return lambda text: parse_job_bytes(text.encode())


def test_faults_of_shape_and_graph_come_together_with_their_lines(read):
    text = """\
task: " "
critera: [x]
packets:
  - packet_id: locks
    needs: [fixes]
  - packetId: fixes
    objective: o
    needs:
      - lcks
      - locks
  - {packet_id: locks, objective: o}
  - {packetId: synthesis, objective: o, objective: p}
"""
    assert problems(read, text) == [
        "task (line 1): must not be blank",
        "critera (line 2): unknown field; did you mean 'criteria'?",
        "packets[0].objective (line 4): is required",
        "packets[1].needs[0] (line 9): unknown packet 'lcks'; did you mean 'locks'?",
        "packets[1].needs[1] (line 10): cycle: locks -> fixes -> locks; remove one need",
        "packets[2].packetId (line 11): duplicate id 'locks': packets[0] has it too",
        "packets[3].objective (line 12): duplicate key, again on line 12; keep one",
        "packets[3].packetId (line 12): the id 'synthesis' is reserved; choose another",
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"task": None}, "task: is empty"),
        ({"task": "a\0"}, "task: holds a NUL"),
        ({"task": "a\ud800"}, "task: holds half of a Unicode character"),
        ({"task": {"a": "b"}}, "task: must be text"),
        ({"\ud800": 1}, "unknown field"),
        ({7: 1}, "7: unknown field"),
        ({"labels": {"a\0": "b"}}, "the name holds a NUL"),
        ({"labels": {" ": "b"}}, "the name must not be blank"),
        ({"maxPackets": 2, "max_packets": 2}, "max_packets: is a duplicate of maxPackets"),
        ({"maxPackets": True}, "maxPackets: must be a number, not true or false"),
        ({"maxPackets": 65}, "maxPackets: must be at most 64"),
        ({"maxParallel": 1.5}, "maxParallel: must be a whole number"),
        ({"budget": {"usd": float("nan")}}, "budget.usd: must be a finite number"),
        ({"budget": {"usd": "$5"}}, "budget.usd: must be a plain number"),
        ({"budget": {"tokens": 10**5000}}, "budget.tokens: must be a finite number"),
        ({"budget": {"usd": 0}}, "budget.usd: must be more than 0"),
        ({"deadlineSeconds": float("inf")}, "deadlineSeconds: must be a finite number"),
        ({"priority": "urgent"}, "priority: must be one of high, normal, low, not 'urgent'"),
        ({"criteria": ["a", " "]}, "criteria[1]: must not be blank"),
        ({"criteria": ["a"] * 33}, "criteria: has 33 entries; the limit is 32"),
        ({"packets": [packet("a\n")]}, "packets[0].packetId: 'a\\n' is not an id"),
        ({"packets": [packet("a", objective="")]}, "packets[0].objective: must not be blank"),
        ({"packets": [packet("a", doneWhen=["x"] * 17)]}, "has 17 entries; the limit is 16"),
        ({"for_each": []}, "for_each: must be a map of fields"),
        ({"roles": {"verifier": ["a"] * 17}}, "roles.verifier: has 17 entries; the limit is 16"),
        ({"access": "write"}, "access: 'write' needs a workspace"),
        ({"gates": "t"}, "gates: needs a workspace"),
        ({"protected_paths": "a"}, "protectedPaths: needs a workspace"),
        ({"packets": packet("a", gates="t")}, "packets[0].gates: needs a workspace"),
        ({"workspace": ".", "writePaths": "a"}, "writePaths: needs write access"),
        ({**WRITING, "packets": packet("a", access="read", writePaths="a")}, "needs write access"),
        ({**WRITING, "writePaths": ["a", "../b"]}, "writePaths[1]: '../b' must be relative"),
        ({**WRITING, "protectedPaths": "/home/me/a"}, "must be relative"),
        ({**WRITING, "protectedPaths": "#a"}, "is not a pattern"),
        ({**WRITING, "writePaths": "^a"}, "is not a pattern"),
        ({**WRITING, "writePaths": "[z-a]"}, "is not a pattern"),
        ({"access": "read"}, "access: 'read' needs a workspace"),
        ({"packets": [packet("a", access="read")]}, "packets[0].access: 'read' needs a workspace"),
        ({"workspace": ".", "access": "none", "packets": [packet("a", access="read")]}, "above the job's"),
        ({"workspace": {}}, "workspace: needs a path"),
        ({"workspace": {"path": ".", "repo": "ssh://h/r"}}, "workspace: has both path and repo"),
        ({"workspace": {"path": ".", "ref": "main"}}, "workspace.ref: goes with repo only"),
        ({"workspace": {"repo": "ext::program"}}, "workspace.repo: must be a git URL"),
        ({"workspace": {"repo": "ssh://h/r", "ref": "--all"}}, "workspace.ref: must not start with a dash"),
    ],
)
def test_a_wrong_field_is_one_problem(fields, expected):
    (problem,) = problems(parse_job, {"task": "t", **fields})
    assert expected in problem


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@h/r",
        "https://hunter2@h/r",
        "https://me:hunter2/x@h/r",
        "ssh://me:hunter2@h/r",
        "me:hunter2@h:r",
        "https://h/r?token=hunter2",
    ],
)
def test_credentials_in_a_repo_are_refused_and_not_repeated(url):
    (problem,) = problems(parse_job, {"task": "t", "workspace": url})
    assert "must not carry credentials" in problem
    assert "hunter2" not in problem


@pytest.mark.parametrize(
    "url", ["git@h:o/r.git", "ssh://git@h:22/r", "https://h:8443/@o/r", "https://h/o/r@2", "file:///srv/r"]
)
def test_a_git_url_as_the_workspace_is_a_repo(url):
    assert parse_job({"task": "t", "workspace": url}).workspace == Workspace(repo=url)


def test_text_is_kept_as_typed(read):
    job = read("""
task: 2024-01-01
verify: no
budget: {tokens: 1e6}
labels: {1.10: on, 010: 1:30}
packets:
  - {packetId: 1, objective: yes}
  - {packetId: no, objective: o, needs: 1}
  - {packetId: 1.10, objective: o, needs: [no, 1, no]}
  - {packetId: "null", objective: <<, needs: 1.10}
""")
    assert [(p.packet_id, p.needs) for p in job.packets] == [
        ("1", []),
        ("no", ["1"]),
        ("1.10", ["no", "1"]),
        ("null", ["1.10"]),
    ]
    assert (job.task, job.verify, job.budget.tokens) == ("2024-01-01", False, 1_000_000)
    assert job.labels == {"1.10": "on", "010": "1:30"}


def test_json_keeps_text_as_typed_and_may_hold_what_yaml_cannot(read):
    job = read('{\n\t"task": "\\ud83d\\ude00\\/", "packets": [{"packetId": 1.10, "objective": true}]}')
    assert (job.task, job.packets[0].packet_id, job.packets[0].objective) == ("😀/", "1.10", "true")


def test_json_problems_have_lines(read):
    assert problems(read, '{"task": "a\\nb",\n"task": "c",\n"budget": {\n"usd": NaN, "tokens": true}}') == [
        "task (line 1): duplicate key, again on line 2; keep one",
        "budget.usd (line 4): must be a finite number",
        "budget.tokens (line 4): must be a whole number, such as 3",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["task: |\r\n  검토\r\n  😀\r\n", '{"task":\r\n"검토\\n😀\\n"}'])
def test_encodings_and_line_endings(text, encoding):
    assert parse_job_bytes(text.encode(encoding)).task == "검토\n😀\n"


def test_another_encoding_is_refused_not_guessed():
    assert problems(parse_job_bytes, "\ntask: café".encode("cp1252")) == [
        "line 2: is not UTF-8 text; save the file as UTF-8"
    ]


def test_empty_optional_fields_are_absent(read):
    job = read("---\ntask: t\npackets:\ncriteria:\nlabels:\nbudget:\nroles: {verifier: }\nverify:\n---\n")
    assert job == Job(task="t", roles={})


def test_merge_keys_yield_to_own_keys_and_to_earlier_maps(read):
    job = read("""
task: t
packets:
  - &a {packetId: a, objective: first}
  - &b {packetId: b, objective: second, required: false}
  - {packetId: c, <<: [*a, *b]}
""")
    assert job.packets[2] == Packet(packet_id="c", objective="first", required=False)


BOMB = "a0: &a0 [[], []]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "task: is required"),
        ("Review this", "a job is a map of fields"),
        ("```yaml\ntask: t\n```", "remove the Markdown fence"),
        ("task:\u00a0t\nverify: no", "no-break or wide space on line 1"),
        ("task: a: b", "put quotes around text that holds a colon"),
        ("task: t\nbudget:\n\tusd: 1", "indent with spaces"),
        ("task: t\n---\ntask: u", "line 3: a second document"),
        ("task: !include x", "line 1: YAML tags are not supported"),
        ("task: {{x}}", "text with braces needs quotes"),
        ("task: &a [*a]", "has no finished anchor"),
        ("task: t\n<<: 3", "line 2: << merges a map"),
        ("\ntask: a\x1bb", "line 2: holds the control character U+001B"),
        ('task: "\\U99999999"', "not valid YAML"),
        ('{"task": "\\ud800"}', "lone surrogate"),
        pytest.param(BOMB, "larger than 8 MiB", id="aliases"),
        pytest.param("task: " + "x" * 2**23, "larger than 8 MiB", id="large"),
        pytest.param("task: " + "[" * 33 + "]" * 33, "deeper than 32 levels", id="deep"),
        pytest.param('{"task": ' + "[" * 100_000, "deeper than 32 levels", id="deep json"),
    ],
)
def test_an_unreadable_file_names_the_cause(read, text, expected):
    (problem,) = problems(read, text)
    assert expected in problem


def test_limits_hold_for_python_data():
    circular = {"task": "t"}
    circular["labels"] = circular
    assert "deeper than 32" in problems(parse_job, circular)[0]
    assert "8 MiB" in problems(parse_job, {"task": "t", "criteria": ["é" * 2**20] * 5})[0]
    too_many = {"task": "t", "packets": [packet(n) for n in range(10_001)]}
    assert problems(parse_job, too_many) == ["packets: has 10,001 entries; the limit is 10,000"]


def test_a_file_of_ten_thousand_packets_loads():
    lines = (
        f"- {{packetId: {n}, objective: o, needs: [{n + 1 if n < 9999 else ''}]}}\n" for n in range(10_000)
    )
    assert len(parse_job_bytes(("task: t\npackets:\n" + "".join(lines)).encode()).packets) == 10_000


def test_the_constructor_is_as_lenient_and_parse_job_checks_its_graph():
    job = Job(task="t", workspace=Path("src"), criteria="c", labels=None, packets=[packet(1, needs=2)])
    assert (job.workspace.path, job.criteria, job.packets[0].needs) == ("src", ["c"], ["2"])
    assert problems(parse_job, job) == ["packets[0].needs[0]: unknown packet '2'; no packet has that id"]


def test_a_job_parses_again():
    job = parse_job({"task": "t", "workspace": ".", "packets": [Packet(**packet("a"))], "budget": {"usd": 1}})
    assert parse_job(job) == parse_job(job.model_dump(mode="json")) == job
    assert parse_job_bytes(job.model_dump_json().encode()) == job


def test_paths_start_from_the_file_or_for_flags_and_stdin_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = Path("jobs/job.yaml")
    file.parent.mkdir()
    file.write_text("task: t\nworkspace: src")
    assert load_job(file).workspace.path == str(tmp_path / "jobs/src")
    assert load_job(file, {"workspace": Path("lib")}).workspace.path == str(tmp_path / "lib")
    assert load_job(file, {"workspace": "~/x"}).workspace.path == str(tmp_path / "home/x")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    assert load_job(Path("-")).workspace.path == str(tmp_path / "src")


def test_overrides_merge_into_the_file(tmp_path):
    file = tmp_path / "job.json"
    workspace = {"repo": "ssh://h/r", "ref": "main", "exclude": "*.lock"}
    budget = {"tokens": 9, "per_packet_usd": 1}
    file.write_text(json.dumps({"task": "t", "workspace": workspace, "budget": budget, "max_packets": 2}))
    flags = {"task": None, "workspace": str(tmp_path), "budget": {"perPacketUsd": 2}, "maxPackets": 3}
    job = load_job(file, flags)
    assert job.workspace == Workspace(path=str(tmp_path), exclude=["*.lock"])
    assert (job.task, job.budget.tokens, job.budget.per_packet_usd, job.max_packets) == ("t", 9, 2, 3)
    assert problems(load_job, file, {"budget": {"usd": -1}}) == ["budget.usd: must be more than 0"]


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(InvalidInput, match="does not exist"):
        load_job(tmp_path / "none.yaml")
    with pytest.raises(InvalidInput, match="is a folder"):
        load_job(tmp_path)
    (tmp_path / "job.json").write_text('{"task": "t"\n"verify": false}')
    assert problems(load_job, tmp_path / "job.json")[0].startswith("line 2: not valid JSON")


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"task": "t",\n}', "comma"), ('// mine\n{"task": "t"}', "comment"), ("```json\n{}\n```", "fence")],
)
def test_near_json_names_the_cause(tmp_path, text, expected):
    (tmp_path / "job.json").write_text(text)
    assert expected in problems(load_job, tmp_path / "job.json")[0]


NAMES = st.sampled_from([*Job.model_fields, *Packet.model_fields, *Workspace.model_fields, "usd", "verifier"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.5, float("nan"), "", "a", "read", "write", "\0", "\ud800", b"a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_data_is_a_job_or_a_list_of_problems(fields):
    try:
        job = parse_job({"task": "t", **fields})
    except InvalidInput as error:
        assert error.problems
    else:
        assert parse_job_bytes(job.model_dump_json().encode()) == job
