"""The fixed vocabularies. Readers must expect new values."""

from enum import StrEnum
from typing import Literal

PROGRAM = "okstra-workers"
URL_VARIABLE = "OKSTRA_WORKERS_URL"
TOKEN_VARIABLE = "OKSTRA_WORKERS_TOKEN"

Access = Literal["none", "read", "write"]
ACCESS_ORDER: tuple[Access, ...] = ("none", "read", "write")

Mode = Literal["first", "repair", "escalation", "corrective"]
Awaited = Literal["answers", "approval", "test_changes"]
"""What a run may need from a person."""
Priority = Literal["high", "normal", "low"]


class ErrorClass(StrEnum):
    """Why one attempt failed."""

    CONNECTION = "connection"
    SERVER_ERROR = "server_error"
    OVERLOADED = "overloaded"
    TRUNCATED_OUTPUT = "truncated_output"
    CRASHED = "crashed"
    KILLED = "killed"
    STALLED = "stalled"
    DID_NOT_LAUNCH = "did_not_launch"

    WORKER_LOST = "worker_lost"
    HANDED_BACK = "handed_back"
    ABANDONED = "abandoned"
    CANCELLED = "cancelled"

    MACHINE_FAULT = "machine_fault"
    STORE_UNAVAILABLE = "store_unavailable"
    DATA_LOST = "data_lost"

    RATE_LIMIT = "rate_limit"
    USAGE_LIMIT = "usage_limit"

    AUTH = "auth"
    NO_CREDIT = "no_credit"
    UNKNOWN_MODEL = "unknown_model"

    BAD_INVOCATION = "bad_invocation"
    CONTEXT_TOO_LONG = "context_too_long"
    OUTPUT_LIMIT = "output_limit"
    MAX_TOKENS = "max_tokens"
    MAX_TURNS = "max_turns"
    MAX_BUDGET = "max_budget"
    LOOP_DETECTED = "loop_detected"
    TIMEOUT = "timeout"
    REFUSAL = "refusal"
    WORKSPACE_UNAVAILABLE = "workspace_unavailable"
    GATE_UNAVAILABLE = "gate_unavailable"
    BAD_ITEM = "bad_item"
    PATCH_CONFLICT = "patch_conflict"
    BUDGET_EXCEEDED = "budget_exceeded"
    BUDGET_UNMEASURABLE = "budget_unmeasurable"

    EMPTY_REPLY = "empty_reply"
    BAD_STRUCTURED_OUTPUT = "bad_structured_output"


class FailureCode(StrEnum):
    """Why a run failed."""

    JOB_INVALID = "job_invalid"
    PLAN_INVALID = "plan_invalid"
    PLAN_FAILED = "plan_failed"
    PACKET_FAILED = "packet_failed"
    BLOCKED = "blocked"
    SYNTHESIS_FAILED = "synthesis_failed"
    VERIFIER_UNAVAILABLE = "verifier_unavailable"
    VERIFICATION_FAILED = "verification_failed"
    ESCALATION_EXHAUSTED = "escalation_exhausted"
    BUDGET_EXCEEDED = "budget_exceeded"
    BUDGET_UNMEASURABLE = "budget_unmeasurable"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    WORKSPACE_UNAVAILABLE = "workspace_unavailable"
    GATE_UNAVAILABLE = "gate_unavailable"
    DATA_LOST = "data_lost"
    DELIVERY_REFUSED = "delivery_refused"
    ITEMS_FAILED = "items_failed"
    SLOT_UNFILLED = "slot_unfilled"
    RESULT_UNWRITTEN = "result_unwritten"
    INTERNAL_ERROR = "internal_error"
    CANCELLED = "cancelled"


REJECTIONS = frozenset({FailureCode.VERIFICATION_FAILED, FailureCode.ESCALATION_EXHAUSTED})
ENDED_STATUSES = frozenset({"passed", "unverified", "failed", "cancelled"})
ANSWERS = frozenset({ErrorClass.EMPTY_REPLY, ErrorClass.BAD_STRUCTURED_OUTPUT})
"""Failures that are the model's answer, and so go up the ladder."""
