"""Whether `bench --power` agrees with nvidia-smi under a steady load, and what sampling costs.

python benchmarks/gpu_power.py
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WORK = {
    "a kernel": [
        ROOT / "benchmarks/kernel_timing.cu",
        "--kernel=burn",
        "--arg=out=float32:1048576",
    ],
    "the emulator": [ROOT / "examples/digits/digits.loadable", "--backend=gpu", "--samples=4096"],
}
QUERY = ["nvidia-smi", "--query-gpu=power.draw", "--format=csv,noheader,nounits", "--id=0"]


def bench(*arguments: object) -> tuple[Any, float]:
    """Its report, and nvidia-smi's median from four seconds before its end to one."""
    command = [sys.executable, "-m", "dlatool", "bench", *map(str, arguments), "--format=json"]
    readings = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            readings.append((float(subprocess.check_output(QUERY)), time.monotonic()))
            time.sleep(0.25)
        report, end = json.loads(process.communicate()[0]), time.monotonic()
    return report, statistics.median(watts for watts, at in readings if 1 < end - at < 4)


def main() -> None:
    for name, arguments in WORK.items():
        plain, _ = bench(*arguments, "--warmup=2s", "--duration=5s")
        report, theirs = bench(*arguments, "--power")
        ours, idle = report["power"]["module_w"], report["power"]["idle_w"]
        slowing = report["latency_ms"]["median"] / plain["latency_ms"]["median"] - 1
        print(f"{name}: {ours:.1f} W from {idle:.1f} W idle; {ours / theirs:.3f}x nvidia-smi's")
        print(f"  the median moves by {slowing:+.2%}; warnings: {report['warnings']}")


if __name__ == "__main__":
    main()
