import os

import pytest

from okstra_workers.runtimes.records import entries_in, read_record, whole_lines, write_record


def test_a_half_written_line_is_left_out(tmp_path):
    write_record(tmp_path, "a/log", b'{"n": 1}\nnoise\n{"n": 2')
    assert list(entries_in(whole_lines(read_record(tmp_path, "a/log")))) == [{"n": 1}, {}]
    assert whole_lines(read_record(tmp_path, "missing")) == b""


def test_only_a_regular_file_within_the_limit_is_read(tmp_path):
    write_record(tmp_path, "a/log", b"12345")
    (tmp_path / "file").symlink_to("a/log")
    (tmp_path / "folder").symlink_to("a")
    os.mkfifo(tmp_path / "pipe")
    assert [read_record(tmp_path, name) for name in ("file", "folder/log", "pipe", "a")] == [None] * 4
    assert [read_record(tmp_path, "a/log", limit) for limit in (4, 5)] == [None, b"12345"]


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", "a\0"])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    with pytest.raises(ValueError, match="not a name within"):
        write_record(tmp_path / "root", name, b"")
