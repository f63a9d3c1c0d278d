import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.gates import reports
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.bounded import Overrun
from okstra_workers.model.errors import InvalidInput, Unreachable
from okstra_workers.process.checkers import bounded
from okstra_workers.rules.typed import UnusableSchema, typed_output
from tests.support.fleet import is_running, until


def briefly(seconds, check, *given):
    return bounded(1, check, *given)


def test_it_gives_or_raises_what_the_check_does():
    assert bounded(30, parse_job, {"task": "Go."}).task == "Go."
    with pytest.raises(InvalidInput) as raised:
        bounded(30, parse_job, {})
    assert [problem.place for problem in raised.value.problems] == ["task"]


def test_only_processor_time_counts():
    assert bounded(0.2, time.sleep, 0.5) is None
    with pytest.raises(Overrun):
        bounded(0.2, re.match, "(a+)+$", "a" * 99 + "!")


def test_a_check_that_takes_too_much_memory_is_stopped():
    if sys.platform == "linux":
        with pytest.raises(Overrun):
            bounded(30, bytes, 2**32)
    assert bounded(30, len, "ab") == 2


def test_a_checker_that_is_killed_gives_no_answer():
    os.kill(pid := bounded(30, os.getpid), signal.SIGKILL)
    until(lambda: not is_running(pid))
    assert bounded(30, os.getpid) != pid
    with pytest.raises(Unreachable):
        bounded(30, signal.raise_signal, signal.SIGKILL)


def test_slow_checks_hold_no_other_up(tmp_path):
    pipes = [tmp_path / name for name in "abc"]
    with ThreadPoolExecutor(3) as threads:
        slow = [os.mkfifo(pipe) or threads.submit(bounded, 30, pipe.read_text) for pipe in pipes]
        writers = [pipe.open("w") for pipe in pipes]  # Each opens once its check is running.
        assert bounded(30, len, "ab") == 2
        for writer in writers:
            writer.close()
    assert [each.result() for each in slow] == ["", "", ""]


def test_a_schema_that_doubles_at_each_level_is_named_as_the_fault():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(UnusableSchema, match="fewer levels of anyOf"):
        typed_output("1", {"$ref": "#/$defs/d0", "$defs": levels | {"d40": {}}}, briefly)


def test_a_large_test_report_is_read_whole():
    cases = "".join(f"<testcase name='t{number}'>{' ' * 1000}</testcase>" for number in range(1100))
    found = reports.read(reports.junit, f"<testsuite name='s'>{cases}</testsuite>".encode())
    assert (len(found), found[-1]) == (1100, reports.Case("", ["s", "t1099"], "passed"))
