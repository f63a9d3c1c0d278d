"""The demo of a fix: a small repository with a failing test. `fixer.py` stands where a model would."""

from pathlib import Path

from okstra_workers.cli.demo import LABEL, program, settings_with
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Roles
from okstra_workers.workspace.git import GitError, output_of, sealed_environment, start_git
from okstra_workers.workspace.plumbing import EMAIL, NAME

FIXER = Path(__file__).with_name("fixer.py")
CHECK = "python3 -m unittest"
FILES = {
    "leap.py": "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 != 0)\n",
    "test_leap.py": """\
import unittest

from leap import is_leap


class Years(unittest.TestCase):
    def test_every_fourth(self):
        self.assertEqual([is_leap(year) for year in (2023, 2024)], [False, True])

    def test_centuries(self):
        self.assertEqual([is_leap(year) for year in (1900, 2000)], [False, True])
""",
}


def introduction(folder: Path) -> str:
    return (
        f"Demo: fixing a failing test in a new repository, {folder}.\n"
        f"A {LABEL}, does every step. Nothing leaves this machine.\n"
        f"It runs the tests in its sandbox and edits a copy. Then `{CHECK}` must pass on the patch.\n"
        "`okstra-workers demo` shows a review that is rejected twice, and escalated.\n"
    )


def make_repository(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / name).write_text(text)
    author = ("-c", f"user.name={NAME}", "-c", f"user.email={EMAIL}")
    try:
        for command in (["init"], ["add", "."], [*author, "commit", "--message=Tell leap years"]):
            output_of(start_git("-C", folder, *command, env=sealed_environment()))
    except GitError as error:
        raise OkstraError(f"The demo's repository could not be made: {error}.") from None


def settings_for(own: Settings) -> Settings:
    models = {name: program(FIXER, CHECK) for name in ("fixer", "checker")}
    return settings_with(own, Roles(worker="fixer", lead="checker"), models)


def job_for(folder: Path) -> Job:
    job = {"task": "Fix the failing test.", "workspace": str(folder), "access": "write", "check": CHECK}
    criteria = ["The tests pass, and none was changed"]  # The program's verifier answers this as c1.
    return parse_job(job | {"maxPackets": 1, "criteria": criteria, "labels": {"demo": LABEL}})
