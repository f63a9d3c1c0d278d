import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from okstra_workers.jobs.glob_matching import spec_of
from okstra_workers.rules.audit import matching

NAMES = st.lists(st.sampled_from(["a", "b", "*", "*", "?", "[ab]", r"\*", "("]), min_size=1, max_size=5)
GLOBS = st.tuples(
    st.sampled_from(["", "", "/", "!"]),
    st.lists(st.sampled_from(["**", "a", "*"]) | NAMES.map("".join), min_size=1, max_size=5).map("/".join),
    st.sampled_from(["", "", "/"]),
).map("".join)
PATHS = st.lists(st.text("aab*(", min_size=1, max_size=4), min_size=1, max_size=6).map("/".join)


@settings(max_examples=150)
@given(st.lists(GLOBS, min_size=1, max_size=2), st.lists(PATHS, min_size=8, max_size=8))
def test_globs_match_what_pathspec_matches(globs, paths):
    ours, theirs = spec_of(globs), GitIgnoreSpec.from_lines(globs, backend="simple")
    assert list(map(ours.match_file, paths)) == list(map(theirs.match_file, paths))


@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("*a" * 30 + "*b", "a" * 250),
        ("*[!c]" * 30 + "*b", "a" * 250),
        ("**/a/" * 30 + "b", "a/" * 2000),
        ("**/*a*a/" * 30 + "*b", "aaaaaaaa/" * 400),
    ],
    ids=range(4),
)
def test_many_stars_do_not_try_every_way(glob, path):
    assert matching([glob], [f"{path}c", f"{path}b"]) == {f"{path}b"}
