"""Writing an imported jobs file's results where its rows say.

The paths stay in this machine's state folder, not in the run: else a run that another made could have
`wait` write anywhere.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from okstra_workers.cli import terminal
from okstra_workers.cli.own_files import replace_file
from okstra_workers.model.base import Document
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.receipt import Failure, PacketRecord, Receipt


class _Record(Document):
    schema_version: Literal["okstra.result-files.v1"] = "okstra.result-files.v1"
    paths: dict[str, Path]


def _record_path(state_dir: Path, run_id: str) -> Path:
    return state_dir / "result-files" / f"{run_id}.json"


def check_writable(results: Mapping[str, Path], state_dir: Path) -> None:
    """Find out now, and not after the calls are paid for."""
    if not results:
        return
    problems = []
    for folder in dict.fromkeys(path.parent for path in [*results.values(), _record_path(state_dir, "")]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            reason = "is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
            problems.append(Problem(str(folder), str(reason)))
    if problems:
        raise InvalidInput("The results could not be written. Correct workerResultPath, or these:", problems)


def remember(results: Mapping[str, Path], state_dir: Path, run_id: str) -> None:
    if results:
        replace_file(_record_path(state_dir, run_id), _Record(paths=dict(results)).model_dump_json().encode())


def deliver(receipt: Receipt, state_dir: Path) -> Receipt:
    """Write each completed row's result. Returns the receipt with every unwritten row failed."""
    try:
        paths = _Record.model_validate_json(_record_path(state_dir, receipt.run_id).read_bytes()).paths
    except OSError:
        return receipt  # not a jobs file's run, or not this machine's
    packets = [_written(packet, paths.get(packet.packet_id)) for packet in receipt.packets]
    done = sum(packet.status == "completed" for packet in packets)
    terminal.say(f"Wrote {done} of {len(paths)} result files.")
    errors = [new.error or "" for new, old in zip(packets, receipt.packets, strict=True) if new is not old]
    changes: dict[str, object] = {"packets": packets}
    if errors and receipt.status in ("passed", "unverified"):
        message = f"{errors[0]} Nothing is lost: put that right, and `wait {receipt.run_id}` writes it."
        failure = Failure(code=FailureCode.RESULT_UNWRITTEN, message=message, resumable=False)
        changes |= {"status": "failed", "failure": failure}
    return receipt.model_copy(update=changes)


def _written(packet: PacketRecord, path: Path | None) -> PacketRecord:
    if path is None or packet.status != "completed" or packet.handoff is None:
        return packet
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, packet.handoff.encode())
    except OSError as error:
        return packet.model_copy(
            update={"status": "failed", "error": f"Cannot write {path}: {error.strerror}."}
        )
    return packet
