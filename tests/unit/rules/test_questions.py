"""How a person's answers settle a planner's questions."""

import pytest

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Clarification
from okstra_workers.rules.questions import decide

TERMS = {"rationale": "-", "scopeEffect": "-", "addedWork": "-", "changesDirection": False}
OPTIONS = [{"answer": "Redis", "recommended": True, **TERMS}, {"answer": "Valkey", **TERMS}]
ASKED = [Clarification.model_validate({"id": "q1", "question": "Which server?", "options": OPTIONS})]


@pytest.mark.parametrize(
    ("given", "answer", "how"),
    [("2", "Valkey", "answered"), ("Either", "Either", "answered"), (" ", "Redis", "assumed")],
)
def test_an_answer_is_a_number_or_words_or_else_the_recommendation(given, answer, how):
    (decision,) = decide(ASKED, {"q1": given}, assume=True)
    assert (decision.answer, decision.how) == (answer, how)


@pytest.mark.parametrize("number", ["0", "3", "1" * 5000], ids=["zero", "next", "huge"])
def test_a_number_that_is_no_option_is_refused(number):
    with pytest.raises(InvalidInput, match=r"q1: has no option \d+; choose 1 to 2"):
        decide(ASKED, {"q1": number}, assume=True)


def test_a_missing_answer_is_refused_unless_it_may_be_assumed():
    with pytest.raises(InvalidInput, match="q1: has no answer"):
        decide(ASKED, {}, assume=False)
