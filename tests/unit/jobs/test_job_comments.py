"""An unquoted # in a YAML text."""

import pytest

from okstra_workers.jobs.reading import load_plan, parse_job_bytes
from okstra_workers.model.errors import InvalidInput


def test_a_number_sign_before_a_digit_is_text():
    job = parse_job_bytes(
        """
task: Fix issue #123 in the café's
  parser  # a note
criteria: [Closes #123, "Not #4"]
synthesisBrief: #7 comes first
packets:  #1 is enough
  - packetId: a
    objective: |
      See #5
      # Steps
forEach:
  items:
    - issue: #12
""".encode()
    )
    assert job.task == "Fix issue #123 in the café's parser"
    assert (job.criteria, job.synthesis_brief) == (["Closes #123", "Not #4"], "#7 comes first")
    assert (job.packets[0].objective, job.for_each.items) == ("See #5\n# Steps\n", [{"issue": "#12"}])


def test_real_comments_stay_comments():
    job = parse_job_bytes(
        b"""
# For #123
task: Fix it  # a note
budget: {usd: 5}  # enough
priority: high #urgent
maxPackets: 2 # or 3
verifierBrief: "Be strict" # really
labels:
  version: 1.10 # not 1.1
criteria: #1 matters most
  - It works\t# at least
  #2 is gone
"""
    )
    assert (job.task, job.budget.usd, job.priority, job.max_packets) == ("Fix it", 5, "high", 2)
    assert (job.verifier_brief, job.labels, job.criteria) == ("Be strict", {"version": "1.10"}, ["It works"])


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("task: Count the # of rows", "task (line 1)"),
        ("task: Écris à #général", "task (line 1)"),
        ("task: Fix it.  #123 has more", "task (line 1)"),
        ("task: Fix the bug of\n  #123 at once", "task (line 1)"),
        ("task: Fix #123\npackets: #1\n- {packetId: a, objective: o}", "task (line 1)"),
        ("task: t\ncriteria:\n- a\n- The colour is #fff", "criteria[1] (line 4)"),
        ("task: t\nsynthesis_brief: ## Summary first", "synthesis_brief (line 2)"),
        ("task: t\npackets:\n- packetId: a\n  objective: Drop #pragma once", "packets[0].objective (line 4)"),
        ("task: t\nforEach:\n  items:\n  - to: Tell #ops", "forEach.items[0].to (line 4)"),
        ("task: t\noutputSchema:\n  description: The # of bugs", "outputSchema.description (line 3)"),
    ],
)
def test_words_that_may_be_lost_are_refused(text, place):
    with pytest.raises(InvalidInput) as refusal:
        parse_job_bytes(text.encode())
    [problem] = refusal.value.problems
    assert problem.place == place
    assert "put the text in quotes" in problem.message


def test_an_edited_plan_is_read_alike(tmp_path):
    plan = tmp_path / "plan.yaml"
    plan.write_text("- packetId: a\n  objective: Fix #9 first\n")
    assert load_plan(plan).packets[0].objective == "Fix #9 first"
    plan.write_text("- packetId: a\n  objective: Fix #nine first\n")
    with pytest.raises(InvalidInput, match=r"line 2\): would lose its words"):
        load_plan(plan)
