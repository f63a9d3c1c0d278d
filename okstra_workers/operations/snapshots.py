"""What `apply` needs of a run's snapshot."""

import base64
import tempfile
from itertools import islice

from okstra_workers.contracts.errors import NotFound
from okstra_workers.contracts.listings import SnapshotExcerpt
from okstra_workers.contracts.pins import Request
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import MissingText
from okstra_workers.reports.receipts import overview_of
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.patches import split_patch
from okstra_workers.workspace.trees import Tree

_LISTED_FILES = 1000


def excerpt_of(ledger: Ledger, run_id: str) -> SnapshotExcerpt:
    state = ledger.reads.whole(run_id, attempts=False).state
    pin = Request.model_validate_json(ledger.texts.read(state.request)).workspace
    if not (pin and pin.chunks):
        raise NotFound(f"Run {run_id} has no snapshot. Only a folder or an upload gets one.")
    parts = split_patch((overview_of(ledger, run_id).patch or "").encode())
    with tempfile.TemporaryFile() as archive:
        try:
            archive.writelines(map(ledger.texts.chunk, pin.chunks))
        except MissingText:
            raise NotFound(f"The snapshot of run {run_id} is no longer kept. See retention_days.") from None
        tree = Tree(archive)
        edited = (tree.read(part.old_path) for part in parts if part.old_id and not part.deletes)
        return SnapshotExcerpt(
            originals={file.blob_id(): base64.b64encode(file.content).decode() for file in edited if file},
            blob_ids={shown([path])[0]: file.blob_id() for path, file in islice(tree.items(), _LISTED_FILES)},
        )
