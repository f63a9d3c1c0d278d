"""Write the current format's fixtures: `make format-fixtures`. Those of a released format never change."""

import base64
import gzip
import io
import json
import re
import socket
import tarfile
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

from okstra_workers.ledger.database import FORMAT, PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.pins import Caller
from okstra_workers.service.archives import export_run
from tests.formats.keys import contents
from tests.support.fleet import BARE, PATIENCE, ROOT, Fleet, await_status, until


def make_runs(fleet):
    fleet.model.rules(
        {"packet": "broken", "error": "refusal"},
        {"packet": "sloppy", "mode": "first", "text": ""},
        {"packet": "spooled", "wait": "go"},
        {"packet": "writer", "shell": "echo new > note.txt"},
        {"stage": "verify", "holds": "Do wrong.", "fail": ["wrong"]},
    )
    (fleet.folder / "project").mkdir()
    (fleet.folder / "project/note.txt").write_text("old\n")
    snapshot = Ledger(fleet.url).files.put(Caller(), _tar(fleet.folder / "project")).digest
    runs = {
        "passed": fleet.submit("a", "sloppy<a", labels={"team": "docs"}),
        "rejected": fleet.submit("wrong"),
        "resumable": fleet.submit("a", "broken<a"),
        "batch": fleet.submit("a", task="See {{n}}.", forEach={"items": [{"n": "1"}, {"n": "2"}]}, **BARE),
        "patch": fleet.submit("writer", workspace={"digest": snapshot}, access="write", **BARE),
    }
    for run in runs.values():
        run.wait(PATIENCE)
    runs["reused"] = fleet.submit("a", "sloppy<a", reuse=runs["passed"].run_id)
    runs["reused"].wait(PATIENCE)
    runs["waiting"] = fleet.submit(approve="plan")
    await_status(runs["waiting"], "waiting")
    runs["spooled"] = fleet.submit("spooled", **BARE)
    fleet.model.await_calls(packet="spooled")
    return runs


def _tar(folder):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.add(folder / "note.txt", "note.txt")
    return data.getvalue()


def _stored(fleet):
    stored = {}
    for key, (kind, value) in contents(fleet.server.redis).items():
        if key.startswith("okstra:") and fleet.server.redis.ttl(key) < 0:
            stored[key] = [kind, value]
            if ":blob:" in key:
                _check_anonymous(zlib.decompress(fleet.server.redis.get(key)).decode(errors="replace"), fleet)
                stored[key] = ["base64", base64.b64encode(fleet.server.redis.get(key)).decode()]
    workers = stored[f"{PREFIX}workers"][1]
    workers |= {name: json.dumps(json.loads(w) | {"host": "host", "pid": 1}) for name, w in workers.items()}
    return stored


def _check_anonymous(text, fleet):
    for private in (str(fleet.folder), str(ROOT), f"{Path.home()}/", f'"{socket.gethostname()}"'):
        assert private not in text, re.search(f".{{0,80}}{re.escape(private)}.{{0,80}}", text)[0]


def generate(fleet, out):
    worker = fleet.start_worker()
    runs = make_runs(fleet)
    receipts = {name: run.receipt().model_dump(mode="json") for name, run in runs.items()}
    for name in ("passed", "batch", "patch"):
        export_run(Ledger(fleet.url), runs[name].run_id, out / f"{name}.zip")
    ledger = _stored(fleet)
    fleet.server.kill()
    fleet.model.release("go")
    [pending] = until(lambda: list(fleet.folder.glob("state-*/spool/*/pending/*.json")), "the spool file")
    worker.kill()
    text = json.dumps({"keys": ledger, "receipts": receipts, "spool": {pending.name: pending.read_text()}})
    _check_anonymous(text, fleet)
    (out / "ledger.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    target = Path(__file__).with_name(str(FORMAT))
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, closing(Fleet(Path(folder) / "fleet")) as own:
        generate(own, target)
