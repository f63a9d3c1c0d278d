"""`diff`, on runs whose worker the test plays."""

import subprocess

import pytest

from okstra_workers.ledger.database import PREFIX
from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Changes, Findings
from okstra_workers.model.errors import Conflict
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.telling import tell
from okstra_workers.service.unfinished import work_so_far
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.trees import File
from tests.support.auditing import breaches
from tests.support.fleet import BARE
from tests.support.played_worker import saved

BASE = "1\n2\n3\n4\n5\n6\n7\n8\n"


class Writing:
    """A run whose packets change the one file of a project. They name lines to replace, as in `l2="B"`."""

    def __init__(self, played, folder, *packets):
        self.played, self.project, self.git = played, folder / "project", Plumbing(folder)
        self.project.mkdir()
        (self.project / "f").write_text(BASE)
        job = {
            "workspace": {"path": str(self.project)},
            "access": "write",
            "setup": False,
            "reviewPlan": False,
        }
        self.run = played.fleet.submit(*packets, **job, **BARE)

    def patch(self, after, before=BASE):
        return self.git.diff(*({"f": File(Kind.FILE, text.encode())} for text in (before, after)))

    def save(self, claim, patch, *upstream):
        one = saved(claim, patch, b"turn")
        checkpoint = one.checkpoint.model_copy(update={"upstream": list(map(digest_of, upstream))})
        assert self.played.moves.checkpoint(claim.ticket, one.model_copy(update={"checkpoint": checkpoint}))

    def finish(self, claim, patch, *text):
        self.played.finish(claim, *text, findings=Findings(changes=Changes(patch=patch, paths=["f"])))

    def so_far(self):
        return work_so_far(self.played.ledger, self.run.run_id)

    def applied(self):
        (self.project / "f").write_text(BASE)
        subprocess.run(["git", "apply"], cwd=self.project, input=self.so_far().patch.encode(), check=True)
        return (self.project / "f").read_text()


def with_lines(**lines):
    return "".join(f"{lines.get(f'l{line}', line)}\n" for line in BASE.split())


def test_accepted_and_open_work_is_merged_and_a_conflict_is_left_out(played, tmp_path):
    work = Writing(played, tmp_path, "rival", "a", "beside", "b<a")
    assert (work.so_far().patch, work.so_far().finished) == ("", False)
    rival, a, beside = played.claims()
    work.save(rival, work.patch(with_lines(l2="rival")))
    work.finish(a, of_a := work.patch(with_lines(l2="a")))
    work.save(beside, work.patch(with_lines(l5="beside")))
    work.save(played.claim(), work.patch(with_lines(l2="b"), with_lines(l2="a")), of_a)
    assert work.applied() == with_lines(l2="b", l5="beside")
    so_far = work.so_far()
    assert (so_far.finished, so_far.changed_files) == (False, ["f"])
    assert [(each.packet_id, each.reason) for each in so_far.left_out] == [
        ("rival", "It conflicts with another packet's changes in f.")
    ]


def test_a_finished_run_gives_its_own_patch(played, tmp_path):
    work = Writing(played, tmp_path, "a")
    patch = work.patch(with_lines(l2="a"))
    work.finish(played.claim(), patch)
    assert (work.so_far().patch, work.so_far().finished) == (patch, False)
    work.finish(played.claim(), patch, "")
    assert (work.so_far().patch, work.so_far().finished) == (patch, True)


def test_work_on_a_patch_that_is_no_longer_there_is_left_out(played, tmp_path):
    work = Writing(played, tmp_path, "a")
    call, gone = played.claim(), work.patch(with_lines(l2="gone"))
    played.moves.record_prompt(call.ticket, gone)
    work.save(call, work.patch(with_lines(l2="a"), with_lines(l2="gone")), gone)
    assert (work.so_far().patch, [each.packet_id for each in work.so_far().left_out]) == ("", ["a"])


def test_an_archive_has_the_unfinished_patch_and_the_instructions_but_no_conversation(played, tmp_path):
    work, ledger = Writing(played, tmp_path, "a", "b", "lost"), played.ledger
    run_id, server, path = work.run.run_id, played.fleet.server.redis, tmp_path / "run.zip"
    patches = [work.patch(with_lines(**{line: "new"})) for line in ("l1", "l4", "l7")]
    for claim, patch in zip(played.claims(), patches, strict=True):
        work.save(claim, patch)
    tell(ledger, run_id, "Use tabs.")
    work.run.cancel()
    server.delete(f"{PREFIX}blob:{digest_of(patches[2])}")
    assert ["checkpoint of packet:lost is not stored" in each for each in breaches(played.fleet.url)] == [
        True
    ]
    assert [each.packet_id for each in work.so_far().left_out] == ["lost"]

    export_run(ledger, run_id, path)
    server.flushall()
    with open_archive(path) as archive:
        assert digest_of(b"turn") not in archive.digests
        import_run(ledger, archive)
    assert work.applied() == with_lines(l1="new", l4="new")
    assert [each.text for each in ledger.reads.whole(run_id).told] == ["Use tabs."]
    assert ledger.checkpoints.have_expired(run_id)


def test_a_batch_names_its_items(played):
    run = played.fleet.submit("a", task="{{n}}", forEach={"items": [{"n": "1"}]}, **BARE)
    with pytest.raises(Conflict, match=f"diff {run.run_id}.1"):
        work_so_far(played.ledger, run.run_id)
