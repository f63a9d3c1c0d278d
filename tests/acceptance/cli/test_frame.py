import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from okstra_workers import cli
from tests.support.commands import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "redis", "celery", "rich"}),
        (["status"], {"celery", "kombu", "jinja2", "httpx"}),
    ],
)
def test_heavy_libraries_stay_unloaded(user, arguments, unwanted):
    (user.state / "server").mkdir(parents=True)
    done = user.command(*arguments, PYTHONPROFILEIMPORTTIME="1")
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert done.returncode == 0
    assert "typer" in loaded
    assert not loaded & unwanted


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_command_loads_and_takes_config(name):
    result = CliRunner().invoke(cli._app(name), [name, "--help"])
    assert result.exit_code == 0
    assert "--config" in result.output


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--config", "status", "workers"], "status"),
        (["run"], "--task"),
        (["run", "--task", "x", "--budget-usd", "nan"], "above 0"),
        (["run", "--task", "x", "--out", "okstra.toml/x"], "cannot be written"),
        (["run", "--task", "x", "--fail-if", "a[?"], "not valid JMESPath"),
        (["run", "--task", "x", "--fail-if", "a"], "needs an outputSchema"),
        (["run", "--task", "x", "--workspace", ".", "--gate", "tests"], "unknown gate 'tests'"),
        (["answer", "r1", "yes"], "QUESTION_ID=ANSWER"),
        (["submit", "--task", "x"], "redis_url"),
        (["worker"], "redis_url"),
        (["--url", "http://127.0.0.1", "worker"], "Give Redis's URL"),
        (["--url", "http://127.0.0.1", "demo"], "Drop --url"),
        (["status", "--url", "127.0.0.1:8000"], "The URL is not valid"),
        (["status", "--label", "team"], "KEY=VALUE"),
        (["receipt", "nope\x1b[2J"], r"no run nope\x1b[2J"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(user, arguments, remedy):
    done = user.command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert remedy in done.stderr
    assert not user.state.exists()


def test_reading_before_the_first_run_starts_no_server(user):
    assert user.json("status") == []
    assert not user.state.exists()


def test_a_reader_that_has_gone_is_no_error(user):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "okstra_workers", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=user.env, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
