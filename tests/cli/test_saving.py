import pytest

from okstra_workers.cli import saving
from okstra_workers.contracts.errors import InvalidInput
from tests.cli.records import packet, receipt


def test_every_id_gets_its_own_file_inside_the_folder(tmp_path):
    ids = ["locks", "Locks", "LOCKS", "..", ".", "../../x", "/etc/x", "a/b", "a:b", "a_b", "-rf"]
    ids += ["/" * 128, "x" * 128, "x" * 127 + "y"]
    saving.save(receipt(packets=[packet(each, handoff=each) for each in ids]), tmp_path / "out")

    files = list(tmp_path.rglob("*.md"))
    assert {file.parent for file in files} == {tmp_path / "out/handoffs"}
    assert len({file.name.lower() for file in files}) == len(ids)
    assert sorted(file.read_text() for file in files) == sorted(ids)
    assert (tmp_path / "out/handoffs/locks.md").read_text() == "locks"


def test_a_second_save_removes_the_first_runs_files_and_no_others(tmp_path):
    saving.save(
        receipt(output="old", data=[], patch="+a\r\n", packets=[packet("old", handoff="old")]), tmp_path
    )
    assert (tmp_path / "changes.patch").read_bytes() == b"+a\r\n"
    assert (tmp_path / "data.json").read_text() == "[]\n"
    (tmp_path / "handoffs/mine.md").write_text("mine")
    saving.save(receipt(packets=[packet("new", handoff="new")]), tmp_path)

    names = {file.name for file in tmp_path.rglob("*") if file.is_file()}
    assert names == {"receipt.json", "new.md", "mine.md"}


@pytest.mark.parametrize("obstacle", ["out", "out/handoffs", "out/output.md/x", "out/receipt.json/x"])
def test_a_folder_that_cannot_take_the_files_is_refused(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    with pytest.raises(InvalidInput, match="cannot be written"):
        saving.check_writable(tmp_path / "out")
