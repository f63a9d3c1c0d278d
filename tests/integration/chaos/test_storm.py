"""A short `make chaos`, and proof that it notices a broken fleet."""

from dataclasses import replace

from tests.chaos.faults import WEIGHTS
from tests.chaos.storm import Plan, run_storm

TINY = Plan(seed=5, steps=1, faults=1, workers=1, runs_at_once=1, pairs_at_once=0, mean_gap=0.05)


def test_a_short_storm_loses_nothing_and_repeats_only_what_it_cut_off(tmp_path):
    plan = Plan(
        seed=1,
        steps=60,
        faults=len(WEIGHTS),
        workers=3,
        runs_at_once=5,
        pairs_at_once=1,
        lease=3,
        mean_gap=0.1,
    )
    findings, faults = run_storm(tmp_path, plan)
    assert findings.problems == []
    assert findings.counts["steps"] >= plan.steps
    assert faults.total() >= plan.faults


def test_it_fails_when_the_claim_check_is_broken(tmp_path):
    any_delivery_claims = ("ledger/lua/claim.lua", "attempt.claimant ~= args.claimant or ", "")
    plan = replace(TINY, faults=4, weights={"duplicate_message": 1})
    findings, _ = run_storm(tmp_path, plan, any_delivery_claims)
    assert any("is not on the receipt" in problem for problem in findings.problems)
    assert any("called 2 times, with 0 cut off" in problem for problem in findings.problems)


def test_it_fails_when_the_sweeper_is_broken(tmp_path):
    nothing_is_due = ("ledger/lua/sweep.lua", "local dead = {}", "local dead = {}\nclock.truce = NOW + 1")
    plan = replace(TINY, lease=1, patience=4, weights={"kill_worker": 1})
    findings, _ = run_storm(tmp_path, plan, nothing_is_due)
    assert any("is still running on w0.0" in problem for problem in findings.problems)
    assert any("leases is not empty" in problem for problem in findings.problems)
