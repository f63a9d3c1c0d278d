"""The imitation with what codex's login needs: it keeps credentials, and its refresh tokens serve once."""

import json
import threading

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.support import vendor_mock
from tests.support.vendor_clis import MODEL_IDS, codex_token, executable


class _Handler(vendor_mock._Handler):
    def do_POST(self):
        server = self.server
        if self.path == "/oauth/token":
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            return self._send_json(*server.exchange(body["refresh_token"]))
        if self.path == "/gateway/token":
            self.rfile.read(int(self.headers["content-length"]))
            return self._send_json(
                200, {"access_token": "signed-in", "token_type": "Bearer", "expires_in": 3600}
            )
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.posts.append({"path": self.path, **headers})
        if headers.get("authorization", "").removeprefix("Bearer ") in server.expired:
            self.rfile.read(int(self.headers["content-length"]))
            server.on_expired()
            return self._send_json(
                401, {"error": {"message": "The token has expired.", "code": "token_expired"}}
            )
        return super().do_POST()

    def _send_stream(self, step, events):
        if self.server.input_tokens:
            events[-1][1]["response"]["usage"]["input_tokens"] = self.server.input_tokens.pop(0)
        super()._send_stream(step, events)


class CodexMock(vendor_mock.VendorMock):
    def __init__(self, script):
        super().__init__(script)
        self.RequestHandlerClass = _Handler
        self.posts = []
        """The path and the headers of each, with its dummy credentials."""
        self.input_tokens = []
        """What the next replies report, one each."""
        self.expired = set()
        self.on_expired = lambda: None
        self.refresh_token = "refresh-0"
        self.presented = []
        self.token_server_is_down = False
        self._exchanging = threading.Lock()

    def exchange(self, refresh_token):
        """As with the vendor, a token's second use ends the login."""
        with self._exchanging:
            if self.token_server_is_down:
                return 503, {"error": {"message": "Try again later."}}
            self.presented.append(refresh_token)
            if refresh_token != self.refresh_token:
                self.refresh_token = None
                return 401, {"error": {"code": "refresh_token_reused"}}
            self.refresh_token, token = (
                f"refresh-{len(self.presented)}",
                codex_token(serial=len(self.presented)),
            )
            return 200, {"id_token": token, "access_token": token, "refresh_token": self.refresh_token}


def codex_config(**settings):
    """A `[models.NAME]` table that leaves the route and the login to codex's own files."""
    return {
        "runtime": "codex",
        "executable": str(executable("codex")),
        "model_id": MODEL_IDS["codex"],
        **settings,
    }


def called(call):
    return run_call(call, CallMonitor())


def plan_headers(percent, *, credits=False, limit="codex", name=None, resets_at=4_000_000_000):
    """What the vendor tells of a ChatGPT plan with each reply. A model's own `limit` has its `name`."""
    headers = {
        f"x-{limit}-primary-used-percent": percent,
        f"x-{limit}-primary-window-minutes": 300,
        f"x-{limit}-primary-reset-at": resets_at,
        "x-codex-credits-has-credits": str(credits).lower(),
        "x-codex-credits-unlimited": "false",
    }
    if name:
        headers |= {f"x-{limit}-limit-name": name, "x-codex-active-limit": limit.replace("-", "_")}
    return {header: str(value) for header, value in headers.items()}
