#!/usr/bin/env python3
"""Checks that each folder of src/ includes only itself and the folders before it in TALUS_MODULES."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def module_order(root: Path) -> list[str]:
    [names] = re.findall(r"set\(TALUS_MODULES\s([^)]+)\)", (root / "CMakeLists.txt").read_text())
    return list(names.split())


def objection(module: str, header: str, order: list[str]) -> str | None:
    parts = header.split("/")
    if ".." in parts:
        return "name headers by their path from src/"
    if parts[0] == module or parts[0] not in order:
        return None
    if order.index(parts[0]) > order.index(module):
        return f"{parts[0]} comes after {module} in TALUS_MODULES"
    if parts[0] == "backends" and header != "backends/factory.h":
        return "back ends are reached only through backends/factory.h"
    return None


def faults(root: Path) -> Iterator[str]:
    order = module_order(root)
    for folder in sorted(path for path in (root / "src").iterdir() if path.is_dir()):
        if folder.name not in order:
            yield f"src/{folder.name} is missing from TALUS_MODULES"
            continue
        for path in sorted(path for path in folder.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if (found := INCLUDE.match(line)) and (reason := objection(folder.name, found[1], order)):
                    yield f"{path.relative_to(root)}:{number}: includes {found[1]}, but {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path.cwd())) or None)
