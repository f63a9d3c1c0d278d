"""No configured secret reaches a prompt, a checkout or the ledger."""

import json
from pathlib import Path

from tests.support.fleet import packets

KEY = "q7-configured-0123456789"


def test_a_secret_that_only_the_worker_knows_reaches_no_prompt_and_no_checkout(fleet, project, tmp_path):
    fleet.start_worker(models={"fast": {"env": {"MY_KEY": KEY}}})
    for path in (Path(project, "settings.py"), tmp_path / "crash.log"):
        path.write_text(KEY)
    seen = tmp_path / "seen"
    fleet.model.rules(
        {"holds": KEY, "exit": 1}, {"packet": "a", "shell": f"cat settings.py .okstra-attachments/* > {seen}"}
    )

    receipt = fleet.run("a", task=f"Try {KEY}.", workspace=project, attachments=[str(tmp_path / "crash.log")])

    assert (receipt.status, seen.read_text()) == ("passed", "***")
    assert "Left out of the workspace, secrets: settings.py." in receipt.notices


def test_a_secret_in_the_files_the_job_or_the_work_is_stored_nowhere(fleet, project, tmp_path):
    config = fleet.config(models={"fast": {"env": {"MY_KEY": KEY}}})
    fleet.start_worker(models={"fast": {"env": {"MY_KEY": KEY}}})
    Path(project, "settings.py").write_text(f"KEY = '{KEY}'\n")
    (tmp_path / "crash.log").write_text(f"401 for {KEY}\n")
    job = {"task": f"Why is {KEY} refused?", "workspace": project, "access": "write", "packets": packets("a")}
    (tmp_path / "job.json").write_text(json.dumps(job | {"attachments": ["crash.log"]}))
    careless = {"shell": 'echo $MY_KEY > leak.txt; touch $MY_KEY; printf "\\0$MY_KEY" > leak.bin'}
    fleet.model.rules(
        {"packet": "a", "mode": "first", "text": "See leak.txt:1.\nSTATUS: COMPLETED", **careless},
        {"packet": "a", "shell": "cat .okstra-attachments/crash.log settings.py > seen.txt"},
    )

    done = fleet.cli("run", tmp_path / "job.json", "--json", config=config)

    receipt = json.loads(done.stdout)
    assert (receipt["status"], receipt["changedFiles"]) == ("passed", ["seen.txt"])
    assert receipt["patch"].endswith("+401 for ***\n")
    assert any("secrets: settings.py" in notice for notice in receipt["notices"])
    assert "leak.txt holds a secret" in fleet.cli("logs", receipt["runId"], "--prompts").stdout
    stored = [path for folder in ("server", "state-w1") for path in (fleet.folder / folder).rglob("*")]
    everything = b"".join(path.read_bytes() for path in stored if path.is_file())
    assert b"Why is *** refused?" in everything and KEY.encode() not in everything
