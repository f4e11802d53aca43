"""The entry point of `dlatool` and of `python -m dlatool`."""

from dlatool.cli.process import main

if __name__ == "__main__":
    main()
