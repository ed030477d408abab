"""Saves one file of a Python project from the package index that pip is configured with.

`pip download` would run a source release's build back end, and install what that needs, only to read its metadata.
"""

import shutil
import sys
from typing import Any

from pip._internal.commands import create_command


def fetch(project: str, filename: str, destination: str) -> None:
    command: Any = create_command("download")
    options, _ = command.parse_args([])
    with command.main_context():
        session = command.get_default_session(options)
        for candidate in command._build_package_finder(options, session).find_all_candidates(project):
            if candidate.link.filename == filename:
                response = session.get(candidate.link.url, stream=True, headers={"Accept-Encoding": "identity"})
                response.raise_for_status()
                with open(destination, "wb") as file:
                    shutil.copyfileobj(response.raw, file)
                return
    sys.exit(f"pip's package index does not offer {filename}")


if __name__ == "__main__":
    fetch(*sys.argv[1:])
