"""The invariants of a run's checkpoints. Each breach is a rule and a sentence."""

from collections.abc import Iterator

from okstra_workers.ledger.checkpoints import patches_in
from okstra_workers.ledger.inspection import RawRun, still_keeps
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import DamagedText
from okstra_workers.model.checkpoints import Checkpoint


class _Record(Checkpoint):
    rank: float
    pieces: list[str] | dict[str, str] = []
    """Lua writes an empty list as an object."""


def breaches(ledger: Ledger, raw: RawRun) -> Iterator[tuple[str, str]]:
    kept = {member: name for name in ("saved-texts", "saved-bulk") for member in raw.lists[name]}
    named = set()
    for node, stored in sorted(raw.hashes["checkpoints"].items()):
        try:
            record = _Record.model_validate_json(stored)
        except ValueError:
            yield "damaged_record", f"The checkpoint of {node} cannot be read."
            continue
        named |= {f"{digest} {node}" for digest in (*patches_in(record), record.conversation, *record.pieces)}
        # An imported run keeps its patches among its texts.
        if record.patch and f"{record.patch} {node}" not in kept and record.patch not in raw.lists["texts"]:
            yield "wrong_references", f"The checkpoint of {node} does not keep its patch, {record.patch}."
    for member in sorted(kept.keys() - named):
        digest, _, node = member.partition(" ")
        yield "wrong_references", f"{digest} is kept for the checkpoint of {node}, which does not name it."
    members = {member.partition(" ")[0]: member for member in kept}
    for digest, content in ledger.texts.each(sorted(members)):
        member = members[digest]
        # A running call replaces its checkpoint at any time.
        if not isinstance(content, bytes) and still_keeps(ledger.database, raw.id, kept[member], member):
            what = f"A part of the checkpoint of {member.partition(' ')[2]}"
            if isinstance(content, DamagedText):
                yield "corrupt_text", f"{what} does not match its digest, {digest}."
            else:
                yield "missing_text", f"{what} is not stored: {digest}."
