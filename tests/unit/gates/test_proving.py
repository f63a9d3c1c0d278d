"""The runs that a proof takes, on a gate that is played from a script."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from okstra_workers.gates.culprits import MOST_SEARCH_RUNS, Patches
from okstra_workers.gates.judges import Judges
from okstra_workers.gates.proving import Prover
from okstra_workers.model.checks import WHOLE_GATE, Trial

MARKS = {"+": "passed", "-": "failed", "~": "skipped"}


def trial(tests, exit_code=None, output=""):
    """From a text such as "+a -b". None is a gate with no report."""
    results = None if tests is None else {word[1:]: MARKS[word[0]] for word in tests.split()}
    code = int("failed" in (results or {}).values()) if exit_code is None else exit_code
    return Trial(passed=not code, exit_code=code, sandboxed=True, tests=results, output=output)


class Played:
    def __init__(self, run):
        self.run = run

    def judges(self, tests):
        return Judges()

    def text(self, path):
        return "@skipif" if path == "declared" else ""


def proved(before, *runs, allow=False):
    left = [each if isinstance(each, Trial) else trial(each) for each in runs]
    before = before if isinstance(before, Trial) else trial(before)
    ran = Prover(Played(lambda: left.pop(0)), before, allow_known=allow).prove()
    assert (left, ran.runs) == ([], len(runs))
    return ran


@pytest.mark.parametrize(
    ("before", "after", "fixed", "vanished"),
    [
        ("-f +g::a", "+f::a +f::b +g::a", ["f::a", "f::b"], []),
        ("-f +g::a", "~f +g::a", [], ["f"]),
        ("+t[0x7f01] +t[0x7f02]", "+t[0x7fa1] +t[0x7fa2]", [], []),
        ("+t[1] +t[2]", "+t[1]", [], ["t[2]"]),
        ("+t[2-4] +u", "+t[2-2] +u", [], ["t[2-4]"]),
        ("+a -t[0.123]", "+a +t[0.456]", [], ["t[0.123]"]),
        ("+t[1] +t[2]", "+t[1] ~t[2] +t[3]", [], ["t[2]"]),
        ("+a ~b", "+a", [], []),
        ("-f", "+f::a ~f::b", ["f::a"], ["f::b"]),
        ("-declared", "+declared::a ~declared::b", ["declared::a"], []),
    ],
)
def test_what_counts_as_fixed_and_as_vanished(before, after, fixed, vanished):
    proof = proved(before, after).proof
    assert (proof.fixed, proof.vanished, proof.needs_test_changes) == (fixed, vanished, bool(vanished))


@pytest.mark.parametrize(
    ("runs", "passed", "flaky"),
    [
        (["+a +b", "+a -b", "+a +b"], True, ["b"]),
        (["+a +b", "+a -b", "-a +b"], False, ["a", "b"]),
        (["-a", "-a", "+a", "-a"], False, ["a"]),
        (["-a", "-a", "+a", "+a"], True, ["a"]),
        ([trial(None), trial(None, 1), trial(None)], True, [WHOLE_GATE]),
    ],
)
def test_a_flaky_test_is_named_and_never_called_fixed_or_broken(runs, passed, flaky):
    ran = proved(*runs)
    assert (ran.passed, ran.proof.flaky, ran.proof.fixed, ran.proof.broken) == (passed, flaky, [], [])


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (trial(None, 1), trial(None, 1), "no result for each test"),
        ("-a +b", trial("-a +b", 2), "not only because"),
        ("-a", trial("-a", output="!!! stopping after 1 failures !!!"), "did not run all"),
    ],
)
def test_known_failures_excuse_nothing_else(before, after, cause):
    ran = proved(before, after, after, allow=True)
    assert (ran.passed, cause in ran.cause) == (False, True)


def test_a_failure_that_the_gate_always_tolerated_is_still_tolerated():
    assert proved(trial("-a +b", 0), trial("-a +b", 0)).passed


def test_long_lists_are_cut_and_counted():
    proof = proved(*(" ".join(f"{mark}t{n}" for n in range(600)) for mark in "-+")).proof
    assert (len(proof.fixed), proof.omitted) == (500, {"fixed": 100})


def searched(beneath, is_bad):
    played = Played(lambda packets=frozenset(beneath): trial(None, int(is_bad(packets))))
    return Prover(played, trial(None), allow_known=False).prove(Patches(beneath))


@pytest.mark.parametrize("culprit", range(16))
def test_one_culprit_among_sixteen_takes_at_most_eight_runs(culprit):
    ran = searched({str(n): {str(n)} for n in range(16)}, lambda packets: str(culprit) in packets)
    assert (ran.culprits, ran.runs <= 8) == ([[str(culprit)]], True)


def test_packets_that_need_each_other_are_not_blamed_for_another():
    ran = searched(
        {name: {name} for name in "abc"}, lambda have: "b" in have or ("a" in have) != ("c" in have)
    )
    assert ran.culprits == [["b"]]


def test_a_search_that_would_take_too_long_names_nobody():
    ran = searched({str(n): {str(n)} for n in range(100)}, bool)
    assert (ran.culprits, ran.runs) == ([], 2 + MOST_SEARCH_RUNS)


@given(st.data())
def test_in_any_graph_only_whole_causes_are_named_and_none_is_left(data):
    beneath = {}
    for name in "abcdefg":
        needs = data.draw(st.sets(st.sampled_from(list(beneath)), max_size=2)) if beneath else ()
        beneath[name] = {name}.union(*(beneath[need] for need in needs))
    causes = data.draw(
        st.lists(st.frozensets(st.sampled_from("abcdefg"), min_size=1, max_size=3), min_size=1)
    )
    patches = Patches(beneath)

    def is_bad(packets):
        assert patches.only(packets) == packets
        return any(cause <= packets for cause in causes)

    groups = patches.culprits(is_bad)
    assert all(is_bad(patches.only(group)) for group in groups)
    named = {packet for group in groups for packet in group}
    assert named <= set().union(*causes)
    assert not is_bad(frozenset(name for name in beneath if named.isdisjoint(beneath[name])))
