from okstra_workers.model.job import Workspace
from okstra_workers.workspace.folder import snapshot_folder


def test_a_guard_that_matches_nothing_is_named(tmp_path, fleet):
    for name in ("tests/unit/t.py", "docs/a.md"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    spec = Workspace(path=str(tmp_path), exclude=["docs/", "Docs/", "!keep"])
    pin = snapshot_folder(spec, 1, fleet, ["./tests/", "test/", "{{path}}"])
    assert pin.notices == [
        "These globs of protectedPaths match no file that the run would get: test/.",
        "These globs of exclude match no file that the run would get: Docs/.",
    ]
