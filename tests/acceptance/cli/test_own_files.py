import zipfile

import pytest

from okstra_workers import cli
from okstra_workers.model.errors import InvalidInput
from tests.support.fleet import BARE, Fleet
from tests.support.repositories import exactly


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("own-files"))
    try:
        run, config = fleet.submit("a", **BARE), fleet.config()
        run.cancel()

        def command(*arguments):
            app = cli._app(arguments[0])
            return lambda out: app(
                [*arguments, "--out", str(out), "--config", str(config)], standalone_mode=False
            )

        yield {
            "r.md": command("report", run.run_id),
            "r.html": command("report", run.run_id),
            "run.zip": command("export", run.run_id),
            "errors.zip": command("errors", "bundle"),
        }
    finally:
        fleet.close()


@pytest.mark.parametrize("name", ["r.md", "r.html", "run.zip", "errors.zip"])
def test_a_command_replaces_its_own_file_and_no_other(commands, tmp_path, name):
    write, out = commands[name], tmp_path / name
    out.touch()
    write(out)
    write(out)
    (tmp_path / f"link-{name}").symlink_to(out)
    (tmp_path / f"mine-{name}").write_text("mine")
    edited = tmp_path / f"edited-{name}"
    edited.write_bytes(out.read_bytes().replace(b"Test the fleet", b"My own words"))
    if out.suffix == ".zip":
        with zipfile.ZipFile(edited, "a") as archive:
            archive.writestr("notes.txt", "mine")
    before = exactly(tmp_path)
    for kind in ("link", "mine", "edited"):
        with pytest.raises(InvalidInput, match="Move it away"):
            write(tmp_path / f"{kind}-{name}")
    assert exactly(tmp_path) == before
