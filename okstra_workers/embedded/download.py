"""Installs Valkey into a prefix. A script of its own, because py-rattler can crash as Python exits."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import rattler

CHANNEL = "conda-forge"
UNPINNED_SPEC = "valkey-server >=7.2,<10"
"""For a platform without pins, where the pinned version may not have been built."""


def pinned_records(pins: Path) -> list[rattler.RepoDataRecord]:
    base = rattler.Channel(CHANNEL).base_url.rstrip("/")
    return [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                pin["name"],
                pin["version"],
                rattler.BuildString(pin["build"]),
                pin["build_number"],
                pin["subdir"],
                sha256=bytes.fromhex(pin["sha256"]),
                size=pin["size"],
            ),
            pin["fn"],
            f"{base}/{pin['subdir']}/{pin['fn']}",
            base,
        )
        for pin in json.loads(pins.read_text())["packages"]
    ]


async def download(prefix: Path) -> None:
    pins = Path(__file__).with_name("pins") / f"{rattler.Subdir.current()}.json"
    if pins.exists():
        records = pinned_records(pins)
    else:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve([CHANNEL], [UNPINNED_SPEC], virtual_packages=machine)
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix, prefix=".packages-") as packages:
        # Declaring nothing installed keeps rattler from removing what else the prefix holds.
        await rattler.install(
            records, prefix, cache_dir=Path(packages), installed_packages=[], show_progress=False
        )


if __name__ == "__main__":
    try:
        asyncio.run(download(Path(sys.argv[1])))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
