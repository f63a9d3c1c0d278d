import re
from pathlib import Path

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.config.settings import Limits, ModelSettings
from okstra_workers.config.starter import configuration_text
from okstra_workers.model.pins import Roles
from tests.support import own_machine
from tests.support.vendor_clis import CLIS, install_logged_in

machine = own_machine.machine


@pytest.mark.parametrize("cli", CLIS)
def test_the_logged_in_cli_is_written_to_the_users_own_folder(machine, cli):
    install_logged_in(cli, machine.home, machine.mock)
    done = machine.run("init")
    file = Path(done.stdout.splitlines()[0].removeprefix("Wrote "))
    assert file.is_relative_to(machine.home)
    assert file.stat().st_mode & 0o777 == 0o600
    settings = parse_settings(file.read_text(), file, {})
    assert settings.models[settings.roles.worker].runtime == cli
    assert settings.models[settings.roles.worker] != settings.models[settings.roles.lead]
    assert not settings.limits.model_fields_set


def test_a_file_is_replaced_only_by_force_and_a_link_to_it_is_kept(machine):
    machine.config.write_text("not even TOML")
    (machine.home / "link.toml").symlink_to(machine.config)
    refused = machine.run("init", "--config", "link.toml")
    assert (refused.returncode, machine.config.read_text()) == (2, "not even TOML")
    assert "--force" in refused.stderr
    forced = machine.run("init", "--config", "link.toml", "--force")
    assert forced.returncode == 0
    assert "no logged-in claude or codex" in forced.stderr
    assert parse_settings(machine.config.read_text(), machine.config, {}).models == {}


def test_a_place_that_cannot_be_written_is_named(machine):
    machine.config.touch()
    done = machine.run("init", "--config", machine.config / "below.toml")
    assert done.returncode == 2
    assert f"Cannot write {machine.config}/below.toml" in done.stderr


def test_any_name_and_value_loads_again():
    models = {"a.b 😀": ModelSettings(runtime="codex", executable='/a "b"\\c', env={"X": "1"}, pass_env="K")}
    assert parse_settings(configuration_text(models, Roles(worker="a.b 😀")), None, {}).models == models


def test_the_commented_settings_load_and_show_the_true_defaults():
    settings = parse_settings(re.sub(r"(?m)^# (?=\w+ = |\[)", "", configuration_text({}, Roles())), None, {})
    assert set(settings.models) == {"fast", "mine"}
    assert settings.limits.model_dump() == Limits().model_dump()
