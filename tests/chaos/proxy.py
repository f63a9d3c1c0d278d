"""A loopback proxy between workers and Redis that loses, repeats and refuses what passes through it."""

import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import redis

# A script can send a message, so messages are caught on their way to the worker.
_POP = rb"\*2\r\n\$\d+\r\n(okstra\.worker\.\w+)\r\n\$\d+\r\n([^\r]*%s[^\r]*)\r\n"
STEP_MESSAGE = _POP % rb'"task": "okstra\.(?:step|verify)"'
CALLBACK_MESSAGE = _POP % rb'"task": "okstra\.adjudicate"'
_NO_MESSAGE = b"*-1\r\n"
# Scripts are called by digest, so they are told apart by their arguments.
SCRIPTS = {
    "claim": rb'"claimant":',
    "prompt": rb'"attempt":"\w+","prompt":"',
    "finish": rb'"answered":',
    "advance": rb'"epoch":\d+,"version":\d+',
    "sweep": rb'"seed":"[\w.]+","leaseMs":',
    "heartbeat": rb'"reports":',
}
CHECKPOINT = rb'"checkpoint":\{[^{}]*\},"usage":'


@dataclass(eq=False)
class Trap:
    """Acts on the next message or request that matches.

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
        threading.Thread(target=self._pass_replies, args=(server, worker, fate), daemon=True).start()
        with suppress(OSError):
            while request := worker.recv(2**20):
                server.sendall(self._tampered(request, fate))
        _hang_up(worker, server)

    def _tampered(self, request, fate):
        trap, _ = self._spring(request, "cut", "mute", "refuse", "watch")
        if trap and trap.action == "refuse":
            raise ConnectionAbortedError
        if trap:
            fate.add(trap.action)
        return request

    def _pass_replies(self, server, worker, fate):
        with suppress(OSError):
            while reply := server.recv(2**20):
                # This one only asks for the script's source: the reply that matters comes next.
                preliminary = reply.startswith(b"-NOSCRIPT")
                if "cut" in fate and not preliminary:
                    break
                if "mute" not in fate or preliminary:
                    worker.sendall(self._delivered(reply))
        _hang_up(worker, server)

    def _delivered(self, reply):
        trap, found = self._spring(reply, "drop", "duplicate")
        if trap and trap.action == "drop":
            return reply.replace(found[0], _NO_MESSAGE)
        if trap:
            with suppress(redis.RedisError):  # marked, so that the copy springs no other trap
                self._server.redis.lpush(found[1], found[2].replace(b'"task": ', b'"task":  '))
        return reply

    def _spring(self, data, *actions):
        with self._lock:
            for trap in self._traps:
                if trap.action in actions and (found := re.search(trap.pattern, data)):
                    if trap.action != "refuse":
                        self._traps.remove(trap)
                    trap.sprung.set()
                    return trap, found
        return None, None


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
