import re

import pytest
import regress
from hypothesis import given, settings
from hypothesis import strategies as st

from okstra_workers.jobs.linear_patterns import linear_matcher

SETS = r"a é 😀 . \. \w \W \d \s \S \n \x61 \u00e9 \p{L} \P{Lu} [a-c] [^a] [^] [] [\w-] [\s\S] [&&~]"
ATOMS = st.sampled_from([*SETS.split(), " "])
COUNTS = st.sampled_from(["", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,}"])
PIECES = st.recursive(
    st.builds("{}{}".format, ATOMS, COUNTS) | st.sampled_from(["^", "$", r"\b"]),
    lambda inner: (
        st.builds("({}|{}){}".format, inner, inner, COUNTS) | st.builds("{}{}".format, inner, inner)
    ),
    max_leaves=4,
    # The engine takes all memory on a repeated group within another, such as `((a*|b)*|c)*`.
).filter(lambda pattern: len(re.findall(r"\)[*+?{]", pattern)) < 2)


@settings(max_examples=150)
@given(PIECES, st.sampled_from(["u", ""]), st.lists(st.text("aaB1_ .-&\n\r\xa0é٣\u2028\ufeff😀", max_size=4)))
def test_it_matches_what_the_engine_of_ecmascript_does(pattern, flags, texts):
    for anchored in (pattern, f"^(?:{pattern})$"):
        for text in texts:
            matches = linear_matcher(anchored, flags, text)
            if matches is None:
                assert not flags and "\\p" in pattern.lower()
            else:
                assert matches(text) == (regress.Regex(anchored, flags).find(text) is not None), text


def test_it_matches_repeated_groups_within_each_other():
    assert [linear_matcher("^((a*|b)*|c)*$", "", text)(text) for text in ("abc", "aa1")] == [True, False]


@pytest.mark.parametrize(
    "pattern", [r"(?=a)a", r"(?<!a)b", r"(a)\1", r"(?i:a)", r"\Ba", "a{,2}", "(.{999}){999}"]
)
def test_what_it_cannot_match_is_left_to_that_engine(pattern):
    assert linear_matcher(pattern, "", "é") is None
