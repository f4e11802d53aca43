"""The cpu backend's time per sample, over the time float32 BLAS needs for its multiply-adds.

    python benchmarks/cpu_emulator.py CORPUS

The emulator's time is the whole `dlatool run` process, start-up included. BLAS's rate is its best
on a large square product with all cores, measured just before and after each run.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DLATOOL = [sys.executable, "-m", "dlatool"]
CASES = (("resnet20-int8-nv_full", 1000, 6.0), ("resnet50-int8-nv_full", 64, 3.5))
REPEATS = 5
SIDE = 2048


def blas_rate() -> float:
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return SIDE**3 / min(times)


def timed_run(model: Path, samples: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    command = [*DLATOOL, "run", model, "-i", samples, "-o", os.devnull, "--backend", "cpu"]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("dlatool failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def measure(model: Path, count: int, target: float, folder: Path) -> None:
    report = json.loads(
        subprocess.check_output([*DLATOOL, "inspect-module", model, "--format=json"])
    )
    shape = (count, *report["inputs"][0]["shape"][1:])
    np.save(folder / "x.npy", np.random.default_rng(0).integers(-128, 128, shape, np.int8))
    rates, times, memory = [blas_rate()], [], 0.0
    for _ in range(REPEATS):
        seconds, peak = timed_run(model, folder / "x.npy")
        times.append(seconds / count)
        memory = max(memory, peak)
        rates.append(blas_rate())
    ratios = [
        times[at] * max(rates[at : at + 2]) / report["multiply_adds"] for at in range(REPEATS)
    ]
    print(
        f"{model.stem}, {count} samples: {statistics.median(times) * 1e3:.2f} ms each, "
        f"{statistics.median(ratios):.2f}x BLAS (target {target}x; "
        f"BLAS did {statistics.median(rates) / 1e9:.0f} G multiply-adds/s), peak {memory:.0f} MB"
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        for name, count, target in CASES:
            measure(Path(sys.argv[1], "networks", f"{name}.nvdla"), count, target, Path(folder))


if __name__ == "__main__":
    main()
