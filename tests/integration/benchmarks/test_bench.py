"""The benchmark at a tiny size, without the peers. No time is asserted."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import OTHER_PARTS, WORKLOADS
from benchmarks.measuring import Unsound
from benchmarks.peers.work import output_of
from benchmarks.systems import System
from benchmarks.targets import TARGETS, judge
from tests.support.fleet import ROOT


def bench(out, *arguments):
    command = [sys.executable, "-m", "benchmarks", "--out", out, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(out.read_text())


@pytest.mark.parametrize("parts", [list(OTHER_PARTS)[start::4] for start in range(4)], ids=",".join)
def test_every_other_part_runs(tmp_path, parts):
    result = bench(tmp_path / "out.json", "--tiny", "--peers", "floor", "--only", ",".join(parts))
    judged = [t.label for t in TARGETS if t.part in parts and t.part != "memory"]  # That one needs a peer.
    assert (list(result["parts"]), [v["label"] for v in result["targets"]]) == (parts, judged)


def test_the_workloads_run_and_results_merge(tmp_path):
    first, second, both = (tmp_path / f"{name}.json" for name in ("first", "second", "both"))
    result = bench(first, "--tiny", "--peers", "floor", "--only", ",".join(WORKLOADS))
    chain = result["parts"]["chain"] | {"samples": {"okstra": [7], "floor": [2]}}
    second.write_text(json.dumps({"version": 1, "parts": {"chain": chain}}))
    assert bench(both, "--merge", first, second)["parts"] == result["parts"] | {"chain": chain}
    words = "".join(ElementTree.parse(both.with_suffix(".svg")).getroot().itertext())
    assert words.count("okstra-workers") == 4
    assert "3.50" in words


@pytest.mark.parametrize(
    ("tally", "last", "complaint"), [("a", "b", "lost"), ("a a b", "b", "repeated"), ("a b", "a", "outputs")]
)
def test_work_that_is_lost_repeated_or_wrong_is_refused(tmp_path, tally, last, complaint):
    system = System("peer", tmp_path)
    system.tally.write_text(tally)
    with pytest.raises(Unsound, match=complaint):
        system.check([["a", "b"]], [output_of(last)])


def test_a_rate_is_judged_on_the_median_of_each_rounds_ratio():
    samples = {"okstra": [1, 2, 4], "celery": [2, 2, 2], "dbos": [0.5, 1, 40]}
    verdicts = judge({"fanout": {"samples": samples}})
    assert [(v["values"], v["met"]) for v in verdicts] == [([2, 1, 0.5], True), ([0.5, 0.5, 10], False)]


def test_a_pages_first_view_is_judged_apart_from_its_next():
    samples = {
        "last, large s": [3],
        "last, small s": [1],
        "last, large again s": [1],
        "last, small again s": [1],
    }
    assert [verdict["met"] for verdict in judge({"diff-pages": {"samples": samples}})] == [False, True]
