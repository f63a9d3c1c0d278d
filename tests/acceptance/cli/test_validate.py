import json

from tests.support import own_machine

machine = own_machine.machine

JOB = """\
task: "Review \\e[2J this"
workspace: .
packets:
  - {packetId: fixes, objective: Fix., needs: [locks, logs], required: false}
  - {packetId: locks, objective: Locks., model: fats}
  - {packetId: logs, objective: Logs., needs: locks}
"""


def test_the_graph_is_printed_in_order_and_as_plain_text(machine):
    done = machine.run("validate", "-", stdin=JOB)
    assert done.returncode == 0
    assert "Review \\x1b[2J this" in done.stdout
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[-3:]] == [
        "1 locks - Locks. (model fats)",
        "2 logs locks Logs.",
        "3 fixes locks, logs Fix. (optional)",
    ]


def test_json_holds_the_job_and_its_graph_and_no_server_is_started(machine):
    machine.configure("state_dir = 'state'")
    (machine.home / "job.yaml").write_text(JOB)
    report = json.loads(machine.run("validate", "job.yaml", "--json").stdout)
    assert report["valid"]
    assert report["job"]["workspace"]["path"] == str(machine.home)
    assert report["graph"][0] == {"packetId": "fixes", "needs": ["locks", "logs"], "depth": 3}
    assert not (machine.home / "state").exists()


def test_models_and_the_folder_are_checked_together_with_the_rest(machine):
    machine.configure("[models.fast]\nruntime = 'claude'")
    done = machine.run("validate", "-", stdin=JOB.replace("workspace: .", "workspace: gone") + "verfy: no")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"workspace.path (line 2): {machine.home}/gone does not exist" in done.stderr
    assert "packets[1].model (line 5): unknown model 'fats'; did you mean 'fast'?" in done.stderr
    assert "verfy (line 7): unknown field" in done.stderr


def test_a_wrong_configuration_does_not_hide_the_jobs_problems(machine):
    machine.configure("redis = 1")
    done = machine.run("validate", "-", "--json", stdin="verify: no")
    report = json.loads(done.stdout)
    assert (done.returncode, report["valid"]) == (2, False)
    assert [problem["place"] for problem in report["problems"]] == ["redis (line 1)", "task"]


def test_gates_are_shown_and_checked_unless_a_fleet_has_them(machine):
    job = "task: t\nworkspace: .\ngates: tests\npackets: {packetId: a, objective: o, gates: tets}"
    machine.configure("[gates.tests]\ncommand = 'true'")
    assert (
        "(line 4): unknown gate 'tets'; did you mean 'tests'?"
        in machine.run("validate", "-", stdin=job).stderr
    )
    machine.configure("redis_url = 'unix:///nowhere.sock'")
    shown = " ".join(machine.run("validate", "-", stdin=job).stdout.split())
    assert "Gates tests" in shown
    assert "(gate tets)" in shown
