"""`python -m okstra_workers.embedded DIR` installs the pinned Valkey as DIR/bin/valkey-server."""

import argparse
import sys
from pathlib import Path

from okstra_workers.embedded.executable import install_valkey, is_usable, valkey_in
from okstra_workers.model.errors import OkstraError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m okstra_workers.embedded", description=__doc__)
    parser.add_argument("dir", type=Path, metavar="DIR")
    prefix = parser.parse_args().dir.absolute()
    try:
        if not is_usable(valkey_in(prefix)):
            install_valkey(prefix, lambda text: print(text, file=sys.stderr))
    except OkstraError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    print(valkey_in(prefix))
    return 0


if __name__ == "__main__":
    sys.exit(main())
