"""Ports for the servers that tests start.

A port from `bind(0)` is free only until the kernel hands it to someone else, such as another test.
So each process claims a block below the kernel's range, by holding the block's first port.
"""

import socket
import threading
from contextlib import suppress
from itertools import cycle

BLOCK = 200
BLOCKS = range(20000, 32000, BLOCK)


def _bound(port):
    held = socket.socket()
    with suppress(OSError):
        held.bind(("127.0.0.1", port))
        return held
    held.close()
    return None


def _own_ports():
    claim = next(filter(None, map(_bound, BLOCKS)))
    first = claim.getsockname()[1]
    for port in cycle(range(first + 1, first + BLOCK)):
        if probe := _bound(port):
            probe.close()
            yield port


_ports = _own_ports()
_taking = threading.Lock()


def free_port():
    with _taking:
        return next(_ports)
