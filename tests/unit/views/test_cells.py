import pytest
from markdown_it import MarkdownIt

from okstra_workers.views.cells import csv_text, markdown_text


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", '"=1', "\uff1d1", "\t1"])
def test_a_formula_is_marked_as_text(text):
    assert csv_text(text) == f"'{text}"


def test_a_formula_is_marked_wherever_a_spreadsheet_may_start_a_cell():
    assert csv_text("a;=1\n=2\t=3") == "a;'=1\n'=2\t'=3"


@pytest.mark.parametrize("text", ["", "a=1", "-5", "-0.25", "me@example.invalid", "a; b\nc"])
def test_other_cells_are_exact(text):
    assert csv_text(text) == text


@pytest.mark.parametrize("text", ["a|b\\|c", "<img src=x>", "![i](u) [l](u)", "*a* __init__ `c`", "&amp;"])
def test_markdown_shows_a_cell_as_it_was_typed(text):
    tokens = MarkdownIt().enable("table").parse(f"| h |\n|---|\n| {markdown_text(text)} |")
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(part.type, part.content) for part in cell.children] == [("text", text)]
