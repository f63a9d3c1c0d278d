import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor.checks import gate_findings
from okstra_workers.model.errors import GateUnavailable
from okstra_workers.workspace.environments import cache, outputs
from tests.support.fleet import until
from tests.support.gates import Machine, each_sandbox_and_none, sh, write

STAMP = "od -An -N8 -tx8 /dev/urandom > stamp"


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    machine = Machine(tmp_path, monkeypatch, request)
    write(machine.original, {"app.py": "1", "package.json": "{}", "deps.list": "a", "c/a.c": "a"})
    return machine


def running(marker):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == ["sleep", marker] else []
    return found


def long_sleep():
    return f"600.{uuid.uuid4().int % 10**9}"


@each_sandbox_and_none
def test_the_exit_code_decides_and_both_streams_keep_their_order(machine, sandbox):
    gate = {"command": sh("echo one; echo two >&2; echo three; exit $(cat app.py)"), "sandbox": sandbox}

    failed, passed = machine.run(gate), machine.run(gate, {"app.py": "0"})

    assert (failed.passed, failed.exit_code, failed.output) == (False, 1, "one\ntwo\nthree\n")
    assert (passed.passed, passed.exit_code, passed.sandboxed) == (True, 0, sandbox)


@each_sandbox_and_none
def test_output_that_is_sent_to_dev_stdout_erases_nothing(machine, sandbox):
    gate = {"command": sh("echo one; echo two > /dev/stdout; echo three > /dev/stderr"), "sandbox": sandbox}

    assert machine.run(gate).output == "one\ntwo\nthree\n"


@each_sandbox_and_none
def test_a_timeout_and_endless_output_fail_and_keep_the_end(machine, sandbox):
    slow = {"command": sh("trap 'exit 0' TERM; sleep 600"), "timeout_seconds": 0.3, "sandbox": sandbox}
    late = machine.run(slow)
    endless = machine.run({"command": ["yes"], "sandbox": sandbox})
    long = machine.run({"command": sh("yes | head -c 900000; echo LAST; exit 1"), "sandbox": sandbox})

    assert (late.passed, late.exit_code) == (False, None) and "timeout_seconds" in late.output
    assert not endless.passed and endless.output.endswith("MiB of output.]")
    assert long.output.endswith("LAST\n") and max(len(long.output), len(endless.output)) < 20_000


@each_sandbox_and_none
def test_the_environment_is_the_allow_list_and_what_the_gate_names(machine, sandbox, monkeypatch):
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("OKSTRA_WORKERS_REDIS_URL", "redis://unpassed")
    gate = {"command": ["env"], "pass_env": ["PASSED"], "env": {"SET": "1"}, "cwd": "c", "sandbox": sandbox}

    env = dict(line.split("=", 1) for line in machine.run(gate).output.splitlines())

    assert (env["PASSED"], env["SET"]) == ("yes", "1") and env["PWD"].endswith("/workspace/c")
    assert "OKSTRA_WORKERS_REDIS_URL" not in env and env["HOME"] != str(machine.home)


@each_sandbox_and_none
@pytest.mark.parametrize(
    ("gate", "told"),
    [
        ({"command": ["no-such-tool"]}, "'no-such-tool' was not found.*gates.unit.command"),
        ({"command": ["./app.py"]}, "not executable"),
        ({"command": ["true"], "cwd": "absent"}, "gates.unit.cwd"),
        ({"command": ["true"], "setup": sh("echo $((6*7)) >&2; exit 3")}, r"exited with 3.*unit.setup.*\n42"),
    ],
)
def test_a_gate_that_cannot_run_is_unavailable_with_the_cause(machine, sandbox, gate, told):
    with pytest.raises(GateUnavailable, match=told):
        machine.prepare(gate | {"sandbox": sandbox})


@each_sandbox_and_none
def test_what_a_patch_broke_is_a_failed_gate(machine, sandbox):
    write(machine.original, {"check": "#!/bin/sh\n"})
    gate = {"setup": ["grep", "a", "deps.list"], "command": ["./check"], "sandbox": sandbox}
    machine.prepare(gate)

    for patch, told in (({"deps.list": "b"}, "its set-up"), ({"check": None}, "'./check' was not found")):
        result = machine.run(gate, patch)
        assert not result.passed and told in result.output
    with pytest.raises(GateUnavailable, match="no-such-tool"):
        machine.run({"command": ["no-such-tool"], "sandbox": sandbox}, {"app.py": "2"})


@each_sandbox_and_none
def test_a_set_up_runs_again_only_for_what_it_depends_on(machine, sandbox):
    gate = {"setup": sh(f": deps.list; {STAMP}"), "command": ["cat", "stamp"], "sandbox": sandbox}
    machine.prepare(gate)
    first = machine.run(gate).output
    machine.restart()

    assert machine.run(gate, {"app.py": "2", "new.py": ""}).output == first
    others = [
        machine.run(gate, patch).output
        for patch in ({"package.json": "1"}, {"package.json": "2"}, {"deps.list": "b"}, {"c/uv.lock": ""})
    ]
    others += [machine.run(gate, tenant="other").output, machine.run(gate | {"env": {"A": "1"}}).output]
    assert len({first, *others}) == 7
    assert machine.run(gate, {"package.json": "1"}).output == others[0]
    write(machine.original, {"app.py": "a new commit", "other/new.py": ""})
    assert machine.run(gate).output == first


@pytest.mark.parametrize("sees_reads", [True, False])
def test_a_build_of_the_old_source_is_never_tested(machine, sees_reads, monkeypatch):
    if not sees_reads:
        monkeypatch.setattr(outputs, "_records_reads", lambda folder: False)
    gate = {"setup": sh("mkdir out; cp */*.c out"), "command": sh("cat out/*")}
    machine.prepare(gate)

    patches = ({"c/a.c": "A"}, {"c/b.c": "b"}, {"c/a.c": None, "c/z.c": "z"}, {})
    assert [machine.run(gate, patch).output for patch in patches] == ["A", "ab", "z", "a"]


@each_sandbox_and_none
def test_what_a_run_writes_reaches_no_later_run(machine, sandbox):
    files = 'made "$HOME/made" app.py'
    script = (
        f'cat {files}; cat "$TMPDIR/new" 2>&-; for f in {files} "$TMPDIR/new"; do echo dirt >> "$f"; done'
    )
    gate = {
        "setup": sh('printf a > made; printf b > "$HOME/made"'),
        "command": sh(script),
        "sandbox": sandbox,
    }

    results = [machine.run(gate) for _ in range(3)]

    assert [(result.passed, result.output) for result in results] == [(True, "ab1")] * 3


@each_sandbox_and_none
def test_runs_at_once_share_one_set_up_and_each_sees_its_own_patch(machine, sandbox):
    setup = sh(f'ln -s "$PWD/app.py" absolute; {STAMP}')
    gate = {"setup": setup, "command": ["cat", "stamp", "absolute"], "sandbox": sandbox}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: machine.prepare(gate), range(3)))
        outputs = list(pool.map(lambda n: machine.run(gate, {"app.py": str(n)}).output.split(), range(6)))

    assert outputs == [[outputs[0][0], str(n)] for n in range(6)]
    assert len(list(machine.state.glob("workspaces/v1/environments/*"))) == 1


def test_a_file_name_that_is_not_utf8_is_cached(machine):
    write(machine.original, {"caf\udce9.txt": "1"})
    gate = {"setup": sh(f"cp caf* \"$(printf 'made\\351')\"; {STAMP}"), "command": sh("cat made* stamp")}

    first, second = machine.run(gate), machine.run(gate)

    assert first.passed and first == second


def test_the_cache_is_bounded(machine, monkeypatch):
    monkeypatch.setattr(cache, "CACHED_SETUPS", 2)
    for name in "abcd":
        machine.prepare({"setup": ["touch", name], "command": ["true"]})

    assert len(list(machine.state.glob("workspaces/v1/environments/*"))) == 2


@each_sandbox_and_none
def test_a_stop_ends_a_set_up_and_those_who_wait_for_it(machine, sandbox):
    marker = long_sleep()
    gate = {"setup": sh(f"setsid sleep {marker} & wait"), "command": ["true"], "sandbox": sandbox}
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(machine.prepare, gate), pool.submit(machine.run, gate)]
        try:
            [sleeper] = until(lambda: running(marker))
        finally:
            machine.stop.set()
        assert all("stopped" in str(call.exception(60)) for call in calls)

    until(lambda: not sleeper.is_running(), "the end of the set-up's child")
    assert not list(machine.state.glob("workspaces/v1/environments/*"))


def test_a_set_up_may_rewrite_the_shims_of_pyenv_but_not_the_workers(machine):
    write(machine.home, {".pyenv/shims/pip": "old"})
    script = 'grep old "$PYENV_ROOT/shims/pip" && echo new > "$PYENV_ROOT/shims/pip"'

    machine.prepare({"setup": sh(script), "command": ["true"]})

    assert (machine.home / ".pyenv/shims/pip").read_text() == "old"


def test_forgoing_a_required_sandbox_is_refused(machine):
    with pytest.raises(GateUnavailable, match="require_proven_isolation"):
        machine.prepare({"command": ["true"], "sandbox": False}, required=True)


def test_doctor_finds_a_missing_program_unless_the_set_up_may_install_it(machine):
    gates = {"missing": {"command": ["absent"]}, "installed": {"setup": ["true"], "command": ["absent"]}}

    problems = [found.subject for found in gate_findings(Settings(gates=gates)) if found.status != "ok"]

    assert problems == ["gate missing"]
