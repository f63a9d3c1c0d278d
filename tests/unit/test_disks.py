import errno
import os

import pytest

from okstra_workers.model.errors import GateUnavailable, WorkspaceUnavailable
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.workspace.git import GitError


def wrapped(error):
    outer = WorkspaceUnavailable("Could not get the files.")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EMFILE])
def test_a_fault_is_found_behind_other_errors_and_in_the_words_of_git(code):
    assert is_machine_fault(wrapped(OSError(code, os.strerror(code))))
    assert is_machine_fault(wrapped(GitError(f"fatal: unable to write: {os.strerror(code)}")))


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENAMETOOLONG, "File name too long", "No space left on device"),
        GitError("fatal: repository not found"),
        GateUnavailable("The set-up exited with 1.\ntouch: /usr/x: Read-only file system"),
    ],
)
def test_what_the_work_itself_caused_is_none(error):
    assert not is_machine_fault(wrapped(error))
