"""What the Python interface adds to a task that takes 2 ms on the double of cuDLA.

PYTHONPATH=.:tools python benchmarks/python_calls.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dlatool
from tests.doubles import build

TASK_MS = 2
RUNS = 2000
SHAPE = (1, 3, 224, 224)


def measure(path: str) -> None:
    floats = np.random.default_rng(0).uniform(-1, 1, SHAPE).astype(np.float32)
    with dlatool.load(path, scale={"x": 1 / 127, "y": 1 / 127}) as model:
        for kind, x in (("int8", (floats * 127).astype(np.int8)), ("float32", floats)):
            times = []
            for _ in range(RUNS):
                start = time.perf_counter()
                model.run(x)
                times.append(time.perf_counter() - start)
            ratio = 1000 * statistics.median(times) / TASK_MS
            print(f"run, from {kind}: {ratio:.3f}x the task")
        start = time.perf_counter()
        for _ in model.map([floats] * RUNS):
            pass
        ratio = 1000 * (time.perf_counter() - start) / RUNS / TASK_MS
        print(f"map, from float32: {ratio:.3f}x the task")


def import_ratio() -> float:
    def seconds(code: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return time.perf_counter() - start

    return statistics.median(seconds("import dlatool") / seconds("pass") for _ in range(31))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build.build_cudla(folder, build.build_driver(folder))
        image = build.tensor("x", (1, 4, *SHAPE[2:]), "int8", "dla_hwc4")
        scores = build.tensor("y", (1, 1000, 1, 1), "int8", "chw32")
        (folder / "model").write_bytes(build.double_model([image], [scores]))
        # The loader reads its path once, as a process starts.
        settings = {"LD_LIBRARY_PATH": name, "DOUBLE_TASK_US": str(TASK_MS * 1000)}
        command = [sys.executable, __file__, folder / "model"]
        subprocess.run(command, env=os.environ | settings, check=True)
    print(f"import dlatool: {import_ratio():.2f}x starting Python")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
