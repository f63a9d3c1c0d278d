"""Installs programs from conda-forge without conda. Usage: conda_install.py PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def install_into(prefix: Path, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(install_into(Path(sys.argv[1]).absolute(), sys.argv[2:]))
    os._exit(0)  # py-rattler can crash as Python exits.
