from contextlib import closing

import pytest

from tests.support.auditing import breaches
from tests.support.fleet import Fleet

# It passes while calc.txt says "right", and, like most test runners, also when there is no test to run.
CHECK = 'if [ -e tests/test_calc.sh ]; then sh tests/test_calc.sh; else echo "no tests"; fi'
GATES = {
    "check": {"command": ["sh", "-c", CHECK]},
    "second": {"command": ["sh", "-c", "! grep -r TODO src"]},
    "bare": {"command": ["true"], "sandbox": False},
    "absent": {"command": ["no-such-program"]},
    "broken": {"setup": ["sh", "-c", "echo cannot install; exit 7"], "command": ["true"]},
}


@pytest.fixture(scope="session")
def _gated_fleet(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("gated"))) as fleet:
        more = {
            "third": fleet.model.settings(),
            "plain": {"runtime": "command", "command": ["cat", "claim.txt"]},
        }
        fleet.start_worker(slots=16, gates=GATES, models=more)
        yield fleet
        assert breaches(fleet.url) == []
    fleet.check_logs()


@pytest.fixture
def gated_fleet(_gated_fleet):
    """A shared fleet whose worker has gates and two more models."""
    _gated_fleet.model.rules()
    yield _gated_fleet
    _gated_fleet.settle()


@pytest.fixture
def project(tmp_path):
    files = {
        "src/calc.txt": "wrong\n",
        "src/notes.txt": "".join(f"line {number}\n" for number in range(1, 41)),
        "tests/test_calc.sh": 'grep -q right src/calc.txt || { echo "calc is not right"; exit 1; }\n',
        "claim.txt": "See src/notes.txt:3.\n",
    }
    for name, text in files.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return str(tmp_path / "project")
