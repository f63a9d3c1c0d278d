"""Looks up hosts sparingly: installers open dozens of connections at once, and name servers drop bursts."""

import socket
import threading
import time
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from okstra_workers.sandbox.addresses import Address

_REMEMBERED_SECONDS = 30


class _Name:
    def __init__(self, host: str) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._addresses: list[Address] = []
        self._good_until = float("-inf")

    def addresses(self) -> list[Address]:
        asked = time.monotonic()
        with self._lock:
            if self._good_until < asked:
                self._addresses = _look_up(self._host)
                # A failure goes only to those who waited for it, so that a retry asks again.
                self._good_until = time.monotonic() + (_REMEMBERED_SECONDS if self._addresses else 0)
            return list(self._addresses)


_name = lru_cache(maxsize=1000)(_Name)


def resolved(host: str) -> list[Address]:
    return _name(host).addresses()


def _look_up(host: str) -> list[Address]:
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    return []
