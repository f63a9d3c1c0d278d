"""How a person's answers settle a planner's questions."""

import pytest

from okstra_workers.model.answers import own_words, recommended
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


def asking(*texts, advised=None):
    options = [{"answer": text, "recommended": text == advised, **TERMS} for text in texts]
    return Clarification.model_validate({"id": "q1", "question": "How many?", "options": options})


def answer_to(question, given):
    return decide([question], {"q1": given}, assume=False)[0].answer


@pytest.mark.parametrize("question", [ASKED[0], asking("4", "1", "2")], ids=["words", "numbers"])
@pytest.mark.parametrize("typed", ["2", "1", "7", "02", "٢", '"2"', '""2""', '"Redis"', "Valkey", "2 or 3"])
def test_own_words_are_the_answer_whatever_they_look_like(question, typed):
    assert answer_to(question, own_words(f" {typed} ")) == typed
    assert answer_to(asking(), typed) == typed


def test_an_options_text_is_that_option_also_when_it_is_a_number():
    assert [answer_to(asking("2", "4", "8"), given) for given in "238"] == ["2", "8", "8"]


@pytest.mark.parametrize("advised", ["4", "1", "2", "Any"])
def test_what_is_offered_as_the_recommendation_gives_it(advised):
    question = asking("Any", "4", "1", "2", advised=advised)
    assert answer_to(question, recommended(question)) == advised
