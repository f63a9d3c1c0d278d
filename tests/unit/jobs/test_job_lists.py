"""Globs and names, as people type them."""

import json

import pytest

from okstra_workers.jobs.batches import filled
from okstra_workers.jobs.reading import load_job, parse_job, parse_job_bytes, parse_local_job
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job, Packet
from okstra_workers.rules.audit import matching
from okstra_workers.rules.plans import Plan, plan_problems
from okstra_workers.workspace.selection import Selection

A, CSV, UNIT, NOTES = "a/x.py", "d.csv", "tests/unit/t.py", "My Docs/n.md"
PAIR, PAGE, HOME = "data/1,2.txt", "app/[id]/page.tsx", "home/index.html"
FILES = [A, CSV, UNIT, NOTES, PAIR, PAGE, HOME]
REPO = "https://example.com/r.git"


@pytest.fixture
def top(tmp_path):
    folder = tmp_path / "home/my app"
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (tmp_path / "link").symlink_to(folder)
    return folder


def everywhere(typed, **workspace):
    return {
        "task": "t",
        "access": "write",
        "workspace": {**workspace, "include": typed, "exclude": typed},
        "protectedPaths": typed,
        "write_paths": typed,
        "packets": [{"packetId": "p", "objective": "o", "writePaths": typed}],
        "forEach": {"glob": typed},
    }


def assert_each_matches(job, files):
    for globs in (job.protected_paths, job.write_paths, job.packets[0].write_paths, [job.for_each.glob]):
        assert matching(globs, FILES) == files
    assert set(filter(Selection(job.workspace.include, []).wants, FILES)) == files
    assert set(filter(Selection([], job.workspace.exclude).wants, FILES)) == {*FILES} - files


@pytest.mark.parametrize(
    ("typed", "files"),
    [
        ("a/, *.csv", {A, CSV}),
        ("a,d.csv", {A, CSV}),
        ("a/ *.csv", {A, CSV}),
        (["a/; *.csv", "My Docs"], {A, CSV, NOTES}),
        ("a/\n# data\n*.csv\n", {A, CSV}),
        ('["a/", "My Docs/"]', {A, NOTES}),
        ("My\\ Docs/, data/1\\,2.txt", {NOTES, PAIR}),
        (".\\tests\\unit\\*.py", {UNIT}),
        ("*.{py,csv}", {A, CSV, UNIT}),
        ("{a,tests/{unit,other}}/", {A, UNIT}),
        ("tests/**.py", {UNIT}),
        ("tests//./unit", {UNIT}),
        ("*.py, !./a/x.py", {UNIT}),
        ("app/[id]/*", {PAGE}),
        ("/d.csv", {CSV}),
        (".", {*FILES}),
    ],
)
def test_a_glob_means_what_was_meant(typed, files):
    job = parse_job_bytes(json.dumps(everywhere(typed, repo=REPO)).encode())
    assert_each_matches(job, files)
    assert parse_job(job) == job


@pytest.mark.parametrize(
    ("typed", "files"),
    [
        ("{top}/tests", {UNIT}),
        ("{top}/a/ {top}/*.csv", {A, CSV}),
        ("{top}/../../link/a", None),
        ("{link}/tests/**", {UNIT}),
        ("~/my app/a/", {A}),
        ("{top}", {*FILES}),
        ("a tests", {A, UNIT}),
        ("My Docs/*.md", {NOTES}),
        ("data/1,2.txt", {PAIR}),
        ("/home/index.html", {HOME}),
        ("~/other/a", None),
        ("/etc/passwd", None),
    ],
)
def test_a_folder_on_this_machine_settles_what_was_meant(top, tmp_path, typed, files):
    fields = everywhere(typed.format(top=top, link=tmp_path / "link"), path=str(top))
    (file := tmp_path / "job.json").write_text(json.dumps(fields))
    for read in (lambda: load_job(file), lambda: parse_local_job(Job(**fields))):
        if files is None:
            with pytest.raises(
                InvalidInput, match=r"protectedPaths.* must be relative to the workspace's top"
            ):
                read()
            continue
        assert_each_matches(job := read(), files)
        uploaded = job.model_dump()
        uploaded["workspace"] |= {"path": None, "digest": "sha256:" + "0" * 64}
        assert_each_matches(parse_job(uploaded), files)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("tests docs", "may be one name or several"),
        ("/home/me/app/tests", "must be relative"),
        ("/srv/app/tests", "must be relative"),
        ("~/app", "must be relative"),
        ("a/, ../b", "must be relative"),
        ("C:\\app\\tests", "must be relative"),
        ("$HOME/app", "must be relative"),
        ("!tests/", "matches nothing"),
        (".*\\.csv$", "is not a pattern"),
        ("*.(js|ts)", "is not a pattern"),
        ("src/{a", "is not closed"),
        ("{a,b}" * 30, "stands for over 64 globs"),
        (",", "holds no glob"),
    ],
)
def test_a_glob_that_cannot_be_read_is_refused_in_each_field(typed, cause):
    with pytest.raises(InvalidInput) as refusal:
        parse_job(everywhere(typed, repo=REPO))
    assert [cause in problem.message for problem in refusal.value.problems] == [True] * 6


@pytest.mark.parametrize("typed", ["*.csv", "[a/, *.csv]", "[src/{a,b}]", "!tests/"])
def test_a_glob_that_yaml_cannot_read_asks_for_quotes(typed):
    with pytest.raises(InvalidInput, match=r"line 2: .*quotes"):
        parse_job_bytes(f"task: t\nprotectedPaths: {typed}\n".encode())


def test_a_glob_from_the_folder_above_is_refused(top):
    with pytest.raises(InvalidInput, match=r"starts with the workspace's own name; write './unit/'"):
        parse_local_job({"task": "t", "workspace": top / "tests", "protectedPaths": "tests/unit/"})


def test_a_remote_job_is_read_alike_whatever_the_disk_holds(top):
    with pytest.raises(InvalidInput, match="may be one name or several"):
        parse_job({"task": "t", "workspace": str(top), "protectedPaths": "My Docs"})


def test_a_stored_job_still_loads_and_its_guard_holds():
    stored = Job.model_validate(everywhere(["a/, *.csv", "../x", "My Docs"], repo=REPO) | {"forEach": None})
    assert matching(stored.protected_paths, FILES) == {A, CSV, NOTES}


def test_a_plans_glob_is_checked():
    plan = Plan(packets=[Packet(packet_id="p", objective="o", write_paths=["a/, *.csv", "/home/me/a"])])
    [problem] = plan_problems(plan, Job(task="t"), {})
    assert "writePaths: '/home/me/a' must be relative" in problem


@pytest.mark.parametrize("path", [*FILES, "a/{b,c}.py", "#1 [x]; y.md", "!$(a|b)*.txt", "a\\b"])
def test_a_file_that_a_batch_found_is_a_name_in_a_glob(path):
    batch = parse_job(
        {"task": "t", "workspace": REPO, "protectedPaths": "{{ path }}", "forEach": {"glob": "*"}}
    )
    item = parse_job(filled(batch, {"path": path}))
    assert matching(item.protected_paths, [*FILES, path]) == {path}


def test_an_items_globs_are_read_and_checked_before_any_runs():
    def batch(*values):
        items = [{"dirs": value} for value in values]
        return parse_job(
            {"task": "t", "workspace": REPO, "protectedPaths": "{{dirs}}", "forEach": {"items": items}}
        )

    item = parse_job(filled(batch("a"), {"dirs": "a/, My Docs"}))
    assert matching(item.protected_paths, FILES) == {A, NOTES}
    with pytest.raises(InvalidInput) as refusal:
        batch("a", "../b", "")
    assert [problem.place for problem in refusal.value.problems] == ["forEach.items[1]", "forEach.items[2]"]


def test_names_in_one_text_are_several_and_sentences_are_one(top, tmp_path):
    (file := top / "job.yaml").write_text(
        """
task: t
workspace: .
gates: lint, test
inputsFrom: r1, r2
roles: {verifier: "m1,m2"}
attachments: d.csv, a/x.py
criteria: Short, and clear
packets:
  - {packetId: a, objective: o}
  - {packetId: b, objective: o}
  - {packetId: c, objective: o, needs: a b, gates: "lint, test"}
"""
    )
    job = load_job(file)
    assert job.gates == job.packets[2].gates == ["lint", "test"]
    assert (job.inputs_from, job.roles.verifier, job.packets[2].needs) == (
        ["r1", "r2"],
        ["m1", "m2"],
        ["a", "b"],
    )
    assert [attachment.path for attachment in job.attachments] == [str(top / CSV), str(top / A)]
    assert job.criteria == ["Short, and clear"]
    assert len(parse_local_job({"task": "t", "attachments": str(top / PAIR)}).attachments) == 1
