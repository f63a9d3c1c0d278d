"""Write the current format's fixtures: `make format-fixtures`. Those of a released format never change."""

import base64
import gzip
import io
import json
import re
import shutil
import socket
import tarfile
import zipfile
import zlib
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import zstandard

from okstra_workers.ledger.database import FORMAT, PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.pins import Caller
from okstra_workers.rules.pages import PAGE_STEPS
from okstra_workers.service.archives import export_run
from tests.formats.keys import contents
from tests.support.fixing_history import CHECK, fixing_history
from tests.support.fleet import BARE, PATIENCE, ROOT, Fleet, await_status, until
from tests.support.gitea import Gitea, GiteaServer
from tests.support.skilled_model import answer_to

ARCHIVED = ("passed", "batch", "patch", "long", "tries", "delivered", "evaluation")
FOLDER = Path("/tmp/okstra-sample")
"""A stream names its call's folder, so this is the same on every machine."""


def make_later_kinds(fleet, gitea):
    """What format 1 did not have. A conversation names its folder, so none is kept."""
    history, repository = fixing_history(fleet.folder / "history", 1), gitea.repository({})
    gitea.git(history.path, "push", repository.url, "HEAD:refs/heads/main")
    fix = f"echo n1={answer_to(1)} > src/n1.sh"
    writing = {"workspace": {"repo": repository.url}, "access": "write"}
    fleet.model.rules(
        {"packet": "long", "shell": "i=0; while [ $i -lt 5000 ]; do i=$((i+1)); printf '%064d\\n' $i; done"},
        {
            "packet": "halfway",
            "shell": "printf 'half%0270000d' 0 > half.txt",
            "error": "refusal",
        },  # an object
        {"packet": "tried", "nth": 1, "shell": "echo n1=wrong > src/n1.sh"},
        {"packet": "busy", "holds": "Item 1.", "text": "Done.\nLIMITATIONS: none\nSTATUS: COMPLETED"},
        {"packet": "busy", "wait": "never"},
        {"stage": "packet", "shell": f"{fix}; echo fixed > note.txt"},
    )
    compare = [{"name": "alone", "worker": "strong", "alone": True}]
    before_the_fix = f". ./src/n1.sh; [ $n1 = {answer_to(1)} ]"
    runs = {
        "long": fleet.submit("long", **BARE),
        "checkpoint": fleet.submit("halfway", **writing | BARE),
        "tries": fleet.submit("tried", candidates=2, check=f"sh -c '{before_the_fix}'", **writing),
        "delivered": fleet.submit("a", deliver=True, **writing),
        "evaluation": fleet.submit(
            forEach={"eval": {"tasks": 1, "compare": compare}}, check=CHECK, **writing
        ),
    }
    for run in runs.values():
        run.wait(PATIENCE)
    until(lambda: not runs["delivered"].summary().delivery.pending, "the delivery")
    runs["revision"] = runs["tries"].revise("Look again.")
    runs["revision"].wait(PATIENCE)
    items = [{"n": str(number)} for number in range(1, PAGE_STEPS + 3)]
    runs["large"] = fleet.submit("busy", task="Item {{n}}.", forEach={"items": items}, maxParallel=1, **BARE)
    fleet.model.await_calls(2, packet="busy")
    runs["large"].cancel()
    fleet.settle()
    return runs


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
            if key.startswith((f"{PREFIX}blob:", f"{PREFIX}object:")):
                data = fleet.server.redis.get(key)
                _check_anonymous(_unpacked(data))
                stored[key] = ["base64", base64.b64encode(data).decode()]
    workers = stored[f"{PREFIX}workers"][1]
    workers |= {name: json.dumps(json.loads(w) | {"host": "host", "pid": 1}) for name, w in workers.items()}
    return stored


def _unpacked(data):
    """Texts are compressed, and a transcript's page is so twice. A stream's heading is not."""
    text = data.decode(errors="replace")
    for unpack in (zlib.decompress, zstandard.ZstdDecompressor().decompressobj().decompress):
        with suppress(zlib.error, zstandard.ZstdError):
            return text + _unpacked(unpack(data)) if data else ""
    return text


def _check_anonymous(text):
    for private in (str(ROOT), f"{Path.home()}/", f'"{socket.gethostname()}"'):
        assert private not in text, re.search(f".{{0,80}}{re.escape(private)}.{{0,80}}", text)[0]


def generate(fleet, gitea, out):
    worker = fleet.start_worker(forges=gitea.forges(), env=gitea.variables)
    runs = make_later_kinds(fleet, gitea) | make_runs(fleet)
    receipts = {name: run.receipt().model_dump(mode="json") for name, run in runs.items()}
    for name in ARCHIVED:
        export_run(Ledger(fleet.url), runs[name].run_id, out / f"{name}.zip")
        with zipfile.ZipFile(out / f"{name}.zip") as archive:
            for member in archive.namelist():
                _check_anonymous(_unpacked(archive.read(member)))
    ledger = _stored(fleet)
    fleet.server.kill()
    fleet.model.release("go")
    [pending] = until(lambda: list(fleet.folder.glob("state-*/spool/*/pending/*.json")), "the spool file")
    worker.kill()
    text = json.dumps({"keys": ledger, "receipts": receipts, "spool": {pending.name: pending.read_text()}})
    _check_anonymous(text)
    (out / "ledger.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    target = Path(__file__).with_name(str(FORMAT))
    target.mkdir(exist_ok=True)
    with ExitStack() as stack:
        FOLDER.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, FOLDER)
        own = stack.enter_context(closing(Fleet(FOLDER / "fleet")))
        forge = stack.enter_context(closing(GiteaServer(FOLDER / "gitea")))
        forge.set_up()
        generate(own, Gitea(forge, FOLDER), target)
