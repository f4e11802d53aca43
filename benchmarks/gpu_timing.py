"""Whether `bench` agrees with others on a GPU: a C program for kernels, PyTorch for copies.

    python benchmarks/gpu_timing.py

It needs a GPU, nvcc and PyTorch, and uses Nsight Compute too if ncu is on PATH.
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

KERNELS = str(Path(__file__).with_name("kernel_timing.cu"))
ELEMENTS = (1 << 18, 1 << 20, 1 << 21, 1 << 22)


def bench(*arguments: str) -> Any:
    command = [sys.executable, "-m", "dlatool", "bench", *arguments, "--format=json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def kernel_us(name: str, *arguments: str) -> float:
    report = bench(
        KERNELS, f"--kernel={name}", "--duration=300ms", *(f"--arg={each}" for each in arguments)
    )
    return 1000 * report["latency_ms"]["median"]


def profiler_us(program: str, elements: int) -> float:
    options = [
        "--clock-control=none",
        "--cache-control=none",
        "--launch-skip=50",
        "--launch-count=9",
    ]
    options += ["--metrics=gpu__time_duration.sum", "--print-units=base", "--kill=1"]
    printed = subprocess.run(
        ["ncu", *options, program, str(elements)], capture_output=True, text=True
    ).stdout
    times = re.findall(r"gpu__time_duration.sum\s+\w+\s+([\d,.]+)", printed)
    return (
        statistics.median(float(each.replace(",", "")) for each in times) / 1000
        if times
        else float("nan")
    )


def others_us(program: str, elements: int) -> dict[str, float]:
    printed = subprocess.check_output([program, str(elements)], text=True)
    lines = (line.split(": ") for line in printed.splitlines())
    times = {f"C with {way}": float(figure) for way, figure in lines}
    if shutil.which("ncu"):
        times["Nsight Compute"] = profiler_us(program, elements)
    return times


def compare_kernels(program: str) -> None:
    print(
        f"a kernel that spins for 1 ms: {kernel_us('spin', 'int64=1000000'):.1f} us "
        "(target within 2%)"
    )
    subprocess.run(["nvcc", "-O2", "-arch=native", KERNELS, "-o", program], check=True)
    for elements in ELEMENTS:
        ours = kernel_us("ramp", f"out=float32:{elements}", f"int32={elements}")
        print(f"{elements:,} floats: {ours:.2f} us")
        for way, theirs in others_us(program, elements).items():
            print(f"  {ours / theirs:.2f}x {way} ({theirs:.2f} us)")


def torch_bandwidth(target: torch.Tensor, source: torch.Tensor) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return source.numel() / statistics.median(times[1:])


def compare_copies() -> None:
    report = bench("--memory")
    print(
        f"{report['device']}: a launch takes {report['launch_latency_us']:.1f} us; "
        f"{report['allocations'][2]}"
    )
    size = max(copy["size_bytes"] for copy in report["copies"])
    pageable = torch.randint(0, 256, (size,), dtype=torch.uint8)
    on_gpu = pageable.cuda()
    others = {"pageable": pageable, "pinned": pageable.pin_memory(), None: on_gpu.clone()}
    for copy in report["copies"]:
        if copy["size_bytes"] == size:
            pair = (on_gpu, others[copy["host_memory"]])
            theirs = torch_bandwidth(
                *(pair[::-1] if copy["direction"] == "device-to-host" else pair)
            )
            ours = copy["bandwidth_bytes_per_s"]
            print(
                f"{copy['direction']} {copy['host_memory'] or ''}: {ours / 1e9:.1f} GB/s, "
                f"{ours / theirs:.3f}x PyTorch"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare_kernels(f"{folder}/timer")
    compare_copies()
