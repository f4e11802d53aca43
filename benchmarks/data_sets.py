"""Whether `run` keeps a DLA busy over a data set, in bounded memory.

    PYTHONPATH=.:tools python benchmarks/data_sets.py

It times whole processes on two cores. The DLA is a double whose tasks take a fixed time.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import dlatool
from tests.doubles import build

PHOTOS, ARRAYS, CORES, REPEATS = 1000, 6000, 2, 3


def run(model: str, task_ms: float, *options: str) -> tuple[float, float]:
    """Its seconds, and its peak memory in MB."""
    settings = {"LD_LIBRARY_PATH": os.getcwd(), "DOUBLE_TASK_US": str(int(task_ms * 1000))}
    # The peak is inherited through a fork, so a small process stands between.
    script = (
        "import os, subprocess, sys, time; start = time.perf_counter(); "
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL); "
        "_, status, usage = os.wait4(child.pid, 0); assert not status; "
        "print(time.perf_counter() - start, usage.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-m", "dlatool", "run", model, "--backend=dla", *options]
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *command],
        env=os.environ | settings,
        stderr=subprocess.DEVNULL,
    )
    seconds, megabytes = map(float, printed.split())
    return seconds, megabytes


def median_seconds(model: str, task_ms: float, *options: str) -> float:
    return statistics.median(run(model, task_ms, *options)[0] for _ in range(REPEATS))


def write_model(path: str, shape: tuple[int, ...], layout: str, classes: int) -> None:
    inputs = [build.tensor("x", (1, *shape), "int8", layout)]
    outputs = [build.tensor("y", (1, classes, 1, 1), "int8", "chw32")]
    Path(path).write_bytes(build.double_model(inputs, outputs))


def write_photos(random: np.random.Generator) -> list[Path]:
    """Smooth, with grain: about 200 KB each, as a camera's frames are."""
    Path("photos").mkdir()
    paths = [Path(f"photos/{at:04}.jpg") for at in range(PHOTOS)]
    for path in paths[:20]:
        coarse = Image.fromarray(random.integers(0, 256, (45, 80, 3), np.uint8))
        pixels = np.asarray(coarse.resize((1280, 720), Image.Resampling.BICUBIC))
        grainy = (pixels + random.normal(0, 4, pixels.shape)).clip(0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(path, quality=85)
    for at, path in enumerate(paths[20:]):
        path.write_bytes(paths[at % 20].read_bytes())
    return paths


def time_photos(random: np.random.Generator) -> None:
    """With tasks of 5 ms the DLA sets the pace on this PC, and with 2 ms the decoding does."""
    write_model("classifier", (4, 224, 224), "dla_hwc4", 1000)
    paths = write_photos(random)
    for task_ms in (5, 2):
        repeats = sorted(time_photos_once(paths, task_ms) for _ in range(REPEATS))
        ratio, seconds, decoding = repeats[REPEATS // 2]
        print(
            f"{PHOTOS:,} JPEGs, {task_ms} ms tasks: {ratio:.3f}x (target 1.2x); {seconds:.2f} s, "
            f"where one core decodes and resizes in {decoding:.2f} s"
        )


def time_photos_once(paths: list[Path], task_ms: float) -> tuple[float, float, float]:
    """The ratio, the seconds of the run, and the seconds of decoding alone on one core."""
    start = time.perf_counter()
    for path in paths:
        with Image.open(path) as photo:
            photo.resize((224, 224), Image.Resampling.BILINEAR)
    decoding = time.perf_counter() - start
    options = ("-i", "photos", "--resize", "--scale=2.1", "-o", "y.npy")
    seconds, _ = run("classifier", task_ms, *options)
    return seconds / max(PHOTOS * task_ms / 1000, decoding / CORES), seconds, decoding


def time_arrays(random: np.random.Generator) -> None:
    write_model("small", (3, 32, 32), "dla_linear", 10)
    np.save("arrays.npy", random.normal(size=(ARRAYS, 3, 32, 32)).astype(np.float32))
    options = ("-i", "arrays.npy", "--scale=0.05", "-o", "y.npy")
    for cores, target in (("0", 1.1), ("all", 0.62)):
        ratio = median_seconds("small", 1, *options, f"--core={cores}") / (ARRAYS / 1000)
        print(f"{ARRAYS:,} arrays, --core {cores}: {ratio:.3f}x the DLA's time (target {target}x)")


def measure_memory(random: np.random.Generator) -> None:
    write_model("wide", (3, 8, 8), "dla_linear", 2500)
    peaks = []
    for count in (4000, 40_000):
        np.save("x.npy", random.integers(-128, 128, (count, 3, 8, 8), np.int8))
        np.save("labels.npy", random.integers(0, 2500, count))
        options = ("-i", "x.npy", "--scale=y=0.1")
        run("wide", 0, *options, "-o", "golden.npy")
        checks = ("--expect=golden.npy", "--labels=labels.npy", "--predictions=p.csv")
        peaks.append(run("wide", 0, *options, *checks, "-o", "y.npy")[1])
    print(
        f"peak memory at 40,000 samples: {peaks[1]:.0f} MB, "
        f"{peaks[1] / peaks[0]:.2f}x that at 4,000 (target 1.5x)"
    )


def main() -> None:
    # As pip does when it installs.
    compileall.compile_dir(Path(dlatool.__file__).parent, quiet=1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build.build_cudla(Path(folder), build.build_driver(Path(folder)))
        for measure in (time_photos, time_arrays, measure_memory):
            measure(np.random.default_rng(0))


if __name__ == "__main__":
    main()
