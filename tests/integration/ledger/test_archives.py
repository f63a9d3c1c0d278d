import json
import zipfile

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.usage import prune_runs
from tests.formats.keys import FIXTURES, contents
from tests.support.fleet import BARE


def restore(fleet, path):
    with open_archive(path) as archive:
        return import_run(fleet.ledger, archive)


def seen(fleet, run_id):
    run = fleet.client.run(run_id)
    logs = [run.attempt_log(attempt.attempt_id) for attempt in run.receipt().attempts]
    summary = run.summary().model_dump(exclude={"imported"})
    return run.receipt(), summary, logs, fleet.ledger.reads.events({run_id: None}, 0)


@pytest.mark.parametrize("name", ["rejected", "resumable", "batch", "patch", "reused"])
def test_a_run_comes_back_the_same_and_can_be_reused_and_pruned(stored, tmp_path, name):
    run_id, path = stored.ids[name], tmp_path / "run.zip"
    before = seen(stored, run_id)
    export_run(stored.ledger, run_id, path)
    assert not restore(stored, path)
    stored.redis.flushall()
    assert [restore(stored, path), restore(stored, path)] == [True, False]
    assert seen(stored, run_id) == before
    with pytest.raises(Conflict, match="imported"):
        stored.client.run(run_id).resume()
    stored.submit("a", reuse=run_id, **BARE).cancel()
    list(prune_runs(stored.ledger, 0))
    assert run_id not in json.dumps(contents(stored.redis))
    assert stored.redis.keys("okstra:1:blob*") == stored.redis.keys("okstra:1:upload*") == []


def test_the_commands_move_a_run_to_an_embedded_ledger(stored, tmp_path):
    run_id, path = stored.ids["passed"], tmp_path / "run.zip"
    assert stored.cli("export", run_id, "--out", path).returncode == 0
    imported = stored.cli("import", path, config=stored.config("embedded", redis_url=None))
    assert (imported.returncode, imported.stdout) == (0, f"{run_id}\n"), imported.stderr


def test_an_archive_does_not_choose_the_folder_that_its_patch_is_applied_to(stored):
    stored.redis.flushall()
    restore(stored, FIXTURES / "patch.zip")
    refused = stored.cli("apply", stored.ids["patch"])
    assert (refused.returncode, "--to" in refused.stderr) == (2, True)


def test_an_unfinished_run_and_a_taken_id_are_refused(stored, tmp_path):
    with pytest.raises(Conflict, match="has not ended"):
        export_run(stored.ledger, stored.ids["waiting"], tmp_path / "run.zip")
    assert list(tmp_path.iterdir()) == []
    stored.redis.flushall()
    stored.client._operations.submit(b'{"task": "Another."}', run_id=stored.ids["passed"])
    before = contents(stored.redis)
    with pytest.raises(Conflict, match="another run"):
        restore(stored, FIXTURES / "passed.zip")
    assert contents(stored.redis) == before


def records(change):
    """An edit of the run's records, with the digests made right again."""

    def edit(members):
        manifest = json.loads(members["manifest.json"])
        dump = json.loads(members.pop(manifest["runs"][0].replace(":", "/")))
        change(dump)
        manifest["runs"][0] = digest_of(json.dumps(dump))
        members[manifest["runs"][0].replace(":", "/")] = json.dumps(dump)
        members["manifest.json"] = json.dumps(manifest)

    return edit


def record(part, **fields):
    def change(dump):
        stored = dump["hashes"][part]
        name = "run" if part == "head" else next(iter(stored))
        stored[name] = json.dumps(json.loads(stored[name]) | fields)

    return records(change)


def rewritten(edit, path):
    with zipfile.ZipFile(FIXTURES / "passed.zip") as sound:
        members = {name: sound.read(name) for name in sound.namelist()}
    edit(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda members: members.update({list(members)[-1]: b"other"}), "does not match"),
        (lambda members: members.popitem(), "its members"),
        (lambda members: members.update({"../outside": b""}), "its members"),
        (lambda members: members.update({"bomb": bytes(65 * 2**20)}), "unpacks"),
        (
            lambda members: members.update({"manifest.json": '{"kind":"okstra-workers run","format":3}'}),
            "Upgrade",
        ),
        (records(lambda dump: dump["hashes"].update(held={"a": "b"})), "damaged"),
        (records(lambda dump: dump["events"].reverse()), "out of order"),
        (records(lambda dump: dump["lists"]["calls"].append("x")), "add up"),
        (records(lambda dump: dump.update(id="other:head")), "id is not valid"),
        (record("head", finishedAt=0), "not ended"),
        (record("head", callback="http://127.0.0.1:9/"), "tied to"),
        (record("head", lanes={"any": 1}), "tied to"),
        (record("head", batch=None), "no ledger holds"),
        (record("head", submittedAt=10**15), "damaged"),
        (record("attempts", held=True), "holds a slot"),
        (record("attempts", model="unpinned"), "damaged"),
        (record("attempts", prompt=digest_of("another run's")), "text is missing"),
        (record("steps", child="another"), "outside"),
    ],
)
def test_an_unsound_archive_is_refused_before_any_ledger_is_opened(tmp_path, edit, fault):
    with pytest.raises(InvalidInput, match=fault), open_archive(rewritten(edit, tmp_path / "run.zip")):
        pass


def test_a_truncated_archive_exits_2_and_writes_nothing(stored, tmp_path):
    stored.redis.flushall()
    (tmp_path / "cut.zip").write_bytes((FIXTURES / "passed.zip").read_bytes()[:-40])
    refused = stored.cli("import", tmp_path / "cut.zip")
    assert (refused.returncode, stored.redis.dbsize()) == (2, 0)
    assert "cut short" in refused.stderr
