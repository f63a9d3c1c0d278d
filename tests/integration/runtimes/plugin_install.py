"""Make a wheel of tiny_plugin/ and install it. No build backend is used, so no network is needed."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

SOURCE = Path(__file__).with_name("tiny_plugin")


def install_tiny_plugin(folder):
    project = tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]
    [(group, points)] = project["entry-points"].items()
    stem = f"{project['name'].replace('-', '_')}-{project['version']}"
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[{group}]\n" + "".join(f"{name} = {to}\n" for name, to in points.items()),
    }
    files = {f"{stem}.dist-info/{name}": text for name, text in metadata.items()}
    files["okstra_tiny.py"] = (SOURCE / "okstra_tiny.py").read_text()
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    with zipfile.ZipFile(wheel := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "-q", "--offline", "--no-cache"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder / "site", wheel], check=True)
    return folder / "site"
