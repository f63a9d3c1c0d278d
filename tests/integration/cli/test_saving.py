import csv
import json
import subprocess

import pytest

from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.service import out_folder
from tests.support.records import packet, receipt
from tests.support.repositories import act, exactly


def test_every_id_gets_its_own_file_inside_the_folder(tmp_path):
    ids = ["locks", "Locks", "LOCKS", "..", ".", "../../x", "/etc/x", "a/b", "a:b", "a_b", "-rf"]
    ids += ["/" * 128, "x" * 128, "x" * 127 + "y"]
    out_folder.save(receipt(packets=[packet(each, handoff=each) for each in ids]), tmp_path / "out")

    files = list(tmp_path.rglob("*.md"))
    assert {file.parent for file in files} == {tmp_path / "out/handoffs"}
    assert len({file.name.lower() for file in files}) == len(ids)
    assert sorted(file.read_text() for file in files) == sorted(ids)
    assert (tmp_path / "out/handoffs/locks.md").read_text() == "locks"


def test_a_second_save_removes_the_first_runs_files_and_no_others(tmp_path):
    out_folder.save(
        receipt(output="old", data=[], patch="+a\r\n", packets=[packet("old", handoff="old")]), tmp_path
    )
    assert (tmp_path / "changes.patch").read_bytes() == b"+a\r\n"
    assert (tmp_path / "data.json").read_text() == "[]\n"
    (tmp_path / "handoffs/mine.md").write_text("mine")
    out_folder.save(receipt(packets=[packet("new", handoff="new")]), tmp_path)

    names = {file.name for file in tmp_path.rglob("*") if file.is_file()}
    assert names == {"receipt.json", "new.md", "mine.md"}


def test_a_rejected_patch_says_so_and_still_applies(tmp_path):
    patch = "diff --git a/a b/a\nnew file mode 100644\n--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+b\n"
    failure = {"code": "verification_failed", "message": "No.", "resumable": False}
    out_folder.save(receipt(status="failed", failure=failure, patch=patch), tmp_path)
    saved = tmp_path / "changes.patch"
    assert saved.read_text() == f"# REJECTED: The run's checks rejected it.\n{patch}"
    subprocess.run(["git", "apply", saved], cwd=tmp_path, check=True)
    assert (tmp_path / "a").read_text() == "b\n"

    saved.write_text(patch)  # as the first release saved it
    out_folder.save(receipt(), tmp_path)
    assert not saved.exists()


@pytest.mark.parametrize("obstacle", ["out", "out/handoffs", "out/output.md/x", "out/receipt.json/x"])
def test_a_folder_that_cannot_take_the_files_is_refused(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    with pytest.raises(InvalidInput, match="cannot be written"):
        out_folder.check_writable(tmp_path / "out")


def full(text):
    packets = [packet("a", handoff=text, item={"=name": "=1+1", "n": "-5"}, error="@x")]
    return receipt(output=text, data={text: [1e-7, 1.0, 10**30, "é"]}, patch=text, packets=packets)


NAMES = ["output.md", "data.json", "items.csv", "changes.patch", "receipt.json", "handoffs/a.md"]
MEDDLING = [
    *(f"echo mine > {name}" for name in NAMES),
    *(f"echo >> {name}" for name in NAMES),
    "mv output.md kept; ln -s kept output.md",
    "rm output.md; ln -s nowhere output.md",
    "mv handoffs kept; ln -s kept handoffs",
    """sed 's/"epoch"/"note": 1,\\n  "epoch"/' receipt.json > r; mv r receipt.json""",
]


@pytest.mark.parametrize("meddling", MEDDLING)
def test_what_is_the_users_is_refused_at_the_start_and_left_alone_at_the_end(tmp_path, meddling):
    out_folder.save(full("old"), tmp_path)
    out_folder.check_writable(tmp_path)
    act(tmp_path, meddling)
    before = exactly(tmp_path)
    for ids in ([], ["a"]):
        with pytest.raises(InvalidInput, match="not written by a run"):
            out_folder.check_writable(tmp_path, ids)
    with pytest.raises(OkstraError, match="the result is in") as raised:
        out_folder.save(full("new"), tmp_path)
    (aside,) = tmp_path.glob("run-r1-*")
    assert str(aside) in str(raised.value)
    assert (set(exactly(aside)), (aside / "output.md").read_text()) == (set(NAMES), "new")
    assert exactly(tmp_path).items() >= before.items()


def test_an_edited_file_of_an_earlier_run_is_not_removed(tmp_path):
    out_folder.save(full("old"), tmp_path)
    act(tmp_path, "echo mine >> handoffs/a.md")
    out_folder.check_writable(tmp_path, ["b"])
    out_folder.save(receipt(packets=[packet("b", handoff="b")]), tmp_path)
    assert set(exactly(tmp_path)) == {"receipt.json", "handoffs/a.md", "handoffs/b.md"}


def test_items_stay_text_and_a_folder_of_format_1_is_recognised(tmp_path):
    out_folder.save(full("old"), tmp_path)
    table = (tmp_path / "items.csv").read_bytes()
    (row,) = csv.DictReader(table.decode().splitlines())
    assert (row["'=name"], row["n"], row["_error"]) == ("'=1+1", "-5", "'@x")
    assert json.loads((tmp_path / "receipt.json").read_text())["packets"][0]["item"]["=name"] == "=1+1"

    (tmp_path / "items.csv").write_bytes(table.replace(b"'", b""))
    (tmp_path / "receipt.json").write_text(full("old").model_dump_json(indent=2, exclude={"webhooks"}) + "\n")
    out_folder.save(receipt(), tmp_path)
    assert set(exactly(tmp_path)) == {"receipt.json"}
