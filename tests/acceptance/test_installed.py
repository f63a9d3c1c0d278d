"""The package works away from the checkout. Installing asks the package index for what uv has not cached."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import ROOT

UV = Path(sys.executable).with_name("uv")
CONSTRAINTS = ROOT / "constraints.txt"


def call(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def copy_of_checkout(folder):
    """What a commit of the work tree would hold."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def built_wheel(source):
    dist = source.with_name("dist")
    call(UV, "build", "--python", sys.executable, "-b", CONSTRAINTS, "--out-dir", dist, cwd=source)
    (wheel,) = dist.glob("*.whl")
    return wheel


def git_url(source):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*settings, "commit", "--no-verify", "-m", "Copy"]):
        call("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def installed(venv, published, *options):
    """Each file that the install put in the package, and what it says of itself and its dependencies."""
    call(UV, "venv", "--python", sys.executable, venv, cwd=venv.parent)
    pinned = ["-c", CONSTRAINTS, "-b", CONSTRAINTS]
    call(UV, "pip", "install", "--python", venv, *pinned, *options, published, cwd=venv.parent)
    (packages,) = venv.glob("lib/*/site-packages")
    (about,) = packages.glob("okstra_workers-*.dist-info")
    files = [*packages.glob("okstra_workers/**/*"), about / "METADATA", about / "entry_points.txt"]
    return {path.relative_to(packages): path.read_bytes() for path in files if path.is_file()}


def test_a_wheel_and_a_git_url_install_the_same_and_its_demo_passes(newcomer, tmp_path):
    source, venv = copy_of_checkout(tmp_path / "source"), tmp_path / "venv"
    from_git = installed(tmp_path / "other", git_url(source), "--no-deps")
    assert installed(venv, built_wheel(source)) == from_git
    shutil.rmtree(source)

    receipt = json.loads(newcomer.call(venv / "bin/okstra-workers", "demo", "--json").stdout)

    assert receipt["status"] == "passed"
    assert [verdict["status"] for verdict in receipt["verdicts"]] == ["failed", "failed", "passed"]
    assert "api/orders.js:" in receipt["output"]
