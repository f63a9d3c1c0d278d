import pytest

from okstra_workers.model.errors import InvalidInput
from okstra_workers.rules import fail_if

DATA = {"findings": [{"severity": "high"}], "none": [], "count": 0}


@pytest.mark.parametrize("expression", ["findings", "findings[?severity=='high']", "length(findings) > `0`"])
def test_what_is_found_is_named(expression):
    fail_if.check(expression)
    assert f"--fail-if {expression} gave " in fail_if.objection(expression, DATA)


@pytest.mark.parametrize("expression", ["none", "length(none)", "findings[1:]", "not_null(gone, count)"])
def test_nothing_found_is_no_objection(expression):
    fail_if.check(expression)
    assert fail_if.objection(expression, DATA) is None


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("", "not valid"), ("a[?b=", "not valid"), ("a[?lenght(b)]", "mean 'length'"), ("length()", "takes 1")],
)
def test_a_wrong_expression_is_refused_without_data(expression, expected):
    with pytest.raises(InvalidInput, match=expected):
        fail_if.check(expression)


@pytest.mark.parametrize(
    ("expression", "data"), [("length(gone)", DATA), ("findings[0].severity > `1`", DATA), ("a", None)]
)
def test_a_check_that_cannot_be_made_never_passes(expression, data):
    with pytest.raises(InvalidInput, match="--fail-if"):
        fail_if.objection(expression, data)


def test_text_without_quotes_gets_a_warning():
    schema = {"items": {"properties": {"severity": {"enum": ["high"]}}}}
    assert fail_if.warnings("[?severity=='high']", schema) == []
    [warning] = fail_if.warnings("[?severity==high]", schema)
    assert "the field 'high'" in warning
