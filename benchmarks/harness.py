"""Whether `bench` measures the DLA and not itself, against a double whose task takes 2 ms.

PYTHONPATH=.:tools python benchmarks/harness.py
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from dlatool.service.bench.recorder import Recorder
from tests.doubles import build
from tests.support.boards import board_tree

TASK_MS = 2
AN_HOUR_OF_FAST_KERNELS = 7_200_000


def bench(folder: Path, *options: str) -> Any:
    settings = {"LD_LIBRARY_PATH": str(folder), "DOUBLE_TASK_US": str(TASK_MS * 1000)}
    command = [
        sys.executable,
        "-m",
        "dlatool",
        "bench",
        folder / "model",
        "--format=json",
        *options,
    ]
    return json.loads(
        subprocess.check_output(command, env=os.environ | settings, stderr=subprocess.DEVNULL)
    )


def memory_growth_mb(samples: int) -> float:
    before, recorder = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, Recorder()
    for _ in range(samples):
        recorder.add(TASK_MS)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def report(folder: Path, mode: str) -> None:
    one, both, empty = (
        bench(folder, "--mode", mode, *more) for more in ([], ["--core=all"], ["--noop"])
    )
    median = one["latency_ms"]["median"]
    print(f"{mode}: median {median:.4f} ms, {median / TASK_MS - 1:+.2%} (target within 2%)")
    print(f"  two cores: {both['throughput_per_s'] / one['throughput_per_s']:.3f}x (target 1.9x)")
    print(f"  a no-op: {1000 * empty['latency_ms']['median']:.1f} us")


def report_sampling(folder: Path) -> None:
    """In turns, so that a drift of the machine falls on both."""
    same = ("--warmup=2s", "--duration=5s", f"--sysroot={board_tree('agx-orin', folder / 'root')}")
    medians = [
        [bench(folder, *same, *more)["latency_ms"]["median"] for more in ([], ["--power"])]
        for _ in range(3)
    ]
    slowing = statistics.median(sampled / plain - 1 for plain, sampled in medians)
    print(f"--power moves the median by {slowing:+.2%} (target within 1%)")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, entry = Path(name), build.tensor("t", (1, 3, 2, 2), "int8", "chw32")
        build.build_cudla(folder, build.build_driver(folder))
        build.build_nvsci(folder)
        (folder / "model").write_bytes(build.double_model([entry], [entry]))
        for mode in ("hybrid", "standalone"):
            report(folder, mode)
        report_sampling(folder)
    print(
        f"keeping {AN_HOUR_OF_FAST_KERNELS:,} times: "
        f"{memory_growth_mb(AN_HOUR_OF_FAST_KERNELS):.0f} MB"
    )


if __name__ == "__main__":
    main()
