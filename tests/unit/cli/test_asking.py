"""A planner's question at the terminal."""

import pytest

from okstra_workers.cli import asking
from tests.unit.rules import test_questions as questions

NUMBERS = questions.asking("2", "4", "1", advised="2")


@pytest.mark.parametrize(
    ("typed", "answer", "said"),
    [
        ([""], "2", ""),
        (["3"], "1", ""),
        (["4"], "4", ""),
        (["2", '"4"'], "4", 'could be the answer 2, or option 2. Type "2" or "4".'),
        (["7", '"7"'], "7", 'type "7" with its quotes'),
    ],
)
def test_a_number_is_never_taken_for_another(monkeypatch, capsys, typed, answer, said):
    lines = iter(typed)
    monkeypatch.setattr(asking, "_read", lambda _: next(lines))
    assert questions.answer_to(NUMBERS, asking._reply_to(NUMBERS)) == answer
    assert said in " ".join(capsys.readouterr().err.split())
