"""Which ledger a command works on."""

import socket

import pytest

from tests.support.commands import User


@pytest.mark.parametrize(
    "arguments",
    [
        ["prune", "--older-than", "1s"],
        ["export", "r1", "--out", "r.zip"],
        ["import", "r.zip"],
        ["audit"],
        ["webhook-secret"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_embedded_ledger_never_stands_in_for_a_fleet_that_is_named_by_its_api(tmp_path, arguments):
    user = User(tmp_path)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = user.command(*arguments, OKSTRA_WORKERS_URL=f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert (done.returncode, done.stdout) == (2, "")
    assert "hrough the API" in done.stderr
    assert not user.state.exists()
