"""Format 1 named the same files by another digest."""

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.chunks import digest_of_list
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.rules.reuse import reusable_of, take_over
from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Change
from tests.unit.rules.simulation import Simulation

JOB = {"task": "Look.", "packets": [{"packetId": "a", "objective": "Do a."}], "workspace": "/project"}
FOLDER, REPO = WorkspacePin(digest="whole", chunks=["c"]), WorkspacePin(digest="whole", repo="r")


@pytest.mark.parametrize(
    ("old", "new", "is_reused"),
    [
        (FOLDER, WorkspacePin(digest=digest_of_list(["c"]), chunks=["c"]), True),
        (FOLDER, WorkspacePin(digest=digest_of_list(["d"]), chunks=["d"]), False),
        (REPO, WorkspacePin(digest="listed", archive_digest="whole", repo="r"), True),
        (REPO, WorkspacePin(digest="listed", archive_digest="other", repo="r"), False),
    ],
)
def test_its_results_are_reused_on_the_same_files(old, new, is_reused):
    simulation = Simulation(parse_job(JOB | {"reviewPlan": False}))
    (node,) = simulation.runnable()
    simulation.finish(node, "Done.")
    run = simulation.run

    earlier = Run(run.state, run.setup.model_copy(update={"workspace": old}), run.nodes, run.read, None)
    offer = simulation.store(reusable_of(earlier, "earlier").model_dump_json())
    request = simulation.store(run.request.model_copy(update={"reusable": offer}).model_dump_json())
    state = run.state.model_copy(update={"request": request})
    later = Run(state, run.setup.model_copy(update={"workspace": new}), {}, run.read, None)

    assert bool(take_over(later, Change(steps=[node.step])).presets) == is_reused
