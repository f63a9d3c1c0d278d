"""`--out DIR`: a run's output, data, findings, patch, handoffs and receipt as files.

The receipt in a folder says what its run wrote there. Nothing else is ever replaced or removed.
"""

import csv
import hashlib
import io
import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from pydantic_core import to_json

from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.model.receipt import Receipt
from okstra_workers.service.out_files import replace_file
from okstra_workers.views import format
from okstra_workers.views.cells import csv_text, one_line
from okstra_workers.views.delivery import state_of
from okstra_workers.views.patch_marks import mark_of
from okstra_workers.views.sarif import sarif_of

OUTPUT = "output.md"
RECEIPT = "receipt.json"
PATCH = "changes.patch"
UNFINISHED = "unfinished.patch"
DATA = "data.json"
FINDINGS = "findings.sarif"
ITEMS = "items.csv"
HANDOFFS = "handoffs"
_NAMED_IN_A_MESSAGE = 5


def check_writable(folder: Path, packet_ids: Collection[str] = ()) -> None:
    """Find out now, and not after the calls are paid for. With no ids, a handoff may come to have any."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = (f"{HANDOFFS}/{file.name}" for file in (folder / HANDOFFS).glob("*.md"))
        handoffs = map(_handoff_path, packet_ids) if packet_ids else present
        names = [RECEIPT, OUTPUT, PATCH, UNFINISHED, DATA, FINDINGS, ITEMS, *handoffs]
        if taken := _in_the_way(folder, names, _saved_before(folder)):
            raise InvalidInput(
                f"--out {folder} cannot be written: it holds {taken}, not written by a run or changed "
                "since. Name another folder, or move that away."
            )
        for place in (folder, folder / HANDOFFS):
            place.mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        reason = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"--out {folder} cannot be written: {reason}. Name another folder.") from error


def save(receipt: Receipt, folder: Path) -> None:
    files = {RECEIPT: receipt.model_dump_json(indent=2) + "\n", **_texts(receipt)}
    earlier = _saved_before(folder)
    if taken := _in_the_way(folder, files, earlier):
        aside = Path(tempfile.mkdtemp(prefix=f"run-{receipt.run_id}-", dir=folder))
        _write(files, aside)
        raise OkstraError(
            f"{folder} now holds {taken}, not written by a run or changed since. "
            f"Nothing was replaced, and the result is in {aside}."
        )
    # In this order, the receipt in the folder accounts for our other files at every moment.
    for name in earlier - {RECEIPT}:
        (folder / name).unlink(missing_ok=True)
    _write(files, folder)


def _handoff_path(packet_id: str) -> str:
    """Named by the id where that is safe, also on a disk that ignores case; else by a stem and a digest."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,79}", packet_id):
        return f"{HANDOFFS}/{packet_id}.md"
    stem = re.sub(r"[^A-Za-z0-9]+", "_", packet_id)[:64]
    return f"{HANDOFFS}/{stem}~{hashlib.sha256(packet_id.encode()).hexdigest()[:12]}.md"


def _write(files: dict[str, str], folder: Path) -> None:
    (folder / HANDOFFS).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        replace_file(folder / name, text.encode())


def data_text(receipt: Receipt) -> str | None:
    return None if receipt.data is None else json.dumps(receipt.data, indent=2, ensure_ascii=False) + "\n"


def _texts(receipt: Receipt) -> dict[str, str]:
    texts = {_handoff_path(each.packet_id): each.handoff for each in receipt.packets}
    texts |= {
        OUTPUT: receipt.output,
        PATCH: _marked_patch(receipt),
        DATA: data_text(receipt),
        ITEMS: _items(receipt),
    }
    texts |= {UNFINISHED: receipt.unfinished_patch, FINDINGS: sarif_of(receipt)}
    return {name: text for name, text in texts.items() if text is not None}


def _marked_patch(receipt: Receipt) -> str | None:
    """`git apply` and `patch` skip what stands above the first file."""
    if not receipt.patch or receipt.status in ("passed", "unverified"):
        return receipt.patch or None
    mark = mark_of(receipt)
    return f"# {mark.word.upper()}: {one_line(mark.why)}\n{receipt.patch}"


def _items(receipt: Receipt, cell: Callable[[str], str] = csv_text) -> str | None:
    """A batch's items, each with its outcome. Our columns start with _, to keep clear of the items' own."""
    rows = [
        {
            **packet.item,
            "_status": packet.status,
            "_runId": packet.run_id,
            "_result": packet.handoff and _handoff_path(packet.packet_id),
            "_error": packet.error,
            **(_delivery_cells(packet.delivery) if receipt.deliveries else {}),
        }
        for packet in receipt.packets
        if packet.item is not None
    ]
    if not rows:
        return None
    table, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([row.get(name) or "" for name in names] for row in rows)]
    csv.writer(table).writerows(map(cell, line) for line in lines)
    return table.getvalue()


def _delivery_cells(delivery: DeliveryRecord | None) -> dict[str, str | None]:
    return {"_delivery": state_of(delivery) if delivery else None, "_url": delivery.url if delivery else None}


def _in_the_way(folder: Path, names: Iterable[str], ours: Collection[str]) -> str:
    taken = [name for name in names if name not in ours and os.path.lexists(folder / name)]
    if (handoffs := folder / HANDOFFS).is_symlink() or (handoffs.exists() and not handoffs.is_dir()):
        taken = [f"a link or file named {HANDOFFS}"]
    return format.listed(taken, _NAMED_IN_A_MESSAGE)


def _saved_before(folder: Path) -> set[str]:
    """An earlier run's files that are still as it wrote them."""
    try:
        receipt = Receipt.model_validate_json(saved := _content(folder / RECEIPT))
    except ValueError:
        return set()
    # Format 1 had no `'` in cells, and no mark on a patch.
    written = [*_texts(receipt).items(), (ITEMS, _items(receipt, str)), (PATCH, receipt.patch)]
    ours = {name for name, text in written if text is not None and _holds(folder / name, text)}
    fields = json.loads(saved)
    is_as_written = fields == json.loads(receipt.model_dump_json(exclude_unset=True))
    return ours | ({RECEIPT} if is_as_written and saved == to_json(fields, indent=2) + b"\n" else set())


def _holds(place: Path, text: str) -> bool:
    return _is_plain_file(place) and _content(place) == text.encode()


def _content(place: Path) -> bytes:
    return place.read_bytes() if _is_plain_file(place) else b""


def _is_plain_file(place: Path) -> bool:
    return place.is_file() and not place.is_symlink()
