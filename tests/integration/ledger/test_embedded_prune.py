import json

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
