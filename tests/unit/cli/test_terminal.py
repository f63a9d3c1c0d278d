import json
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from okstra_workers.cli import terminal
from okstra_workers.views import cells

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b31m\rb\u202ec\u2066\x00\x7f"


def test_controls_are_spelled_out_and_ordinary_text_is_kept():
    assert cells.as_text(HOSTILE) == r"a\x1b]0;title\x07\x1b[2J\x9b31m\rb\u202ec\u2066\x00\x7f"
    assert cells.as_text("한국어\t[red]é\r\nשם") == "한국어\t[red]é\nשם"


@settings(max_examples=50)
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters()))
def test_no_control_character_survives(text):
    controls = {each for each in cells.as_text(text) if unicodedata.category(each) in ("Cc", "Cs")}
    assert controls <= {"\n", "\t"}


def test_json_is_exact_and_holds_no_control(capsys):
    terminal.show_json({"text": HOSTILE + "é"})
    printed = capsys.readouterr().out
    assert json.loads(printed) == {"text": HOSTILE + "é"}
    assert cells.as_text(printed) == printed


def test_columns_align_wide_characters_and_keep_a_cell_on_its_line():
    table = cells.columns([("한국", "1"), ("a\nb", "100")], right=[1])
    assert table.split("\n") == ["한국    1", "a b   100"]
