"""A loopback proxy between workers and Redis that loses, repeats and refuses what passes through it."""

import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import redis

_PUSH = rb"LPUSH\r\n\$\d+\r\n(okstra\.worker\.\w+)\r\n\$\d+\r\n([^\r]*%s[^\r]*)\r\n"
STEP_MESSAGE = _PUSH % rb'"task": "okstra\.(?:step|verify)"'
CALLBACK_MESSAGE = _PUSH % rb'"task": "okstra\.adjudicate"'
# Scripts are called by digest, so they are told apart by their arguments.
SCRIPTS = {
    "claim": rb'"claimant": ',
    "prompt": rb'"prompt": "',
    "finish": rb'"answered": ',
    "advance": rb'"epoch": \d+, "version": \d+',
    "sweep": rb'"seed": "\w+", "leaseMs": ',
    "heartbeat": rb'"reports": ',
}


@dataclass(eq=False)
class Trap:
    """Acts on the next request that matches.

    drop, duplicate  a message
    cut              Redis gets the request, and the connection closes in place of the reply
    mute             Redis gets the request, and the connection is silent from then on
    refuse           the connection closes before Redis gets it, as for any later request that matches
    watch            nothing happens to it
    """

    action: str
    pattern: bytes
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._traps, self._lock = [], threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def trap(self, action, pattern):
        trap = Trap(action, pattern)
        with self._lock:
            self._traps.append(trap)
        return trap

    def disarm(self):
        with self._lock:
            self._traps.clear()

    def close(self):
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, worker):
        try:
            server = socket.create_connection(("127.0.0.1", self._server.port))
        except OSError:
            worker.close()
            return
        for end in (worker, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fate = set()
        threading.Thread(target=_pass_replies, args=(server, worker, fate), daemon=True).start()
        with suppress(OSError):
            while request := worker.recv(2**20):
                server.sendall(self._tampered(request, fate))
        _hang_up(worker, server)

    def _tampered(self, request, fate):
        trap, found = self._spring(request)
        if trap is None:
            return request
        if trap.action == "drop":  # a command of the same shape and reply, which stores nothing
            return request.replace(b"$5\r\n" + found[0], b"$6\r\nEXISTS" + found[0].removeprefix(b"LPUSH"))
        if trap.action == "duplicate":
            with suppress(redis.RedisError):
                self._server.redis.lpush(found[1], found[2])
        if trap.action == "refuse":
            raise ConnectionAbortedError
        fate.add(trap.action)
        return request

    def _spring(self, request):
        with self._lock:
            for trap in self._traps:
                if found := re.search(trap.pattern, request):
                    if trap.action != "refuse":
                        self._traps.remove(trap)
                    trap.sprung.set()
                    return trap, found
        return None, None


def _pass_replies(server, worker, fate):
    with suppress(OSError):
        while reply := server.recv(2**20):
            # This one only asks for the script's source: the reply that matters comes next.
            preliminary = reply.startswith(b"-NOSCRIPT")
            if "cut" in fate and not preliminary:
                break
            if "mute" not in fate or preliminary:
                worker.sendall(reply)
    _hang_up(worker, server)


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
