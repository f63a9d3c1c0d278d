"""What is made of claude's record, and of its words about limits."""

import pytest

from okstra_workers.model.calls import PlanUse
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.claude.plan import plan_use_in
from okstra_workers.runtimes.claude.reader import ClaudeReader
from okstra_workers.runtimes.claude.session import Session
from okstra_workers.runtimes.failures import failure_of, overage_failure
from okstra_workers.runtimes.records import lines_of
from okstra_workers.runtimes.runtime import CannotCall

CLAUDE = {"runtime": "claude"}
LOG = "conversation.jsonl"
LATER = 4_000_000_000
STORED = {"sessionId": "00000000-0000-4000-8000-000000000000"}
ANSWER = {"type": "assistant", "uuid": "first", "message": {"model": "m"}}
SOUND = lines_of([ANSWER | STORED])


def test_a_snapshot_has_whole_messages_and_waits_for_an_answer_in_this_call(make_call):
    call = make_call(CLAUDE, conversation={LOG: SOUND})
    Session(call).begin()
    (log,) = call.scratch.glob("state/*.jsonl")

    def snapshot_after(entry, cut=None):
        with log.open("ab") as file:
            file.write(lines_of([entry | {"sessionId": log.stem}])[:cut])
        return Session(call).snapshot()

    error = {"type": "assistant", "uuid": "error", "message": {"model": "<synthetic>"}}
    answer = ANSWER | {"uuid": "second"}
    assert snapshot_after(error) == snapshot_after({"type": "cost-state"}) == {}
    whole = {LOG: SOUND + lines_of([error | STORED, answer | STORED])}
    assert snapshot_after(answer) == snapshot_after(answer, cut=-1) == whole


@pytest.mark.parametrize(
    "conversation",
    [
        {LOG: SOUND[:-5]},
        {LOG: b"{broken\n" + SOUND},
        {LOG: SOUND + lines_of([ANSWER | {"sessionId": "../../elsewhere"}])},
        {LOG: SOUND + lines_of([{"type": "worktree-state"} | STORED])},
        {LOG: SOUND, "tool-results/../../shell": b""},
        {LOG: SOUND, "settings.json": b""},
        {"tool-results/a.txt": b""},
    ],
)
def test_a_damaged_conversation_is_refused_before_anything_is_written(make_call, conversation):
    call = make_call(CLAUDE, conversation=conversation)
    with pytest.raises(CannotCall, match="cannot go on") as refusal:
        Session(call).begin()
    assert refusal.value.failure.error_class == "bad_invocation" and not list(call.scratch.iterdir())


def test_a_models_own_window_is_shown_only_for_that_model():
    windows = {
        "five_hour": {"utilization": 0.4, "resetsAt": 5},
        "seven_day_overage_included": {"utilization": 1.2},
    }
    limit = {"rateLimitType": "seven_day_opus", "utilization": 0.9, "resetsAt": 7, "unifiedWindows": windows}
    shared = PlanUse(window="five_hour", used=0.4, resets_at=5)
    assert {family: plan_use_in(limit, f"claude-{family}-5") for family in ("sonnet", "opus", "fable")} == {
        "sonnet": [shared],
        "opus": [shared, PlanUse(window="seven_day_opus", used=0.9, resets_at=7, model_only=True)],
        "fable": [shared, PlanUse(window="seven_day_overage_included", used=1, model_only=True)],
    }
    assert plan_use_in({"status": "rejected", "isUsingOverage": False}, "claude-opus-5") == []


def test_a_stop_waits_for_the_last_window_of_the_account_that_is_used_up():
    past, first, last = (PlanUse(window="w", used=1, resets_at=at) for at in (1, LATER, LATER + 1))
    own = PlanUse(window="w", used=1, resets_at=LATER + 2, model_only=True)
    assert overage_failure("mine", [past, PlanUse(window="w", used=0.99)]) is None
    assert overage_failure("mine", [first, last, own]).retry_at == LATER + 1


@pytest.mark.parametrize(
    ("overage", "events", "halts"),
    [
        ("allowed", [], True),
        ("rejected", [], False),
        ("allowed", [{"type": "stream_event", "event": {"type": "message_start"}}], False),
    ],
)
def test_no_stop_where_nothing_can_be_billed_or_a_turn_is_under_way(make_call, overage, events, halts):
    reader = ClaudeReader(make_call(CLAUDE), CallMonitor())
    limit = {"rateLimitType": "five_hour", "utilization": 1, "resetsAt": LATER, "overageStatus": overage}
    end = {"type": "stream_event", "event": {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}}
    for event in (end, {"type": "rate_limit_event", "rate_limit_info": limit}, *events):
        reader.on_event(event)
    reader.on_tick()
    assert reader.halted == halts


@pytest.mark.parametrize(
    ("words", "model_only"),
    [
        (
            "This would exceed your rate limit of 30,000 input tokens per minute (org: o, model: claude-x)",
            True,
        ),
        ("Rate limit reached for gpt-4o in organization org-1 on tokens per min", True),
        ("You've hit your Opus limit · resets 3pm", True),
        ("You've hit your weekly limit · resets 3pm", False),
        ("Rate limit reached for requests in organization org-1", False),
    ],
)
def test_a_limit_that_names_a_model_is_on_that_model_alone(words, model_only):
    assert failure_of(ErrorClass.RATE_LIMIT, words).model_only == model_only
