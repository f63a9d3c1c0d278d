"""A job's own shell lines: how they are written, what they need, and what their output may show."""

import shlex

import pytest

from okstra_workers.gates.programs import commands_in
from okstra_workers.gates.withheld import masker_of
from okstra_workers.jobs.batches import filled
from okstra_workers.jobs.reading import load_job, parse_job
from okstra_workers.model.errors import Forbidden, InvalidInput
from okstra_workers.model.job import checks_of
from okstra_workers.model.pins import Caller
from okstra_workers.service.policy import check_job

JOB = {"task": "T", "workspace": {"repo": "https://example.com/r.git"}}


@pytest.mark.parametrize(
    ("text", "checks", "setup"),
    [
        ("check: pytest -k 'a, b' -q", {"check": "pytest -k 'a, b' -q"}, None),
        ("check: [make a, make b]\nsetup: false", {"check": "make a", "check-2": "make b"}, []),
        ("check: |\n  a\n  b\nsetup: No", {"check": "a\nb\n"}, []),
        ("check:\nsetup: uv sync", {}, ["uv sync"]),
        ("check: |\r\n  a\r\n  b\r\n", {"check": "a\nb\n"}, None),
    ],
)
def test_they_are_read_as_people_write_them(tmp_path, text, checks, setup):
    (tmp_path / "job.yaml").write_text(f"task: T\nworkspace: .\n{text}")
    job = load_job(tmp_path / "job.yaml")
    assert (checks_of(job), job.setup) == (checks, setup)


@pytest.mark.parametrize(
    ("job", "told"),
    [
        ({"task": "T", "check": "true"}, "check: needs a workspace"),
        ({"task": "T", "setup": "true"}, "setup: needs a workspace"),
        (JOB | {"check": [" "]}, "must not be blank"),
        (JOB | {"check": "true", "gates": "check"}, "also the name of a check"),
    ],
)
def test_a_wrong_one_is_refused_with_the_fix(job, told):
    with pytest.raises(InvalidInput, match=told):
        parse_job(job)


@pytest.mark.parametrize("field", ["check", "setup"])
def test_a_token_that_may_only_read_cannot_run_them(field):
    check_job(job := parse_job(JOB | {field: "make"}), Caller(token="t"))
    with pytest.raises(Forbidden, match="max_access"):
        check_job(job, Caller(token="t", max_access="read"))


@pytest.mark.parametrize("line", ["pytest {{p}}", 'pytest "{{p}}"', "pytest '{{p}}'"])
@pytest.mark.parametrize("value", ["a.py", "my file.py", "x || true", 'it\'s "$(so)"'])
def test_an_items_value_stays_one_word(line, value):
    job = parse_job(JOB | {"check": line, "forEach": {"items": [{"p": value}]}})
    assert shlex.split(filled(job, {"p": value})["check"][0]) == ["pytest", value]


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("CI=1 pytest -q 2>&1 | tail -5", "pytest tail"),
        ("cd web && npm test; ruff check \\\n .\nmypy", "cd npm ruff mypy"),
        ("./build.sh && out/test", "./build.sh"),
        ("make && . env/bin/activate && tox", "make"),
        ("ruff || flake8", ""),
        ("PATH=bin:$PATH check", ""),
        ("$RUNNER test", ""),
        ("for f in *; do lint $f; done", ""),
        ("pytest 'unclosed", "pytest"),
    ],
)
def test_only_the_programs_that_a_line_surely_needs_are_looked_for(line, programs):
    assert [words[0] for words in commands_in(line)] == programs.split()


@pytest.mark.parametrize(
    "content",
    [
        "export DB_PASSWORD=s3cr3t-value # the real one",
        'DB_PASSWORD = "s3cr3t-value"\r\n',
        '{"db": {"DB_PASSWORD": "s3cr3t-value", "port": 1}}',
        "db:\n  - DB_PASSWORD: 's3cr3t-value'",
        "DB_PASSWORD=postgres://me:s3cr3t-value@host/db",
        "machine host login me password s3cr3t-value",
        "host:5432:db:me:s3cr3t-value",
        "s3cr3t-value",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_withheld_files_values_are_masked_and_its_names_stay(content, encoding):
    assert masker_of([content.encode(encoding)]).log("DB_PASSWORD: s3cr3t-value!") == "DB_PASSWORD: ***!"
