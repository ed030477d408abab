"""Adds to a repaired wheel the terms of each Debian library that auditwheel copied in. Usage: WHEEL FOLDER"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def add_licenses(wheel: str, destination: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "wheel", "unpack", "--dest", folder, wheel], check=True)
        [root] = Path(folder).iterdir()
        [contents] = root.glob("*.dist-info/sboms/auditwheel.cdx.json")
        for part in json.loads(contents.read_text())["components"]:
            if part["purl"].startswith("pkg:deb/"):
                shutil.copy(f"/usr/share/doc/{part['name']}/copyright", root / f"talus/licenses/{part['name']}.txt")
        Path(destination).mkdir(exist_ok=True)
        subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", destination, root], check=True)


if __name__ == "__main__":
    add_licenses(*sys.argv[1:])
