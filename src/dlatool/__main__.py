"""The entry point: what concerns the whole process."""

import sys

from dlatool import interrupts


def main() -> None:
    interrupts.install()
    try:
        from dlatool.cli.main import run_command

        exit_code = run_command(sys.argv[1:])
    except KeyboardInterrupt as interruption:
        from dlatool.errors import explain

        exit_code = explain(interruption).exit_code
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
