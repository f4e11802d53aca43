"""Whole-process time of `dlatool link` over `nvcc -dlink -cubin`, in alternating pairs.

    python benchmarks/link.py

It needs nvcc on PATH, and dlatool installed with its ptxas extra.
"""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dlatool

SOURCES = Path(__file__).resolve().parents[1] / "tests" / "linker" / "sources"
DLATOOL = str(Path(sys.executable).with_name("dlatool"))
CUB_TYPES = ("int", "float", "double", "unsigned")


def seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def to_ptx(source: str, output: str, *flags: str) -> str:
    seconds("nvcc", "-arch=sm_80", "-rdc=true", "-ptx", *flags, str(SOURCES / source), "-o", output)
    return output


def compare(
    case: str, inputs: list[str], before: Callable[[int], None], pairs: int, target: float
) -> None:
    ours = (DLATOOL, "link", *inputs, "-o", "ours.cubin")
    theirs = ("nvcc", "-arch=sm_80", "-dlink", "-cubin", *inputs, "-o", "theirs.cubin")
    seconds(*ours)
    times = []
    for pair in range(pairs):
        before(pair)
        times.append((seconds(*ours), seconds(*theirs)))
    ratio = statistics.median(one / other for one, other in times)
    own, nvcc = (statistics.median(column) * 1000 for column in zip(*times, strict=True))
    print(f"{case:28} {ratio:5.3f}x (target {target}x)   {own:6.0f} ms against {nvcc:6.0f} ms")


def empty_the_cache(_pair: int) -> None:
    shutil.rmtree("cache")


def change_one(pair: int) -> None:
    """Each unit in turn, so that the median is not the smallest one's."""
    with open(f"cub{pair % len(CUB_TYPES)}.ptx", "a") as file:
        file.write("// changed\n")


def change_nothing(_pair: int) -> None:
    pass


def time_inspection() -> None:
    kernels = (
        f'extern "C" __global__ void k{n}(int *p, int v) {{ p[{n}] = v; }}' for n in range(1000)
    )
    Path("many.cu").write_text("\n".join(kernels))
    seconds(DLATOOL, "link", "many.cu", "--arch=80", "-o", "many.cubin")
    for style in ("table", "json"):
        times = [
            seconds(DLATOOL, "inspect-module", "many.cubin", "--format", style) for _ in range(7)
        ]
        median = statistics.median(times) * 1000
        print(f"inspecting 1,000 kernels as {style}: {median:.0f} ms (target 500)")


def main() -> None:
    # As pip does when it installs.
    compileall.compile_dir(Path(dlatool.__file__).parent, quiet=1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["DLATOOL_CACHE_DIR"] = "cache"
        small = [to_ptx("kernel.cu", "kernel.ptx"), to_ptx("scale.cu", "scale.ptx")]
        compare("two small PTX files, cold", small, empty_the_cache, 31, 1.6)
        compare("the same, cache hit", small, change_nothing, 31, 0.9)
        heavy = [
            to_ptx("heavy.cu", f"cub{unit}.ptx", f"-DUNIT={unit}", f"-DELEM={element}")
            for unit, element in enumerate(CUB_TYPES)
        ]
        compare("four CUB units, cold", [*heavy, small[1]], empty_the_cache, 5, 0.7)
        compare("the same, one changed", [*heavy, small[1]], change_one, 8, 0.4)
        compare("the same, cache hit", [*heavy, small[1]], change_nothing, 5, 0.05)
        time_inspection()


if __name__ == "__main__":
    main()
