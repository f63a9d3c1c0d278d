import io
import sys

import pytest
import typer

from okstra_workers import cli
from okstra_workers.cli import terminal
from okstra_workers.cli.instructions import instruction_in
from okstra_workers.model.errors import InvalidInput


def parsed(name, *arguments):
    command = typer.main.get_command(cli._app(name)).commands[name]
    return command.make_context(name, list(arguments)).params


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["Keep it", "short"], "Keep it short"),
        (["- change this\n- and that"], "- change this\n- and that"),
        (["--json", "--help should be shorter"], "--help should be shorter"),
        (["--retries=3 is too few"], "--retries=3 is too few"),
        (["--", "drop", "--force"], "drop --force"),
    ],
)
@pytest.mark.parametrize("name", ["tell", "revise"])
def test_text_is_taken_as_it_was_typed(name, arguments, text):
    assert instruction_in(list(parsed(name, "r1", *arguments)["words"])) == text


def test_an_options_value_is_left_alone_and_a_misspelt_option_is_not_text():
    given = parsed("revise", "r1", "Do it", "--check", "-x y", "--check=pytest -q")
    assert list(given["checks"]) == ["-x y", "pytest -q"]
    with pytest.raises(Exception, match="No such option"):
        parsed("tell", "r1", "Do it", "--pakcet", "a")


def test_the_placeholder_starts_no_paid_work():
    with pytest.raises(InvalidInput, match="in place of TEXT"):
        instruction_in(["TEXT"])


def test_a_dash_reads_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("é\r\ntwo\n".encode("utf-16"))))
    assert instruction_in(["-"]) == "é\ntwo"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x" * (2**23 + 1))))
    with pytest.raises(InvalidInput, match="over 8 MiB"):
        instruction_in(["-"])


def test_a_terminal_does_not_get_a_patchs_controls(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    terminal.show_patch("+\x1b[2J\n")
    assert capsys.readouterr().out == "+\\x1b[2J\n"
