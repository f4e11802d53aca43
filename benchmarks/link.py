"""Whole-process time of `dlatool link` over `nvcc -dlink -cubin`, in alternating pairs.

    python benchmarks/link.py
    python benchmarks/link.py SOURCE.cu... [-IFOLDER...]

The second form compiles only those sources, and gives processor time over `nvcc -cubin`'s.

It needs nvcc on PATH, dlatool installed with its ptxas extra, and for the row of a large library
`pip install --no-deps nvidia-nvshmem-cu13`.
"""

import compileall
import contextlib
import os
import resource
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
LIBRARY = "nvidia/nvshmem/lib/libnvshmem_device_sm_80.ltoir"
CALLER = """
extern "C" __device__ int nvshmem_my_pe();
extern "C" __global__ void which(int *p) { *p = nvshmem_my_pe(); }
"""
WITH_HOST_CODE = """
#include <cstdio>
#include <vector>
__global__ void fill(float *p) { p[threadIdx.x] = 1; }
void launch(float *p) { fill<<<1, 32>>>(p); }
"""
BARE_LINK = """
import sys
from cuda.bindings import nvjitlink as api
handle = api.create(3, ["-arch=sm_80", "-lto", "-no-cache"])
for path in sys.argv[1:]:
    api.add_file(handle, api.InputType.LTOIR, path)
api.complete(handle)
"""


def seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def processor_seconds(*command: str) -> float:
    """User and system time, of the command and all that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_cold_compile(source: str, includes: list[str], rounds: int = 7) -> None:
    """For a source that needs nvcc, so all of the excess is dlatool's own."""
    flags = (source, "-arch=sm_87", "-cubin", *includes, "-o", "compiled.cubin")
    theirs, cold, uncached = [], [], []
    for _ in range(rounds):
        shutil.rmtree("cache", ignore_errors=True)
        theirs.append(processor_seconds("nvcc", *flags))
        cold.append(processor_seconds(DLATOOL, "link", *flags) / theirs[-1])
        uncached.append(processor_seconds(DLATOOL, "link", *flags, "--no-cache") / theirs[-1])
    print(
        f"{Path(source).name:28} {statistics.median(cold):4.2f}x with an empty cache, "
        f"{statistics.median(uncached):4.2f}x with --no-cache (target 1.2x) "
        f"of {statistics.median(theirs) * 1000:.0f} ms of processor time"
    )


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


def memory_of_family(pid: int) -> int:
    """In KiB, with what the processes share counted once."""
    with contextlib.suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        parents = {each: each.read_text().rpartition(")")[2].split()[1] for each in stats()}
        children = (int(each.parent.name) for each, parent in parents.items() if parent == str(pid))
        return own + sum(map(memory_of_family, children))
    return 0


def stats() -> list[Path]:
    return list(Path("/proc").glob("[0-9]*/stat"))


def peak_memory(*command: str) -> tuple[int, int]:
    """That of the largest process, and that of all together."""
    process, together = subprocess.Popen(command), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        together = max(together, memory_of_family(process.pid))
        time.sleep(0.05)
    return ended[2].ru_maxrss, together


def compare_with_bare_linker() -> None:
    library = next(filter(os.path.isfile, (f"{site}/{LIBRARY}" for site in sys.path)), None)
    if library is None:
        print("a kernel against NVSHMEM: not measured, since it is not installed")
        return
    Path("caller.cu").write_text(CALLER)
    seconds("nvcc", "-arch=sm_80", "-rdc=true", "-dlto", "-ltoir", "caller.cu")
    ours = (DLATOOL, "link", "caller.ltoir", library, "--no-cache", "-o", "ours.cubin")
    bare = (sys.executable, "-c", BARE_LINK, "caller.ltoir", library)
    times = [(seconds(*ours), seconds(*bare)) for _ in range(5)]
    ratio = statistics.median(one / other for one, other in times)
    (largest, together), (bare_largest, bare_together) = peak_memory(*ours), peak_memory(*bare)
    print(
        f"a kernel against NVSHMEM     {ratio:5.3f}x bare nvJitLink (target 1.5x), "
        f"{statistics.median(one for one, _ in times):.1f} s; "
        f"largest process {largest >> 10} MB, {largest / bare_largest:.2f}x; "
        f"all processes {together >> 10} MB, {together / bare_together:.2f}x"
    )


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
    sources = [os.path.abspath(word) for word in sys.argv[1:] if not word.startswith("-I")]
    includes = [f"-I{os.path.abspath(word[2:])}" for word in sys.argv[1:] if word.startswith("-I")]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["DLATOOL_CACHE_DIR"] = "cache"
        if sources:
            for source in sources:
                compare_cold_compile(source, includes)
            return
        small = [to_ptx("kernel.cu", "kernel.ptx"), to_ptx("scale.cu", "scale.ptx")]
        compare("two small PTX files, cold", small, empty_the_cache, 31, 1.0)
        compare("the same, cache hit", small, change_nothing, 31, 0.9)
        heavy = [
            to_ptx("heavy.cu", f"cub{unit}.ptx", f"-DUNIT={unit}", f"-DELEM={element}")
            for unit, element in enumerate(CUB_TYPES)
        ]
        compare("four CUB units, cold", [*heavy, small[1]], empty_the_cache, 5, 0.7)
        compare("the same, one changed", [*heavy, small[1]], change_one, 8, 0.4)
        compare("the same, cache hit", [*heavy, small[1]], change_nothing, 5, 0.05)
        Path("host.cu").write_text(WITH_HOST_CODE)
        compare_cold_compile("host.cu", [])
        compare_with_bare_linker()
        time_inspection()


if __name__ == "__main__":
    main()
