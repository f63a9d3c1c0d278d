"""Writes the OpenAPI document."""

import argparse
import json
import sys
from pathlib import Path

from okstra_workers.api.server import routes_only


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the OpenAPI document from the routes.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if the file differs")
    options = parser.parse_args()
    text = json.dumps(routes_only().openapi(), indent=2) + "\n"
    if not options.check:
        options.file.write_text(text, "utf-8")
    elif not options.file.exists() or options.file.read_text("utf-8") != text:
        sys.exit(f"{options.file} does not match the routes; run: python -m {__package__} {options.file}")


if __name__ == "__main__":
    main()
