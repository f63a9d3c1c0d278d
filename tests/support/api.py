"""The real `serve`, on a Fleet.

    with Api(fleet) as api:
        api.http("acme").post("/v1/runs", json=job)   # an httpx.Client with that token
        api.url, api.token("acme")

Keywords override the configuration, as in `Fleet.config`: Api(fleet, api={"allowed_repos": [...]}).
"""

import hashlib
import itertools
import json
import re

import httpx

from tests.support import launching
from tests.support.fleet import BARE, COMMAND, PATIENCE, merged, packets, until

TOKENS = {
    "root": {"scopes": ["admin"], "tenant": "*"},
    "acme": {"scopes": ["submit", "read", "control"]},
    "globex": {"scopes": ["submit", "read", "control"]},
    "acme-submit": {"scopes": ["submit"], "tenant": "acme"},
    "acme-read": {"scopes": ["read"], "tenant": "acme"},
    "acme-control": {"scopes": ["control"], "tenant": "acme"},
}
_numbers = itertools.count(1)


def secret_of(name):
    return f"secret-of-{name}"


def events_in(lines):
    """The events among the lines of a stream."""
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


class Api:
    """`tokens` adds to TOKENS, by name. With `tokens=None` none is configured, so the server makes one."""

    def __init__(self, fleet, tokens=TOKENS, *, command=COMMAND, arguments=(), environment=None, **overrides):
        self.fleet = fleet
        self._clients = {}
        self._log = fleet.folder / f"serve-{next(_numbers)}.log"
        configured = {
            name: {"token_sha256": hashlib.sha256(secret_of(name).encode()).hexdigest(), **token}
            for name, token in ({} if tokens is None else TOKENS | tokens).items()
        }
        self.config = fleet.config(**merged({"api": {"tokens": configured}}, overrides))
        with self._log.open("w") as output:
            variables = fleet.environment(OKSTRA_WORKERS_CONFIG=str(self.config), **environment or {})
            command = [*command, "serve", "--port", "0", *arguments]
            self.process = launching.start(
                command, env=variables, cwd=fleet.folder, stdout=output, stderr=output
            )
        try:
            self.url = until(self._address, "the API's address")
        except BaseException:
            self.close()
            raise

    def _address(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"dashboard: (http://\S+)\n", self.log)
        return found and found[1]

    @property
    def log(self):
        return self._log.read_text()

    token = staticmethod(secret_of)

    def http(self, name="root"):
        """A client that sends the token of that name, or with None no token."""
        if name not in self._clients:
            headers = {"Authorization": f"Bearer {secret_of(name)}"} if name else {}
            self._clients[name] = httpx.Client(
                base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False
            )
        return self._clients[name]

    def submit(self, *specs, token="acme", **job):
        """The id of a run of these packets, by default without synthesis or verification."""
        job = {"task": "Test the API.", "packets": packets(*specs), **BARE, **job}
        reply = self.http(token).post("/v1/runs", json=job)
        assert reply.status_code == 202, reply.text
        return reply.json()["runId"]

    def await_status(self, run_id, status):
        def reached():
            summary = self.http().get(f"/v1/runs/{run_id}").json()
            return summary["status"] == status and summary

        return until(reached, f"status {status}")

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def close(self):
        launching.end(self.process)
        for client in self._clients.values():
            client.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        assert "Traceback" not in self.log, self.log
