import pytest

from benchmarks import tokens
from benchmarks.tokens_prompts import CASES, STAGES, X, own_texts, read, setup_for
from benchmarks.tokens_requests import OWN_PART, TASK, common_opening, shared_prefix
from okstra_workers.model.pins import AttachmentPin
from okstra_workers.rules import prompts
from okstra_workers.rules.kinds.plan import PlanStep


@pytest.mark.parametrize("case", tokens.LIMITED_CASES)
def test_our_own_text_for_a_packet_is_within_its_limit(case):
    assert tokens.most(tokens.estimate, "packet", case) < tokens.PACKET_LIMIT


def test_every_stage_is_counted_in_every_case():
    rows = [line.split() for line in tokens.table(tokens.estimate)][1 : 1 + len(STAGES)]
    assert [(row[0], len(row) - 1) for row in rows] == [(stage, len(CASES)) for stage in STAGES]
    assert all(0 < int(row[1]) < int(row[-1]) for row in rows)


def test_every_stage_opens_with_what_the_run_shares():
    shared = common_opening([own_texts(stage, "worst")[0] for stage in STAGES])
    assert all(part in shared for part in ("# Attachments", "# The task", "do not guess"))


@pytest.mark.parametrize("stage", STAGES)
def test_a_repair_opens_with_the_whole_prompt_that_it_repairs(stage):
    assert own_texts(stage, "repair")[0].startswith(own_texts(stage, "writing")[0])


def test_the_items_of_a_batch_share_their_attachments():
    attached = {"attachments": [AttachmentPin(name="guide", digest=X, size=1, chunks=[], text=X)]}
    setups = [setup_for(task=task).model_copy(update=attached) for task in ("Check a.", "Check b.")]
    items = [prompts.render(setup, PlanStep(node="plan"), [], "", read) for setup in setups]
    assert prompts.delimited("x", "attachment", path=".okstra-attachments/guide") in common_opening(items)


@pytest.mark.parametrize(("cli", "access"), [("claude", "read"), ("codex", "write")])
def test_a_cli_puts_nothing_of_one_call_before_the_packet(cli, access, tmp_path):
    shared, _ = shared_prefix(cli, access, tmp_path)
    assert TASK in shared
    assert shared.endswith(OWN_PART)
