"""The user's stored login: read by every call, and refreshed by one process at a time.

A refresh token serves once, and a second use can end the login. So no call gets it. Only a codex that is
started here, under a lock in the user's CODEX_HOME, may spend it.
"""

import base64
import json
import os
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.locks import try_lock
from okstra_workers.runtimes.codex.install import QUIET, overrides
from okstra_workers.runtimes.codex.route import Route
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_amount, as_object, as_text, object_in

_ANSWER_SECONDS = 90
_LOCK_SECONDS = 2 * _ANSWER_SECONDS
_REMEMBERED_SECONDS = 60
_MAX_REQUEST_BYTES = 64 * 1024
_LOG_IN = "Run `codex login`."

_from_keyring: dict[Path, tuple[float, Json]] = {}


@dataclass(frozen=True)
class StoredLogin:
    executable: str
    route: Route

    @property
    def store(self) -> str:
        return as_text(self.route.settings.get("cli_auth_credentials_store")) or "file"

    def read(self, stop: threading.Event) -> Json:
        """As in auth.json. Empty where there is none."""
        if (login := self._at_hand()) is not None:
            return login
        with self._locked(stop) as lock:
            login = self._at_hand()
            return self._ask_codex(lock) if login is None else login

    def renewed(self, refused: str) -> Json:
        """The login after the access token `refused`. Another call may have refreshed it already."""
        with self._locked(threading.Event()) as lock:
            login = self._at_hand() or {}
            token = access_token(login)
            if token and token != refused and not expires_within(token, 0):
                return login
            return self._ask_codex(lock, refused)

    def _at_hand(self) -> Json | None:
        """None where codex must be asked."""
        if self.store == "ephemeral":
            return {}
        if self.store == "file":
            return self._in_file()
        read_at, login = _from_keyring.get(self.route.home, (0, None))
        return login if time.monotonic() < read_at + _REMEMBERED_SECONDS else None

    def _in_file(self) -> Json | None:
        """None where it is damaged, or is being written."""
        file = self.route.home / "auth.json"
        try:
            return as_object(json.loads(file.read_bytes()))
        except FileNotFoundError:
            return {}
        except ValueError:
            return None
        except OSError as error:
            problem = f"{file} cannot be read: {error.strerror}."
            raise _no_login(f"{problem} Let the worker's user read it.") from None

    @contextmanager
    def _locked(self, stop: threading.Event) -> Iterator[int]:
        """The kernel's lock: it holds between containers, and ends with its holder."""
        home, deadline = self.route.home, time.monotonic() + _LOCK_SECONDS
        try:
            file = (home / "okstra-refresh.lock").open("a")
        except OSError as error:  # Nor could the new refresh token be saved, and the old one would be spent.
            problem = f"The login of codex cannot be refreshed in {home}: {error.strerror}."
            raise _no_login(f"{problem} Let the worker's user write there.") from None
        with file:
            while not try_lock(file):
                if stop.wait(0.05) or time.monotonic() > deadline:
                    message = f"Another process is still refreshing the login in {home}."
                    raise CannotCall(ErrorClass.DID_NOT_LAUNCH, message)
            yield file.fileno()

    def _ask_codex(self, lock: int, refused: str | None = None) -> Json:
        """It refreshes an expired token as it starts, and any other when it is told to."""
        with self._app_server(lock) as server:
            _request(server, "initialize", {"clientInfo": {"name": "okstra-workers", "version": "1"}})
            status = _request(server, "getAuthStatus", {"includeToken": True})
            if refused and status.get("authToken") == refused:
                status = _request(server, "getAuthStatus", {"includeToken": True, "refreshToken": True})
        method, token = status.get("authMethod"), as_text(status.get("authToken"))
        if method == "chatgpt" and not token:
            raise _no_login(f"The login of codex has ended, and could not be refreshed. {_LOG_IN}")
        in_file = self._in_file() if self.store != "keyring" else {}
        if in_file is None and not token:
            raise _no_login(f"{self.route.home / 'auth.json'} is damaged. {_LOG_IN}")
        is_current = not token or token == access_token(in_file or {})
        login = in_file if in_file and is_current else _login_of(method, token)
        _from_keyring[self.route.home] = time.monotonic(), login
        return login

    @contextmanager
    def _app_server(self, lock: int) -> Iterator["subprocess.Popen[bytes]"]:
        """Not supervised: killed with a call or a worker, it could spend a token and not save the next."""
        with tempfile.TemporaryDirectory() as empty:
            settings = QUIET | {"model_provider": "openai", "sqlite_home": empty}
            settings["cli_auth_credentials_store"] = self.store
            with subprocess.Popen(
                [self.executable, "app-server", *overrides(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=self.route.env | {"CODEX_HOME": str(self.route.home)},
                cwd=empty,
                pass_fds=[lock],
                start_new_session=True,
            ) as server:
                limit = threading.Timer(_ANSWER_SECONDS, _kill_group, [server.pid])
                limit.daemon = True
                limit.start()
                try:
                    yield server
                finally:
                    server.communicate()
                    limit.cancel()


def access_token(login: Json) -> str:
    """Empty unless a ChatGPT subscription pays."""
    mode = login.get("auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else "chatgpt")
    return "" if mode == "apikey" else as_text(as_object(login.get("tokens")).get("access_token"))


def expires_within(token: str, seconds: float) -> bool:
    expiry = as_amount(_claims(token).get("exp"))
    return expiry is not None and expiry <= time.time() + seconds


def _login_of(method: object, token: str) -> Json:
    if method is None:
        return {}
    if method == "apikey":
        return {"auth_mode": "apikey", "OPENAI_API_KEY": token}
    if method != "chatgpt":
        remedy = 'Set cli_auth_credentials_store = "file" in its config.toml, and log in again.'
        raise _no_login(f"codex does not hand over a login of the kind {method} from the keyring. {remedy}")
    account = as_object(_claims(token).get("https://api.openai.com/auth")).get("chatgpt_account_id")
    tokens = {"id_token": token, "access_token": token, "account_id": account}
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}


def _claims(token: str) -> Json:
    with suppress(ValueError, IndexError):
        return object_in(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return {}


def _request(server: "subprocess.Popen[bytes]", method: str, params: Json) -> Json:
    assert server.stdin and server.stdout
    with suppress(OSError, ValueError):
        server.stdin.write(json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n")
        for line in server.stdout:
            if (reply := as_object(json.loads(line))).get("id") == method:
                if "result" in reply:
                    return as_object(reply["result"])
                break
    message = "codex did not say what its login is. See whether `codex login status` works."
    raise CannotCall(ErrorClass.DID_NOT_LAUNCH, message)


def _kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def _no_login(message: str) -> CannotCall:
    return CannotCall(ErrorClass.AUTH, message)


class Refresher:
    """Where a running call turns when its access token has expired, in place of the vendor's token server.

    A call's refresh token is a ticket: a secret of this process, and the call's access token.
    """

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
                ticket = ""
                with suppress(ValueError):
                    size = min(abs(int(self.headers.get("content-length", 0))), _MAX_REQUEST_BYTES)
                    ticket = as_text(object_in(self.rfile.read(size)).get("refresh_token"))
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
