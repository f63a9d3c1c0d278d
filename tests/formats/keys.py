"""Every key of a server as plain data, and back. Redis's own dumps differ between its versions."""

import base64
import gzip
import json
from pathlib import Path

FIXTURES = Path(__file__).with_name("1")


def _plain(value):
    if isinstance(value, dict):
        return {_plain(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def contents(redis):
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True)),
        "stream": redis.xrange,
    }
    kinds = {key.decode(): redis.type(key).decode() for key in redis.scan_iter(count=1000)}
    return {key: (kind, _plain(readers[kind](key))) for key, kind in sorted(kinds.items()) if kind != "none"}


def load_fixture(redis, folder=FIXTURES):
    """Put the stored ledger in place of all else. Returns its receipts, by name, and its spool files."""
    stored = json.loads(gzip.decompress((folder / "ledger.json.gz").read_bytes()))
    writes = redis.pipeline().flushall()
    writers = {
        "string": writes.set,
        "base64": lambda key, value: writes.set(key, base64.b64decode(value)),
        "hash": lambda key, value: writes.hset(key, mapping=value),
        "list": lambda key, value: writes.rpush(key, *value),
        "set": lambda key, value: writes.sadd(key, *value),
        "zset": writes.zadd,
        "stream": lambda key, value: [writes.xadd(key, fields, id=at) for at, fields in value],
    }
    for key, (kind, value) in stored["keys"].items():
        writers[kind](key, value)
    writes.execute()
    return stored["receipts"], stored["spool"]
