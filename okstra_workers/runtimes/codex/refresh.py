"""Where a running call turns when its access token has expired, in place of the vendor's token server."""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.codex.login import StoredLogin, access_token
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_object, as_text

_MAX_REQUEST_BYTES = 64 * 1024


class Refresher:
    """A call's refresh token is a ticket: a secret of this process, and the call's access token."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: ThreadingTCPServer | None = None
        self._secrets: dict[tuple[Path, str], str] = {}
        self._logins: dict[str, StoredLogin] = {}

    def lend(self, stored: StoredLogin, login: Json) -> tuple[Json, str]:
        """The login with a ticket for its refresh token, and the URL that takes the ticket."""
        with self._lock:
            secret = self._secrets.setdefault((stored.route.home, stored.store), secrets.token_hex())
            self._logins[secret] = stored
            self._server = self._server or self._serve()
            url = f"http://127.0.0.1:{self._server.server_address[1]}/oauth/token"
        tokens = as_object(login["tokens"]) | {"refresh_token": f"{secret}:{access_token(login)}"}
        return login | {"tokens": tokens}, url

    def _answer(self, ticket: str) -> tuple[HTTPStatus, Json]:
        secret, _, refused = ticket.partition(":")
        if not (stored := self._logins.get(secret)):
            return _error(HTTPStatus.UNAUTHORIZED, "This is no ticket of this worker.")
        try:
            login = stored.renewed(refused)
        except CannotCall as refusal:
            is_final = refusal.failure.error_class is ErrorClass.AUTH
            return _error(HTTPStatus.UNAUTHORIZED if is_final else HTTPStatus.BAD_GATEWAY, str(refusal))
        if not (token := access_token(login)):
            return _error(HTTPStatus.UNAUTHORIZED, "codex was logged out.")
        if token == refused:
            return _error(HTTPStatus.BAD_GATEWAY, "The connection to the vendor's token server failed.")
        return HTTPStatus.OK, self.lend(stored, login)[0]["tokens"]

    def _serve(self) -> ThreadingTCPServer:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def log_message(self, format: str, *args: object) -> None:
                """Keeps the worker's stderr quiet."""

            def do_POST(self) -> None:
                try:
                    size = min(abs(int(self.headers.get("content-length", 0))), _MAX_REQUEST_BYTES)
                    ticket = as_text(as_object(json.loads(self.rfile.read(size))).get("refresh_token"))
                except ValueError:
                    ticket = ""
                status, body = answer(ticket)
                with suppress(OSError):  # The call may have been stopped meanwhile.
                    self.send_response(status)
                    self.send_header("content-type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

        server = _Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, name="codex-refresh", daemon=True).start()
        return server


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256  # A token expires for all calls at once.


def _error(status: HTTPStatus, message: str) -> tuple[HTTPStatus, Json]:
    return status, {"error": {"message": message}}
