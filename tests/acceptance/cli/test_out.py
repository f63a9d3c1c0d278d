import json

import pytest

from tests.support.fleet import BARE, Fleet, packets
from tests.support.repositories import write


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path)
    yield fleet
    fleet.close()


def test_out_refuses_before_any_call_only_what_the_job_would_replace(fleet):
    fleet.start_worker()
    out = write(fleet.folder / "out", {"handoffs/mine.md": "mine"})

    def run(name):
        return fleet.cli(
            "run", "-", "--out", out, input=json.dumps({"task": "t", "packets": packets(name), **BARE})
        )

    refused = run("mine")
    assert (refused.returncode, "handoffs/mine.md" in refused.stderr, fleet.model.calls()) == (2, True, [])
    assert run("other").returncode == 0
    assert (out / "handoffs/mine.md").read_text() == "mine"

    batch = fleet.run("a", task="Do {{name}}.", forEach={"items": [{"name": "<b>*x*"}]}, **BARE)
    assert batch.output.count(r"name=&lt;b&gt;\*x\*") == 2
