"""The `talus` command: becomes the program that the package holds."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "talus")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
