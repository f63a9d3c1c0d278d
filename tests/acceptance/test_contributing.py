"""The kind of step that CONTRIBUTING.md adds works, on a real worker, with one file and one row."""

import json
from pathlib import Path

from tests.acceptance.pages import blocks_in
from tests.chaos.storm import copy_of_package
from tests.support.fleet import ROOT, Fleet, packets


def test_a_new_kind_of_step_is_one_file_and_one_row(tmp_path):
    module, row, *_ = (block.text for block in blocks_in((ROOT / "CONTRIBUTING.md").read_text()))
    critic = '    Phase("critic"'
    prefix = copy_of_package(tmp_path, ("rules/lifecycle.py", critic, f"    {row}{critic}"))
    Path(tmp_path, "package/okstra_workers/rules/kinds/security.py").write_text(module)
    (tmp_path / "job.json").write_text(json.dumps({"task": "T", "packets": packets("a")}))
    fleet = Fleet(tmp_path)
    try:
        flaw = "It trusts the user's path."
        told, not_told = {"stage": "verify", "holds": flaw}, {"stage": "verify", "fail": ["a"]}
        fleet.model.rules({"stage": "security", "text": flaw}, told, not_told)
        fleet.start_worker(prefix=prefix)
        done = fleet.cli("run", "job.json", "--json", prefix=prefix)
    finally:
        fleet.close()

    receipt = json.loads(done.stdout)
    assert receipt["status"] == "passed", done.stderr
    assert [call["stage"] for call in receipt["attempts"]] == ["packet", "synthesis", "security", "verify"]
