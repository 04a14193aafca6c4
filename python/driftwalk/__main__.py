"""The `driftwalk` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Run the command line, which Ctrl-C ends as it does the native program."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["driftwalk", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
