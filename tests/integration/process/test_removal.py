import os
import subprocess
import sys

from okstra_workers.process.removal import remove_tree
from tests.support import restricted

REMOVE = """
import pathlib, resource, sys
from okstra_workers.process.removal import remove_tree
resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
sys.exit(not remove_tree(pathlib.Path(sys.argv[1])))
"""


def test_a_closed_tree_beyond_the_longest_path_is_removed_with_few_descriptors(tmp_path):
    (top := tmp_path / "top").mkdir()
    here = os.open(top, os.O_RDONLY)
    for level in range(1500):
        os.mkdir("a-long-name", dir_fd=here)
        os.mkdir("beside", 0, dir_fd=here)
        os.close(os.open(b"\xff", os.O_CREAT, 0, dir_fd=here))
        here, outer = os.open("a-long-name", os.O_RDONLY, dir_fd=here), here
        os.fchmod(outer, (0, 0o500, 0o400, 0o300)[level % 4])
        os.close(outer)
    os.close(here)
    subprocess.run([*restricted.PREFIX, sys.executable, "-c", REMOVE, top], check=True)
    assert list(tmp_path.iterdir()) == []


def test_no_link_is_followed_and_what_is_absent_is_gone(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    (top := tmp_path / "top").mkdir()
    (top / "link").symlink_to(kept)
    (tmp_path / "link").symlink_to(kept)
    assert [remove_tree(tmp_path / name) for name in ("top", "link", "absent")] == [True] * 3
    assert sorted(tmp_path.rglob("*")) == [kept, kept / "file"]
