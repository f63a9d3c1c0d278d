"""A checkpoint in the form that the scripts take, and reading those of a run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from okstra_workers.ledger.database import Blob, Database, as_text, run_key
from okstra_workers.ledger.records import Saved, StoredRun
from okstra_workers.model.checkpoints import Checkpoint


def encoded_checkpoint(saved: Saved) -> tuple[dict[str, Any], list[Blob]]:
    """Its record, and what it brings with it."""
    record = saved.checkpoint.model_dump(exclude_defaults=True)
    blobs = [Blob(piece, "saved") for piece in saved.pieces]
    if saved.patch:
        blobs.append(Blob(saved.patch.encode(), "saved"))
        record["patch"] = blobs[-1].digest
    if saved.conversation:
        blobs.append(Blob(saved.conversation.model_dump_json().encode(), "saved"))
        record |= {"conversation": blobs[-1].digest, "pieces": list(dict.fromkeys(saved.conversation.pieces))}
    return record, blobs


def patches_in(checkpoint: Checkpoint) -> set[str]:
    return set(filter(None, [checkpoint.patch, *checkpoint.upstream]))


def _readable(stored: Mapping[str, str]) -> Iterator[tuple[str, Checkpoint]]:
    for node, record in stored.items():
        with suppress(ValueError):
            yield node, Checkpoint.model_validate(json.loads(record))


def parse_checkpoints(stored: Mapping[str, str]) -> dict[str, Checkpoint]:
    """By node. One that cannot be read is as good as none."""
    return dict(_readable(stored))


class Checkpoints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def have_expired(self, run_id: str) -> bool:
        """Whether the run's conversations are gone, if it had any."""
        with self._database.redis() as connection:
            stored = connection.hget(run_key(run_id, "head"), "run")
        run = StoredRun.model_validate_json(stored) if stored else None
        return not run or run.expired or run.imported or bool(run.batch and self.have_expired(run.batch))

    def of_run(self, run_id: str) -> dict[str, Checkpoint]:
        """By node. One whose conversation has expired names none."""
        with self._database.redis() as connection:
            stored = connection.hgetall(run_key(run_id, "checkpoints"))
            found = parse_checkpoints({as_text(node): as_text(record) for node, record in stored.items()})
            members = [f"{checkpoint.conversation} {node}" for node, checkpoint in found.items()]
            kept = connection.smismember(run_key(run_id, "saved-bulk"), members) if members else []
        return {
            node: checkpoint if is_kept else checkpoint.model_copy(update={"conversation": None})
            for (node, checkpoint), is_kept in zip(found.items(), kept, strict=True)
        }
