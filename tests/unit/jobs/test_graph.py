from graphlib import CycleError, TopologicalSorter

from hypothesis import given, settings
from hypothesis import strategies as st

from okstra_workers.jobs.graph import graph_faults


def test_each_separate_cycle_is_reported():
    found = graph_faults([("in", ["a"]), ("a", ["b"]), ("b", ["a"]), ("c", ["in", "c"])])
    assert [str(fault.problem()) for fault in found] == [
        "packets[2].needs[0]: cycle: a -> b -> a; remove one need",
        "packets[3].needs[1]: cycle: c -> c; remove one need",
    ]


def test_a_cycle_through_ten_thousand_packets_is_shown_by_its_ends():
    (problem,) = graph_faults([(str(n), [str((n + 1) % 10_000)]) for n in range(10_000)])
    assert problem.message.startswith("cycle: 0 -> 1 -> 2")
    assert "(9,976 more)" in problem.message
    assert "9998 -> 9999 -> 0;" in problem.message


def test_ten_thousand_unknown_needs_are_all_reported():
    assert len(graph_faults([(f"p{n}", [f"q{n}"]) for n in range(10_000)])) == 10_000


@settings(max_examples=150)
@given(st.fixed_dictionaries({name: st.lists(st.sampled_from("abcde"), max_size=2) for name in "abcde"}))
def test_cycles_are_those_that_graphlib_finds(needs):
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        assert graph_faults(list(needs.items()))
    else:
        assert not graph_faults(list(needs.items()))
