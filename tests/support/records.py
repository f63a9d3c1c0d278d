"""Receipts and summaries for tests of what is done with them."""

from datetime import UTC, datetime, timedelta

from okstra_workers.model.calls import Usage
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, Receipt, Summary

START = datetime(2026, 1, 1, tzinfo=UTC)
END = START + timedelta(seconds=75)
_RUN = {"run_id": "r1", "epoch": 1, "task": "t", "submitted_at": START, "usage": Usage()}


def receipt(**fields):
    return Receipt(**{**_RUN, "status": "passed", "finished_at": END, **fields})


def summary(**fields):
    return Summary(**{**_RUN, "status": "running", **fields})


def packet(packet_id, **fields):
    return PacketRecord(**{"packet_id": packet_id, "status": "completed", "objective": "o", **fields})


def attempt(**fields):
    usual = {"attempt_id": "a1", "stage": "packet", "packet_id": "p", "mode": "first", "round": 1}
    staff = {"role": "worker", "model": "fast", "runtime": "command", "worker_name": "w"}
    times = {"status": "completed", "started_at": START, "finished_at": END}
    return AttemptRecord(**{**usual, **staff, **times, **fields})
