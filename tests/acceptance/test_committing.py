"""A run and its revisions, from the ledger into a remote's branch."""

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import Conflict
from okstra_workers.model.pins import Onto
from okstra_workers.service.applying import apply_receipt
from okstra_workers.service.committing import patch_of, with_trailer, work_of
from okstra_workers.service.direct import DirectOperations
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.committing import commit_work
from okstra_workers.workspace.targets import target_of
from tests.support.fleet import BARE, PATIENCE
from tests.support.repositories import commit, git, lines, write


def test_a_revision_is_one_more_commit_and_no_uncommitted_line_is_in_either(fleet, tmp_path):
    own, remote = tmp_path / "own", tmp_path / "remote.git"
    tip = commit(own, {"app/a": lines()})
    git(tmp_path, "clone", "--bare", own, remote)
    git(own, "remote", "add", "origin", remote)
    write(own, {"app/a": lines(l30="private")})
    fleet.start_worker()
    fleet.model.rules({"stage": "packet", "shell": "sed 's/line 10/one/' a > b; mv b a; echo x > b"})
    first = fleet.run("fix", workspace={"path": str(own / "app")}, access="write", reviewPlan=False, **BARE)
    fleet.model.rules({"stage": "packet", "shell": "sed 's/one/two/' a > b; mv b a"})
    second = fleet.client.run(first.run_id).revise("Say two.").wait(PATIENCE)

    operations, delivered = DirectOperations(fleet.url), {}
    for run in (first, second):
        clone = Clone(tmp_path / "scratch", str(remote), {})
        work = work_of(operations, run.run_id, target_of(own), delivered)
        made = commit_work(clone, work, tip, with_trailer("Fix", run.run_id))
        clone.push(tip := made.commit, "fix")
        delivered[run.run_id] = digest_of(patch_of(run))
    followed = first.model_copy(update={"onto": Onto(commit=tip)})
    with pytest.raises(Conflict, match="Fetch that branch"):
        apply_receipt(operations, followed, lambda _: own / "app", branch=None, force=False)
    operations.close()

    assert git(remote, "ls-tree", "-r", "--name-only", "fix") == "app/a"
    assert git(remote, "show", "fix:app/a") == lines(l10="two").strip()
    assert "private" not in git(remote, "log", "--patch", "fix")
    assert clone.find(tip, first.run_id) == git(remote, "rev-parse", "fix^")
