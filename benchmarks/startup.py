"""How long the quick commands take, as whole processes in alternating turns.

python benchmarks/startup.py
"""

import compileall
import statistics
import subprocess
import sys
import time
from pathlib import Path

import dlatool

DLATOOL = str(Path(sys.executable).with_name("dlatool"))
COMMANDS = ([sys.executable, "-c", "import click"], [DLATOOL, "--help"], [DLATOOL, "info"])


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    # As pip does when it installs.
    compileall.compile_dir(Path(dlatool.__file__).parent, quiet=1)
    turns = [[seconds(command) for command in COMMANDS] for _ in range(31)]
    ratio = statistics.median(ours / click for click, ours, _ in turns)
    print(f"--help: {ratio:.2f}x importing click (target 1.35x)")
    print(f"info: {statistics.median(turn[2] for turn in turns):.2f} s (target 0.5 s with no GPU)")
