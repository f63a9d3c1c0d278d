"""A small Python project that uv installs with no download: it brings its own build backend."""

import os
import re
import sys
from pathlib import Path

PYPROJECT = """
[project]
name = "my-shop"
version = "1"
requires-python = ">=3.11"

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, zipfile

def wheel(folder, files):
    info, name = "my_shop-1.dist-info", "my_shop-1-py3-none-any.whl"
    files[f"{info}/METADATA"] = "Metadata-Version: 2.1\\nName: my-shop\\nVersion: 1\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return name

def build_editable(folder, *args, **options):
    return wheel(folder, {"shop.pth": str(pathlib.Path("src").resolve())})

def build_wheel(folder, *args, **options):
    return wheel(folder, {"shop.py": pathlib.Path("src/shop.py").read_text()})
"""
SHOP = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "src/shop.py": "PRICE = 1\n"}
SHOW_PRICE = "python -c 'import shop; print(shop.PRICE)'"
_OF_DOWNLOADS = re.compile(
    r"(?i)pip_|uv_|npm_config_|ssl_cert|node_extra_ca|requests_ca|https?_proxy|no_proxy"
)


def link_uv(folder):
    (folder / "uv").symlink_to(Path(sys.executable).with_name("uv"))


def download_variables():
    """What this machine's pip, uv and npm need to reach their registries."""
    return {name: value for name, value in os.environ.items() if _OF_DOWNLOADS.match(name)}
