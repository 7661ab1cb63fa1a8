"""The `veronnx` command."""

import signal
import sys

from veronnx import _native


def main() -> int:
    """Run the command and return its exit status."""
    # Python's SIGINT handler would not run until the native call returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
