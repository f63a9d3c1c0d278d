"""A run of format 1 has no checkpoints."""

from tests.support.fleet import PATIENCE


def test_it_is_revised_from_its_patch_and_results(stored):
    stored.start_worker()
    stored.model.rules(
        {"stage": "plan", "text": '{"redo": []}'}, {"packet": "writer", "shell": "echo 2 > more"}
    )
    runs = [stored.client.run(stored.ids[name]).revise("Again.") for name in ("patch", "resumable")]
    patched, finished = (run.wait(PATIENCE) for run in runs)
    assert set(patched.changed_files) == {"more", *stored.receipts["patch"]["changedFiles"]}
    assert "so this revision goes on from its patch" in patched.notices[0]
    assert (finished.status, finished.reused) == ("passed", ["a"])
