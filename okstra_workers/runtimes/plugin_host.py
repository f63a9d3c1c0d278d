"""A script: load one plugin, then describe it or call it. No plugin's code runs in a worker itself."""

import json
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any


def _load(order: dict[str, Any]) -> Any:
    from importlib.metadata import entry_points

    from okstra_workers.plugin import Runtime

    found = entry_points(group=order["group"], name=order["name"])
    targets = sorted({point.value for point in found})
    if len(targets) != 1:
        raise LookupError(f"it is claimed by {' and '.join(targets)}" if targets else "it is not installed")
    runtime = found[order["name"]].load()()
    if not isinstance(runtime, Runtime):
        raise TypeError(f"{targets[0]} is not a subclass of okstra_workers.plugin.Runtime")
    if runtime.max_access not in ("none", "read", "write"):
        raise ValueError("its max_access must be none, read or write")
    return runtime


def _events(order: dict[str, Any]) -> Iterator[Mapping[str, Any]]:
    from okstra_workers.plugin import Request

    try:
        runtime = _load(order)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        message = f"The plugin '{order['name']}' does not load: {type(error).__name__}: {error}."
        yield {"type": "error", "class": "bad_invocation", "message": message}
        return
    if "request" not in order:
        yield {"vendor": str(runtime.vendor), "max_access": runtime.max_access}
        return
    yield {"type": "progress"}
    yield from runtime.call(Request(**order["request"]))


def main() -> None:
    order = json.load(sys.stdin.buffer)
    sys.path[:] = order["path"]
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the plugin prints is its log.
    for event in _events(order):
        print(json.dumps(dict(event)), file=events, flush=True)


if __name__ == "__main__":
    main()
