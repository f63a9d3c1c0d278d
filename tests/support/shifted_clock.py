"""A ledger whose clock a test sets. Run as a program, this is `okstra-workers` on that clock.

Redis's own clock cannot be set, so each reading of it adds the seconds in one key.
"""

import hashlib
import sys

import redis

from okstra_workers.ledger import database

COMMAND = [sys.executable, "-P", __file__]
_KEY = "test:clock-shift"
_READING = "local time = call('TIME')"
_real_script, _real_time = database._script, redis.Redis.time


def _script(name):
    shifted = f"{_READING} time[1] = time[1] + (call('GET', '{_KEY}') or 0)"
    source = _real_script(name)[1].replace(_READING, shifted)
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def _time(connection):
    seconds, microseconds = _real_time(connection)
    return seconds + int(connection.get(_KEY) or 0), microseconds


def install(set_attribute):
    set_attribute(database, "_script", _script)
    set_attribute(redis.Redis, "time", _time)


def set_clock(connection, moment):
    """It runs on from there."""
    connection.set(_KEY, int(moment.timestamp()) - _real_time(connection)[0])


if __name__ == "__main__":
    from okstra_workers.cli import main

    install(setattr)
    main()
