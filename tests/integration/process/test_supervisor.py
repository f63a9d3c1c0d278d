import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from okstra_workers.process import guard, supervisor
from okstra_workers.process.supervisor import Bounds, Ending, Program, supervise
from okstra_workers.process.watch import Capture
from tests.support.fleet import is_running, until

ENV = {"PATH": os.defpath}
# A child, and a double-forked grandchild in its own session. All ignore SIGTERM, and each logs its pid.
STUBBORN_TREE = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def stay():
    with open("pids", "a") as log: log.write(f"{os.getpid()}\\n")
    time.sleep(300)
if os.fork() == 0: stay()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0: stay()
    os._exit(0)
if sys.argv[1] == "stay": stay()
while not os.path.exists("pids") or len(open("pids").readlines()) < 2: time.sleep(0.01)
"""


def tree(folder, leader):
    return Program([sys.executable, "-S", "-c", STUBBORN_TREE, leader], ENV, folder)


def pids_of_tree(folder, count):
    log = folder / "pids"
    until(lambda: log.exists() and len(log.read_text().split()) == count)
    return [int(pid) for pid in log.read_text().split()]


@pytest.fixture
def shell(tmp_path):
    def run(script, stdin=b"", watch=None, stop=None, **bounds):
        program = Program(["sh", "-c", script], ENV, tmp_path, stdin)
        return supervise(program, Bounds(**{"timeout_seconds": 60, **bounds}), watch, stop)

    return run


def test_a_program_gets_exactly_its_input_folder_and_environment(tmp_path):
    script = 'cat; pwd -P; echo "$WORD $HOME $1"; echo oops > /dev/stderr; exit 3'
    program = Program(["sh", "-c", script, "sh", "два слова"], ENV | {"WORD": "é"}, tmp_path, b"in\n")

    outcome = supervise(program, Bounds(60))

    assert (outcome.ending, outcome.exit_code, outcome.stderr) == (Ending.EXITED, 3, "oops\n")
    assert outcome.stdout == f"in\n{tmp_path.resolve()}\né  два слова\n"


def test_a_program_inherits_no_descriptor_of_the_guard(tmp_path):
    script = "import os; print([n for n in range(3, 64) if os.path.exists(f'/dev/fd/{n}')])"
    assert (
        supervise(Program([sys.executable, "-S", "-c", script], ENV, tmp_path), Bounds(60)).stdout == "[]\n"
    )


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "PIPE"])
def test_a_program_ignores_no_signal_that_the_guard_ignores(shell, name):
    assert shell(f"kill -{name} $$; echo alive").exit_code == -getattr(signal, f"SIG{name}")


@pytest.mark.parametrize(
    ("argv", "number"),
    [
        (["no-such-program"], errno.ENOENT),
        ([], errno.ENOENT),
        (["/"], errno.EACCES),
        (["sh", "a\0b"], errno.EINVAL),
    ],
)
def test_a_program_that_cannot_start_is_an_outcome(tmp_path, argv, number):
    outcome = supervise(Program(argv, ENV, tmp_path), Bounds(60))
    assert (outcome.ending, outcome.start_error.errno) == (Ending.NOT_STARTED, number)


def test_a_large_input_that_is_never_read_blocks_nothing(shell):
    assert shell("echo done", stdin=b"x" * 20_000_000).stdout == "done\n"


def test_only_the_ends_of_long_output_are_kept(shell):
    outcome = shell(
        "{ echo first; yes | head -c 3000000; echo last; } | tee copy; cat copy >&2", kept_bytes=100
    )

    for text in (outcome.stdout, outcome.stderr):
        assert text.startswith("first") and text.endswith("last\n") and "bytes left out" in text
        assert len(text) < 300


def test_endless_output_is_ended(shell):
    capture = Capture(1000)
    assert shell("trap '' TERM; yes", watch=capture).ending is Ending.OVERFLOWED
    assert capture.stdout == b"y\n" * 500
    assert shell("yes >&2", max_output_bytes=1_000_000).ending is Ending.OVERFLOWED


def test_output_outlasts_a_temporary_folder_that_fills(tmp_path):
    fill = f"echo before; cat /dev/zero > {tmp_path}/full; head -c 99999 /dev/zero; echo after"
    script = (
        "from pathlib import Path; from okstra_workers.process.supervisor import *\n"
        f"print(supervise(Program(['sh', '-c', {fill!r}], {ENV}, Path('/')), Bounds(60)).stdout)"
    )
    mounted = 'mount -t tmpfs -o size=64k small "$TMPDIR" && exec "$@"'
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mounted,
        "sh",
        sys.executable,
        "-c",
        script,
    ]
    shown = subprocess.check_output(command, env=ENV | {"TMPDIR": str(tmp_path)})

    assert shown.startswith(b"before") and shown.endswith(b"after\n\n")


def test_output_that_has_been_read_takes_no_room(shell):
    freed = "[ $(stat -L -c %b /proc/$$/fd/1) -lt 8192 ]"
    outcome = shell(f"head -c 20000000 /dev/zero; until {freed}; do sleep 0.05; done", timeout_seconds=30)

    assert outcome.ending is Ending.EXITED


def test_a_stop_asks_first(shell, tmp_path):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        script = "trap 'echo tidy; exit 0' TERM; touch ready; while :; do sleep 0.05; done"
        future = pool.submit(shell, script, stop=stop)
        until((tmp_path / "ready").exists)
        stop.set()
    assert (future.result().ending, future.result().stdout) == (Ending.STOPPED, "tidy\n")


def test_a_stop_kills_descendants_that_ignore_it_or_left_the_session(tmp_path):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(supervise, tree(tmp_path, "stay"), Bounds(60), stop=stop)
        pids = pids_of_tree(tmp_path, 3)
        stop.set()
    assert future.result().ending is Ending.STOPPED
    assert not any(map(is_running, pids))


def test_nothing_is_left_after_a_normal_exit(tmp_path):
    outcome = supervise(tree(tmp_path, "exit"), Bounds(60))

    assert (outcome.ending, outcome.exit_code) == (Ending.EXITED, 0)
    assert not any(map(is_running, pids_of_tree(tmp_path, 2)))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_tree_and_the_guard_die_with_the_worker(tmp_path, number):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pathlib import Path; from okstra_workers.process.supervisor import *\n"
        f"supervise(Program({tree(tmp_path, 'stay').argv!r}, {{}}, Path({str(tmp_path)!r})), Bounds(300))"
    )
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as worker:
        pids = pids_of_tree(tmp_path, 3)
        everything = [child.pid for child in psutil.Process(worker.pid).children(recursive=True)]
        os.killpg(worker.pid, number)
    assert set(pids) < set(everything)
    until(lambda: not any(map(is_running, everything)))


def test_a_killed_keeper_takes_its_tree_along(shell, tmp_path):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(supervise, tree(tmp_path, "stay"), Bounds(60))
        pids = pids_of_tree(tmp_path, 3)
        [keeper] = {psutil.Process(pid).ppid() for pid in pids} - set(pids)
        os.kill(keeper, signal.SIGKILL)

    assert future.result().exit_code == -signal.SIGKILL
    until(lambda: not any(map(is_running, pids)))
    assert shell("echo again").stdout == "again\n"


def test_calls_go_on_after_the_guard_and_its_idle_keepers_were_killed(shell):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shell, ["sleep 0.1"] * 4))
    [helper] = [
        child
        for child in psutil.Process().children()
        if is_running(child.pid) and guard.__file__ in child.cmdline()
    ]
    victims = [helper, *helper.children()]
    for victim in victims:
        victim.kill()
    until(lambda: not any(is_running(victim.pid) for victim in victims))

    assert [shell("echo again").stdout for _ in range(5)] == ["again\n"] * 5


def test_streams_work_without_the_nameless_files_of_linux(shell, monkeypatch):
    monkeypatch.setattr(supervisor, "sys", SimpleNamespace(platform="darwin"))
    assert shell("cat; echo; echo end", stdin=b"start").stdout == "start\nend\n"


def test_a_request_larger_than_the_sockets_buffer_arrives_whole(tmp_path):
    words = ["x" * 10_000] * 60
    program = Program(["sh", "-c", 'printf %s "$*" | wc -c', "sh", *words], ENV, tmp_path)
    assert int(supervise(program, Bounds(60)).stdout) == len(" ".join(words))


def test_many_threads_get_their_own_output_and_leak_no_descriptor(shell):
    def echo_all():
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda n: shell("cat", stdin=b"%d" % n).stdout, range(200)))

    before = psutil.Process().num_fds()
    assert echo_all() == [str(n) for n in range(200)]
    assert psutil.Process().num_fds() <= before + 17  # One socket for each idle keeper, and the guard's.


def test_descendants_are_found_where_the_kernel_does_not_list_children(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        found = guard.descendants(parent.pid)
        os.kill(child, signal.SIGKILL)
    assert found == [child]
