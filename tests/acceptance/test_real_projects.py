"""Published projects, whose own tests must give the same counts in a call's shell, a gate and a plain clone.

They are downloaded, with what they need, from wherever this machine's pip and npm fetch.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.fleet import Fleet, link_sandbox
from tests.support.projects import download_variables, link_uv
from tests.support.repositories import commit, git

pytestmark = pytest.mark.soak

PYTEST = "pytest -q -p no:cacheprovider"
PROJECTS = {
    # The source, its version, how its own developers prepare a clone, and its tests.
    "PyJWT": ("2.10.1", "uv venv && uv pip install -e '.[dev]'", PYTEST),
    "Flask": ("3.1.2", "uv sync", PYTEST),
    "pluggy": ("1.6.0", "uv venv && uv pip install -e '.[testing]'", PYTEST),
    "minimist": ("1.2.8", "npm install", "npm run tests-only"),
}
COUNTS = re.compile(
    r"\d+ (?:passed|failed|skipped|xfailed|xpassed|errors?)\b|^# (?:tests|pass|fail) +\d+", re.MULTILINE
)


def published(name, version, folder):
    """Its source as a repository, tagged with its version."""
    folder.mkdir()
    download = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-deps",
        f"--no-binary={name}",
        f"{name}=={version}",
    ]
    subprocess.run(
        ["npm", "pack", f"{name}@{version}"] if name == "minimist" else download, cwd=folder, check=True
    )
    (archive,) = folder.iterdir()
    shutil.unpack_archive(archive, folder / "source", filter="data")
    (top,) = (folder / "source").iterdir()
    for made in [
        *top.glob("PKG-INFO"),
        *top.glob("src/*/_version.py"),
    ]:  # Its version must come from the tag.
        made.unlink()
    commit(top, {".gitignore": "coverage\n"} if name == "minimist" else {})  # npm publishes none.
    git(top, "tag", "-a", version, "-m", version)
    return top


def tools(folder):
    """The programs that these projects need, and no model CLI."""
    link_uv(folder)
    for name in ("node", "npm", "dirname", "realpath"):
        (folder / name).symlink_to(shutil.which(name))
    link_sandbox(folder)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
@pytest.mark.parametrize("name", PROJECTS)
def test_its_own_tests_give_the_same_counts_everywhere(name, sandbox, tmp_path):
    version, by_hand, tests = PROJECTS[name]
    source = published(name, version, tmp_path / "published")
    with closing(Fleet(tmp_path / "fleet")) as fleet:
        plain = fleet.environment(**download_variables())
        fleet.environment = lambda **more: plain | more
        tools(Path(plain["PATH"]))
        if sandbox == "Landlock":
            Path(plain["PATH"], "bwrap").unlink()
        git(tmp_path, "clone", source, "clone")
        line = f"{by_hand} >&2 && PATH=$PWD/.venv/bin:$PATH {tests}"
        clone = subprocess.run(
            ["sh", "-c", line], cwd=tmp_path / "clone", env=plain, capture_output=True, text=True, check=False
        )
        seen = tmp_path / "seen"
        work = f'"$OKSTRA_CALL_SHELL" {shlex.quote(tests)} > {seen} 2>&1; echo note > NOTE'
        fleet.model.rules({"stage": "packet", "shell": work})
        fleet.start_worker()
        job = {"workspace": str(source), "access": "write", "maxPackets": 1, "check": f"{tests}; true"}
        receipt = fleet.submit(**job).wait(900)

    assert receipt.status == "passed", receipt.failure.message
    expected = COUNTS.findall(clone.stdout)
    print(name, sandbox, expected, receipt.notices)
    assert any("pass" in count for count in expected), clone.stdout + clone.stderr
    assert COUNTS.findall(seen.read_text()) == expected, seen.read_text()[-3000:]
    assert COUNTS.findall(receipt.gates[0].output) == expected, receipt.gates[0].output
    assert re.findall(r"^diff --git a/(\S+)", receipt.patch, re.MULTILINE) == ["NOTE"]
