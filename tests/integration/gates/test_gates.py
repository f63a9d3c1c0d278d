import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor.gates import gate_findings
from okstra_workers.gates import setups
from okstra_workers.model.errors import GateUnavailable
from tests.support.fleet import until
from tests.support.gates import Bench, each_manner, sh, write

STAMP = "od -An -N8 -tx8 /dev/urandom > stamp"


@pytest.fixture
def bench(tmp_path, monkeypatch, request):
    bench = Bench(tmp_path, monkeypatch, request)
    write(bench.original, {"app.py": "1", "package.json": "{}", "deps.list": "a", "c/a.c": "a"})
    return bench


def running(marker):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == ["sleep", marker] else []
    return found


def long_sleep():
    return f"600.{uuid.uuid4().int % 10**9}"


@each_manner
def test_the_exit_code_decides_and_both_streams_keep_their_order(bench, sandbox):
    gate = {"command": sh("echo one; echo two >&2; echo three; exit $(cat app.py)"), "sandbox": sandbox}

    failed, passed = bench.run(gate), bench.run(gate, {"app.py": "0"})

    assert (failed.passed, failed.exit_code, failed.output) == (False, 1, "one\ntwo\nthree\n")
    assert (passed.passed, passed.exit_code, passed.sandboxed) == (True, 0, sandbox)


@each_manner
def test_output_that_is_sent_to_dev_stdout_erases_nothing(bench, sandbox):
    gate = {"command": sh("echo one; echo two > /dev/stdout; echo three > /dev/stderr"), "sandbox": sandbox}

    assert bench.run(gate).output == "one\ntwo\nthree\n"


@each_manner
def test_a_timeout_and_endless_output_fail_and_keep_the_end(bench, sandbox):
    slow = {"command": sh("trap 'exit 0' TERM; sleep 600"), "timeout_seconds": 0.3, "sandbox": sandbox}
    late = bench.run(slow)
    endless = bench.run({"command": ["yes"], "sandbox": sandbox})
    long = bench.run({"command": sh("yes | head -c 900000; echo LAST; exit 1"), "sandbox": sandbox})

    assert (late.passed, late.exit_code) == (False, None) and "timeout_seconds" in late.output
    assert not endless.passed and endless.output.endswith("MiB of output.]")
    assert long.output.endswith("LAST\n") and max(len(long.output), len(endless.output)) < 20_000


@each_manner
def test_the_environment_is_the_allow_list_and_what_the_gate_names(bench, sandbox, monkeypatch):
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("OKSTRA_WORKERS_REDIS_URL", "redis://unpassed")
    gate = {"command": ["env"], "pass_env": ["PASSED"], "env": {"SET": "1"}, "cwd": "c", "sandbox": sandbox}

    env = dict(line.split("=", 1) for line in bench.run(gate).output.splitlines())

    assert (env["PASSED"], env["SET"]) == ("yes", "1") and env["PWD"].endswith("/workspace/c")
    assert "OKSTRA_WORKERS_REDIS_URL" not in env and env["HOME"] != str(bench.home)


@each_manner
@pytest.mark.parametrize(
    ("gate", "told"),
    [
        ({"command": ["no-such-tool"]}, "'no-such-tool' was not found.*gates.unit.command"),
        ({"command": ["./app.py"]}, "not executable"),
        ({"command": ["true"], "cwd": "absent"}, "gates.unit.cwd"),
        ({"command": ["true"], "setup": sh("echo $((6*7)) >&2; exit 3")}, r"exited with 3.*unit.setup.*\n42"),
    ],
)
def test_a_gate_that_cannot_run_is_unavailable_with_the_cause(bench, sandbox, gate, told):
    with pytest.raises(GateUnavailable, match=told):
        bench.prepare(gate | {"sandbox": sandbox})


@each_manner
def test_what_a_patch_broke_is_a_failed_gate(bench, sandbox):
    write(bench.original, {"check": "#!/bin/sh\n"})
    gate = {"setup": ["grep", "a", "deps.list"], "command": ["./check"], "sandbox": sandbox}
    bench.prepare(gate)

    for patch, told in (({"deps.list": "b"}, "its set-up"), ({"check": None}, "'./check' was not found")):
        result = bench.run(gate, patch)
        assert not result.passed and told in result.output
    with pytest.raises(GateUnavailable, match="no-such-tool"):
        bench.run({"command": ["no-such-tool"], "sandbox": sandbox}, {"app.py": "2"})


@each_manner
def test_a_set_up_runs_again_only_for_what_it_depends_on(bench, sandbox):
    gate = {"setup": sh(f": deps.list; {STAMP}"), "command": ["cat", "stamp"], "sandbox": sandbox}
    bench.prepare(gate)
    first = bench.run(gate).output
    bench.restart()

    assert bench.run(gate, {"app.py": "2", "new.py": ""}).output == first
    others = [
        bench.run(gate, patch).output
        for patch in ({"package.json": "1"}, {"package.json": "2"}, {"deps.list": "b"}, {"c/uv.lock": ""})
    ]
    others += [bench.run(gate, digest="two").output, bench.run(gate | {"env": {"A": "1"}}).output]
    assert len({first, *others}) == 7
    assert bench.run(gate, {"package.json": "1"}).output == others[0]
    assert bench.run(gate).output == first


@pytest.mark.parametrize("sees_reads", [True, False])
def test_a_build_of_the_old_source_is_never_tested(bench, sees_reads, monkeypatch):
    if not sees_reads:
        monkeypatch.setattr(setups, "_records_reads", lambda folder: False)
    gate = {"setup": sh("mkdir out; cp */*.c out"), "command": sh("cat out/*")}
    bench.prepare(gate)

    patches = ({"c/a.c": "A"}, {"c/b.c": "b"}, {"c/a.c": None, "c/z.c": "z"}, {})
    assert [bench.run(gate, patch).output for patch in patches] == ["A", "ab", "z", "a"]


@each_manner
def test_what_a_run_writes_reaches_no_later_run(bench, sandbox):
    files = 'made "$HOME/made" app.py'
    script = (
        f'cat {files}; cat "$TMPDIR/new" 2>&-; for f in {files} "$TMPDIR/new"; do echo dirt >> "$f"; done'
    )
    gate = {
        "setup": sh('printf a > made; printf b > "$HOME/made"'),
        "command": sh(script),
        "sandbox": sandbox,
    }

    results = [bench.run(gate) for _ in range(3)]

    assert [(result.passed, result.output) for result in results] == [(True, "ab1")] * 3


@each_manner
def test_runs_at_once_share_one_set_up_and_each_sees_its_own_patch(bench, sandbox):
    setup = sh(f'ln -s "$PWD/app.py" absolute; {STAMP}')
    gate = {"setup": setup, "command": ["cat", "stamp", "absolute"], "sandbox": sandbox}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: bench.prepare(gate), range(3)))
        outputs = list(pool.map(lambda n: bench.run(gate, {"app.py": str(n)}).output.split(), range(6)))

    assert outputs == [[outputs[0][0], str(n)] for n in range(6)]
    assert len(list(bench.state.glob("gates/v1/setups/*"))) == 1


def test_a_file_name_that_is_not_utf8_is_cached(bench):
    write(bench.original, {"caf\udce9.txt": "1"})
    gate = {"setup": sh(f"cp caf* \"$(printf 'made\\351')\"; {STAMP}"), "command": sh("cat made* stamp")}

    first, second = bench.run(gate), bench.run(gate)

    assert first.passed and first == second


def test_the_cache_is_bounded(bench, monkeypatch):
    monkeypatch.setattr(setups, "CACHED_SETUPS", 2)
    for digest in "abcd":
        bench.prepare({"setup": ["touch", "made"], "command": ["true"]}, digest)

    assert len(list(bench.state.glob("gates/v1/setups/*"))) == 2


@each_manner
def test_a_stop_ends_a_set_up_and_those_who_wait_for_it(bench, sandbox):
    marker = long_sleep()
    gate = {"setup": sh(f"setsid sleep {marker} & wait"), "command": ["true"], "sandbox": sandbox}
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(bench.prepare, gate), pool.submit(bench.run, gate)]
        try:
            [sleeper] = until(lambda: running(marker))
        finally:
            bench.stop.set()
        assert all("stopped" in str(call.exception(60)) for call in calls)

    until(lambda: not sleeper.is_running(), "the end of the set-up's child")
    assert not list(bench.state.glob("gates/v1/setups/*"))


def test_a_set_up_may_rewrite_the_shims_of_pyenv_but_not_the_workers(bench):
    write(bench.home, {".pyenv/shims/pip": "old"})
    script = 'grep old "$PYENV_ROOT/shims/pip" && echo new > "$PYENV_ROOT/shims/pip"'

    bench.prepare({"setup": sh(script), "command": ["true"]})

    assert (bench.home / ".pyenv/shims/pip").read_text() == "old"


def test_forgoing_a_required_sandbox_is_refused(bench):
    with pytest.raises(GateUnavailable, match="require_proven_isolation"):
        bench.prepare({"command": ["true"], "sandbox": False}, required=True)


def test_doctor_finds_a_missing_program_unless_the_set_up_may_install_it(bench):
    gates = {"missing": {"command": ["absent"]}, "installed": {"setup": ["true"], "command": ["absent"]}}

    problems = [found.subject for found in gate_findings(Settings(gates=gates)) if found.status != "ok"]

    assert problems == ["gate missing"]
