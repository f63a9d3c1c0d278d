"""Whose fault a failure is, and which servers can hold the ledger."""

from datetime import UTC, datetime

import pytest

from okstra_workers.diagnostics.doctor.server import info_findings
from okstra_workers.diagnostics.triage import Sighting, grouped


@pytest.mark.parametrize(
    ("code", "runtime", "message", "cause"),
    [
        ("crashed", "claude", "TypeError: undefined", "defect"),
        ("bad_invocation", "codex", "unexpected argument '--x'", "defect"),
        ("crashed", "command", "exit code 1", "setup"),
        ("crashed", "claude", "The worker failed: OSError(28, 'No space left on device')", "setup"),
        ("auth", "claude", "Not logged in", "setup"),
        ("overloaded", "claude", "529", "service"),
        ("verification_failed", None, "The reply is wrong", "work"),
    ],
)
def test_whose_fault(code, runtime, message, cause):
    seen = Sighting("attempt", code, message, "r", datetime.now(UTC), runtime)
    [group] = grouped([seen, seen])
    assert (group.cause, group.count, group.runs) == (cause, 2, 1)


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"redis_version": "6.2.14"}, "too old"),
        ({"role": "slave"}, "replica"),
        ({"cluster_enabled": 1}, "cluster"),
    ],
)
def test_servers_that_cannot_hold_the_ledger(info, expected):
    (finding,) = info_findings("there", {"redis_version": "7.2.4", "aof_enabled": 1, **info})
    assert finding.status == "problem"
    assert expected in finding.message
