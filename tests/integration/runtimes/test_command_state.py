import os
import threading

import pytest

from okstra_workers.runtimes import state_folder
from okstra_workers.runtimes.call import STATE, CallMonitor
from okstra_workers.runtimes.command import Command
from okstra_workers.runtimes.runner import run_call


@pytest.fixture
def run(make_call):
    def run_script(script, output="text", **fields):
        command = ["sh", "-ec", f'cd "$OKSTRA_CALL_STATE_DIR"; {script}']
        call = make_call({"runtime": "command", "command": command, "output": output}, **fields)
        return run_call(call, CallMonitor()), Command().conversation(call)

    return run_script


def test_the_state_of_one_call_is_given_to_the_next(run):
    first, state = run('mkdir a; echo one > a/turns; : > empty; echo "[$OKSTRA_CALL_CONTINUES]"')
    assert (first.text, state) == ("[]\n", {"a/turns": b"one\n", "empty": b""})

    second, later = run("echo $OKSTRA_CALL_CONTINUES | tee -a a/turns", conversation=state, continues="s1.1")
    assert (second.text, later) == ("s1.1\n", {"a/turns": b"one\ns1.1\n", "empty": b""})


def test_a_folder_that_is_as_it_was_given_is_no_progress(run):
    result, state = run("touch turns; cat turns", conversation={"turns": b"one"})
    assert (result.text, state) == ("one", {})


def test_a_call_without_state_leaves_the_folder_fit_for_the_next(make_call):
    call = make_call({"runtime": "command", "command": ["echo", "done"]})
    (folder := call.scratch / STATE).mkdir(exist_ok=True)
    os.utime(folder, (0, 0))
    before = folder.stat()

    assert run_call(call, CallMonitor()).text == "done\n"
    assert Command().conversation(call) == {}
    assert (folder.stat().st_mtime_ns, folder.stat().st_ctime_ns) == (0, before.st_ctime_ns)


def test_only_regular_files_of_the_folder_itself_are_kept(run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("private")
    others = f"ln -s {outside} folder; ln -s {outside}/file link; mkfifo pipe; : > \"$(printf '\\377')\""

    assert run(f"{others}; echo kept | tee own")[1] == {"own": b"kept\n"}
    assert run(f"cd ..; rmdir {STATE}; ln -s {outside} {STATE}; echo done")[1] == {}


@pytest.mark.parametrize("names", [["../out"], ["a/../../out"], ["{tmp}/out"], [""], ["a\0"], ["a", "a/b/c"]])
def test_damaged_state_is_refused_and_nothing_is_written_outside(run, tmp_path, names):
    result, state = run("echo ran", conversation={name.format(tmp=tmp_path): b"x" for name in names})

    assert (result.error_class, state) == ("bad_invocation", {})
    assert not list(tmp_path.rglob("out"))


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("truncate -s 33M a b", "text"),
        ("touch $(seq 1001)", "jsonl"),
        (f"mkdir -p {'a/' * 22}", "text"),
    ],
)
def test_too_much_state_is_left_behind_with_a_notice_and_the_reply_stands(run, script, output):
    result, state = run(f"""{script}; : > small; echo '{{"type": "result", "text": "done"}}'""", output)

    assert (result.error_class, state) == (None, {})
    assert ["OKSTRA_CALL_STATE_DIR was not kept" in notice for notice in result.notices] == [True]


def test_a_file_that_is_replaced_again_and_again_is_always_read_whole(tmp_path):
    (turns := tmp_path / "turns").write_bytes(b"0" * 50_000)
    done = threading.Event()

    def rewrite():
        while not done.is_set():
            for digit in (b"1", b"2"):
                (tmp_path / "new").write_bytes(digit * 50_000)
                (tmp_path / "new").replace(turns)

    (writer := threading.Thread(target=rewrite)).start()
    try:
        seen = {state_folder.files_in(tmp_path)["turns"] for _ in range(30)}
    finally:
        done.set()
        writer.join()
    assert seen <= {digit * 50_000 for digit in (b"0", b"1", b"2")}
