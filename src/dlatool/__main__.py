"""The entry point: what concerns the whole process."""

import contextlib
import gc
import os
import sys

from dlatool.process import interrupts

# Imports make many objects and no garbage, so collecting as often as by default is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    _fill_closed_streams()
    interrupts.install()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from dlatool.cli.main import run_command

        exit_code = run_command(sys.argv[1:])
    except KeyboardInterrupt as interruption:
        from dlatool.errors import explain

        exit_code = explain(interruption).exit_code
    if sys.argv[1:2] == ["link"]:
        _exit_at_once(exit_code)
    sys.exit(exit_code)


def _fill_closed_streams() -> None:
    """Otherwise the next file opened would become stdout, and be printed into."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _exit_at_once(exit_code: int) -> None:
    """Taking the interpreter apart is a tenth of a small link, and no library is loaded to care."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(exit_code)


if __name__ == "__main__":
    main()
