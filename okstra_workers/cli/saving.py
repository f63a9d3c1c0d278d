"""`--out DIR`: a run's output, data, patch, handoffs and receipt as files that hold the exact text."""

import csv
import hashlib
import io
import json
import os
import re
import tempfile
from pathlib import Path

from pydantic import ValidationError

from okstra_workers.contracts.errors import InvalidInput
from okstra_workers.contracts.receipt import Receipt

OUTPUT = "output.md"
RECEIPT = "receipt.json"
PATCH = "changes.patch"
DATA = "data.json"
ITEMS = "items.csv"
HANDOFFS = "handoffs"


def check_writable(folder: Path) -> None:
    """Find out now, and not after the calls are paid for."""
    try:
        for place in (folder, folder / HANDOFFS):
            place.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        reason = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"--out {folder} cannot be written: {reason}. Name another folder.") from error
    for name in (OUTPUT, RECEIPT, PATCH, DATA, ITEMS):
        if (folder / name).is_dir():
            raise InvalidInput(f"--out {folder} cannot be written: {name} is a folder. Name another one.")


def save(receipt: Receipt, folder: Path) -> None:
    stale = _saved_before(folder)
    files = _texts(receipt)
    (folder / HANDOFFS).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        replace_file(folder / name, text)
    for name in stale - files.keys():
        (folder / name).unlink(missing_ok=True)
    replace_file(folder / RECEIPT, receipt.model_dump_json(indent=2) + "\n")


def handoff_file_name(packet_id: str) -> str:
    """The id itself where that is safe, also on a disk that ignores case; else a stem and a digest."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,79}", packet_id):
        return f"{packet_id}.md"
    stem = re.sub(r"[^A-Za-z0-9]+", "_", packet_id)[:64]
    return f"{stem}~{hashlib.sha256(packet_id.encode()).hexdigest()[:12]}.md"


def _texts(receipt: Receipt) -> dict[str, str]:
    texts = {f"{HANDOFFS}/{handoff_file_name(each.packet_id)}": each.handoff for each in receipt.packets}
    data = None if receipt.data is None else json.dumps(receipt.data, indent=2, ensure_ascii=False) + "\n"
    texts |= {OUTPUT: receipt.output, PATCH: receipt.patch or None, DATA: data, ITEMS: _items(receipt)}
    return {name: text for name, text in texts.items() if text is not None}


def _items(receipt: Receipt) -> str | None:
    """A batch's items, each with its outcome. Our columns start with _, to keep clear of the items' own."""
    rows = [
        packet.item
        | {
            "_status": packet.status,
            "_runId": packet.run_id,
            "_result": packet.handoff and f"{HANDOFFS}/{handoff_file_name(packet.packet_id)}",
            "_error": packet.error,
        }
        for packet in receipt.packets
        if packet.item is not None
    ]
    if not rows:
        return None
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return table.getvalue()


def _saved_before(folder: Path) -> set[str]:
    """An earlier run's files, which must not pass for this run's. Nothing else is ever removed."""
    try:
        return set(_texts(Receipt.model_validate_json((folder / RECEIPT).read_bytes())))
    except (OSError, ValidationError):
        return set()


def replace_file(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
