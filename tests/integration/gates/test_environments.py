"""The environment that calls and checks share. uv installs for real, with no download."""

import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from okstra_workers.model.errors import GateUnavailable
from okstra_workers.workspace.environments import mirrors
from tests.support.gates import Machine, each_sandbox, sh, write
from tests.support.projects import SHOP, SHOW_PRICE, download_variables
from tests.support.repositories import commit

STAMP = "od -An -N8 -tx8 /dev/urandom > stamp"


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    machine = Machine(tmp_path, monkeypatch, request)
    for name in [*download_variables(), "XDG_CONFIG_HOME", "CARGO_HOME"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(mirrors, "_PIPS_OWN", [])
    commit(machine.original, SHOP)
    return machine


def set_ups(machine):
    return len(list(machine.state.glob("workspaces/v1/environments/*")))


@each_sandbox
def test_a_chosen_set_up_runs_once_for_shells_checks_and_later_commits(machine):
    projects, [notice], _ = machine.workbench(check=SHOW_PRICE).try_environment()
    printed, changes = machine.shell(f"echo PRICE = 2 > src/shop.py; {SHOW_PRICE}; git status --short")
    checked = machine.check(SHOW_PRICE, {"src/shop.py": "PRICE = 3", "NEWS": "", "docs.md": ""})
    commit(machine.original, {"src/shop.py": "PRICE = 4"})

    assert projects == ["python"] and "`uv venv && uv pip install -e .`" in notice
    assert (printed, changes.paths) == ("2\n M src/shop.py\n", ["src/shop.py"])
    assert (checked.output, machine.check(SHOW_PRICE).output, set_ups(machine)) == ("3\n", "4\n", 1)
    assert machine.check("true", {"pyproject.toml": SHOP["pyproject.toml"] + "\n"}).passed
    assert set_ups(machine) == 2


def test_a_chosen_set_up_that_fails_is_a_notice_unless_the_check_needs_it(machine):
    commit(machine.original, {"backend.py": "raise SystemExit('no compiler')"})
    projects, [notice], _ = machine.workbench(check="true").try_environment()
    assert projects == [] and "goes on without it" in notice and "no compiler" in notice
    with pytest.raises(GateUnavailable, match=r"(?s)'pytest' was not found.*--setup.*no compiler"):
        machine.workbench(check="pytest -q").try_environment()


def test_an_evaluations_run_does_not_go_on_without_a_chosen_set_up(machine):
    broken = commit(machine.original, {"backend.py": "raise SystemExit('no compiler')"})
    bench = machine.workbench(check="true")
    past = bench.setup.model_copy(update={"workspace": machine.workspaces.pin_at(bench.pin, broken)})
    with pytest.raises(GateUnavailable, match="no compiler"):
        replace(bench, setup=past).try_environment()


def test_a_stated_set_up_stops_at_its_first_failure_and_shows_the_end_of_its_output(machine):
    lines = ["yes noise | head -n 9000; echo THE-CAUSE; false && true", "echo NOT-REACHED >&2"]
    with pytest.raises(GateUnavailable, match=r"exited with 1\. Correct the job's setup") as caught:
        machine.workbench(setup=lines).try_environment()
    assert str(caught.value).endswith("noise\nTHE-CAUSE") and len(str(caught.value)) < 2000


def test_what_a_set_up_makes_or_changes_is_in_no_patch(machine):
    setup = f"{STAMP}; mkdir made; touch made/a made/b; echo >> backend.py"
    work = "rm made/a; echo new > new; mkdir target; touch target/CACHEDIR.TAG target/big"
    assert machine.shell(work, setup=setup)[1].paths == ["new"]


def test_a_shell_has_the_gates_own_set_ups_and_variables_but_no_secret_of_theirs(machine, monkeypatch):
    monkeypatch.setenv("TOKEN", "CANARY")
    first = {"setup": sh(STAMP), "command": ["cat", "stamp"], "env": {"MODE": "test"}, "pass_env": ["TOKEN"]}
    gates = {"first": first, "second": {"setup": sh("echo two > second"), "command": ["true"]}}
    printed, _ = machine.shell("cat stamp second; echo $MODE$TOKEN; ls -d .venv 2>&-", gates=gates)
    assert printed == f"{machine.workbench(gates=gates).run_gate('first', []).output}two\ntest\n"
    assert set_ups(machine) == 2


def test_a_shell_gets_the_earlier_environment_where_a_patch_broke_the_set_up(machine):
    setup, patch = "grep my-shop pyproject.toml > name", {"pyproject.toml": ""}
    assert machine.shell("cat name", patch, setup=setup)[0] == 'name = "my-shop"\n'
    assert "With the patches applied, its set-up" in machine.check("true", patch, setup=setup).output


def test_a_gate_gets_the_withheld_files_and_its_output_has_none_of_their_values(machine):
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----\n"
    commit(machine.original, {".env": "DB_PASSWORD='hunter two'\n", "deploy/server.pem": key})
    write(machine.original, {".env.local": "UNTRACKED=1"})
    line = 'git status --short; . ./.env; echo "is $DB_PASSWORD"; cat .env; sed -n 2p deploy/*; ls .env*'
    ran = machine.check(line, setup=False)
    assert (ran.passed, ran.output) == (True, "is ***\nDB_PASSWORD=***\n***\n.env\n")
    assert machine.shell("ls -d .env* deploy 2>&-; git log -p | grep -c hunter", setup=False)[0] == "0\n"


def test_each_line_of_a_check_must_pass(machine):
    assert not machine.check("false\ntrue", setup=False).passed


def test_a_jobs_own_lines_show_the_sandbox_nothing_more(machine, tmp_path):
    (secret := tmp_path / "secret").write_text("CANARY")
    ran = machine.check(f"A={secret}; cat $A got", setup=f"A={secret}; cat $A > got || true")
    assert not ran.passed and "CANARY" not in ran.output


@each_sandbox
def test_nothing_outlives_a_command(machine):
    printed, _ = machine.shell("setsid sleep 600 & echo started", setup=False)  # It holds the pipe open.
    assert printed == "started\n"


@pytest.mark.parametrize(
    ("where", "text", "url"),
    [
        ("PIP_INDEX_URL", "{url}", "$UV_DEFAULT_INDEX"),
        (".config/pip/pip.conf", "[global]\nindex-url = {url}", "$PIP_INDEX_URL"),
        (".config/uv/uv.toml", '[[index]]\nurl = "{url}"\ndefault = true', "$UV_DEFAULT_INDEX"),
        (".npmrc", "registry={url}\n//127.0.0.1/:_authToken=CANARY", "$(sed s/registry=// ~/.npmrc)"),
        (".config/go/env", "GOPROXY={url}", "$GOPROXY"),
        (
            ".cargo/config.toml",
            '[source.m]\nregistry = "{url}"\ntoken = "CANARY"',
            "$(grep -o 'http[^\"]*' ~/.cargo/*)",
        ),
    ],
)
def test_a_set_up_reaches_the_workers_own_mirror_and_gets_no_login(machine, monkeypatch, where, text, url):
    class Mirror(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\npackage")

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        setting = text.format(url=f"http://me:CANARY@127.0.0.1:{server.server_port}/simple")
        write(machine.home, {where: setting}) if where.startswith(".") else monkeypatch.setenv(where, setting)
        fetch = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
        ran = machine.check(
            "cat got; grep -r CANARY ~ env", setup=f'env > env; python3 -c "{fetch}" "{url}" > got'
        )
    assert ran.output == "package\n"
