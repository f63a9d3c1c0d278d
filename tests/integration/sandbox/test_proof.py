import tempfile

from okstra_workers.sandbox.policy import Policy
from okstra_workers.sandbox.proof import fault_of, find_sandbox
from okstra_workers.sandbox.seatbelt import profile
from tests.support.gates import each_sandbox, write

NO_WALLS = '#!/bin/sh\nwhile [ "$1" != -- ]; do [ "$1" = --chdir ] && cd "$2"; shift; done; shift; exec "$@"'


def test_a_sandbox_is_believed_only_if_the_canary_and_the_sockets_are_out_of_reach(machine, monkeypatch):
    real = (machine.bin / "bwrap").readlink()
    leaky = {
        "read a file outside": NO_WALLS,
        "reach the worker's loopback": f'#!/bin/sh\nshift; exec {real} --unshare-all --share-net "$@"',
        "did not start": "#!/bin/sh\nexit 0",
    }
    sandbox = find_sandbox()
    assert fault_of(sandbox) is None
    for fault, script in leaky.items():
        (machine.bin / "bwrap").unlink()
        write(machine.bin, {"bwrap": script})
        assert fault in fault_of(sandbox)

    write(machine.folder, {"other/bwrap": NO_WALLS})
    monkeypatch.setenv("PATH", f"{machine.folder}/other:{machine.bin}")
    assert find_sandbox().name == "Landlock"


@each_sandbox
def test_a_deep_temporary_folder_is_no_obstacle(machine, monkeypatch):
    (deep := machine.folder / ("deep" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))

    assert fault_of(find_sandbox()) is None
    assert machine.run({"setup": ["true"], "command": ["true"]}).passed


def test_seatbelts_profile_lets_the_closer_path_decide_and_keeps_a_path_as_text(machine):
    tools, work = machine.home / "tools", machine.home / 'a") (allow default'
    write(tools, {"okstra.toml": ""})
    policy = Policy(cwd=work, tmp=work, readable=[tools], hidden=[tools / "okstra.toml"])

    rules = profile(policy).splitlines()

    assert rules[1] == "(deny default)" and not any("remote" in rule for rule in rules)
    ours = [rule for rule in rules if str(machine.home) in rule]
    assert [rule.split()[0] for rule in ours] == ["(deny", "(allow", "(deny", "(allow"]
    assert ours[-1].endswith(f'(subpath "{machine.home}/a\\") (allow default"))')
