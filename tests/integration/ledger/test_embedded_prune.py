import json
import os

from okstra_workers.embedded.shared import shared_server
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.service.usage import prune_runs
from tests.formats.keys import contents


def test_an_embedded_run_takes_its_scope_with_it(stored, monkeypatch):
    monkeypatch.setenv("PATH", stored.environment()["PATH"])
    job = stored.folder / "job.json"
    job.write_text(json.dumps({"task": "Say hi.", "packets": [{"packetId": "a", "objective": "Do a."}]}))
    with shared_server(stored.folder / "state-alone", print) as server:
        assert stored.cli("run", job, config=stored.config("alone", redis_url=None)).returncode == 0
        ledger = Ledger(server.url)
        [(run_id, gone)] = prune_runs(ledger, 0)
        with ledger.database.redis() as redis:
            assert [key for key, value in contents(redis).items() if run_id in key + json.dumps(value)] == []
        assert gone


def test_prune_gives_the_disk_back(fleet, tmp_path):
    def kb_in(name):
        return sum(path.lstat().st_size for path in (state / name).rglob("*") if not path.is_dir()) // 1024

    (tmp_path / "project").mkdir()
    (tmp_path / "project/data.bin").write_bytes(os.urandom(2**20))
    config, state = fleet.config("alone", redis_url=None), fleet.folder / "state-alone"
    assert (
        fleet.cli("run", "--task", "Look.", "--workspace", tmp_path / "project", config=config).returncode
        == 0
    )
    before = {name: kb_in(name) for name in ("server", "store", "workspaces")}
    assert fleet.cli("prune", "--older-than", "1h", config=config).returncode == 0
    assert min(kb_in("store"), kb_in("workspaces")) >= 1024
    assert fleet.cli("prune", "--older-than", "0s", config=config).returncode == 0
    assert {name: kb_in(name) for name in before if kb_in(name) > before[name] / 5} == {}
