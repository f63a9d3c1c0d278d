"""A verifier's reply."""

from typing import Literal

from okstra_workers.contracts.base import Document


class Check(Document):
    check_id: str
    status: Literal["passed", "failed"]
    evidence: str


class Verdict(Document):
    status: Literal["passed", "failed"]
    failed_packet_ids: list[str] = []
    checks: list[Check] = []
    issues: list[str] = []
