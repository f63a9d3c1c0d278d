"""The usage of each request that codex makes. Its events give only the total, and only on success."""

import re
from collections.abc import Mapping

from okstra_workers.model.calls import Usage
from okstra_workers.runtimes.values import as_count

# Beside errors, one line for each reply. Those of tools are left out: they quote what the model wrote.
LOG_FILTER = "error,codex_core::tools=off,codex_otel.trace_safe[{input_token_count}]=info"

_TURN = re.compile(r'^\S+ +INFO .*event\.name="codex\.sse_event" event\.kind=response\.completed .*\n?', re.M)


def turn_in(line: str) -> Usage | None:
    if not _TURN.match(line):
        return None
    counts = {name: int(count) for name, count in re.findall(r" (\w+)_token_count=(\d{1,12})", line)}
    turn = _usage(*(counts.get(name, 0) for name in ("input", "cached", "cache_write", "output")))
    return turn if turn.output_tokens else None  # A request that only warms a connection up has no output.


def without_turns(log: str) -> str:
    return _TURN.sub("", log)


def total_in(usage: Mapping[str, object]) -> Usage:
    names = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
    return _usage(*(as_count(usage.get(name)) for name in names))


def _usage(all_input: int, cached: int, written: int, output: int) -> Usage:
    return Usage(
        input_tokens=max(all_input - cached - written, 0),
        cached_input_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )
