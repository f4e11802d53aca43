"""The gpu backend against PyTorch's ResNet-50, in one run on one GPU.

    python benchmarks/gpu_emulator.py CORPUS

PyTorch gets fp16, channels last, batch norm folded and cuDNN tuned. Neither side's time includes
copies. Whole-process times follow.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import dlatool

DLATOOL = [sys.executable, "-m", "dlatool"]
BATCH = 256
DATA_SET = 10_000


def pytorch_us() -> float:
    torch.backends.cudnn.benchmark = True
    model = (
        fuse(torchvision.models.resnet50().eval())
        .cuda()
        .half()
        .to(memory_format=torch.channels_last)
    )
    images = (
        torch.randn(BATCH, 3, 224, 224, device="cuda").half().to(memory_format=torch.channels_last)
    )
    times = []
    with torch.inference_mode():
        for _ in range(40):
            start = time.perf_counter()
            model(images)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[10:]) / BATCH


def emulator_us(model: Path, samples: int) -> float:
    options = ["--backend=gpu", f"--samples={samples}", "--duration=1s", "--format=json"]
    report = json.loads(
        subprocess.check_output([*DLATOOL, "bench", model, *options], stderr=subprocess.DEVNULL)
    )
    return 1000 * report["latency_ms"]["median"] / samples


def run_seconds(model: Path, samples: Path) -> float:
    start = time.perf_counter()
    command = [
        *DLATOOL,
        "run",
        model,
        "-i",
        samples,
        "-o",
        samples.with_name("y.npy"),
        "--backend=gpu",
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def whole_process(model: Path, folder: Path) -> None:
    one = np.load(model.with_suffix(".input.npy"))
    np.save(folder / "one.npy", one)
    np.save(
        folder / "many.npy",
        np.random.default_rng(0).integers(-128, 128, (DATA_SET, *one.shape[1:]), np.int8),
    )
    cold, warm = (run_seconds(model, folder / "one.npy") for _ in range(2))
    many = statistics.median(run_seconds(model, folder / "many.npy") for _ in range(5))
    print(
        f"{model.stem}: one sample {cold:.2f} s cold and {warm:.2f} s warm; {DATA_SET:,} samples "
        f"{many:.2f} s"
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    small, large = (
        Path(sys.argv[1], "networks", f"resnet{depth}-int8-nv_full.nvdla") for depth in (20, 50)
    )
    # As pip does when it installs.
    compileall.compile_dir(Path(dlatool.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DLATOOL_CACHE_DIR"] = folder
        for model in (small, large):
            whole_process(model, Path(folder))
        ours, theirs = emulator_us(large, BATCH), pytorch_us()
        print(
            f"{torch.cuda.get_device_name()}, ResNet-50 at {BATCH} samples: {ours:.1f} us each, ",
            end="",
        )
        print(f"{ours / theirs:.3f}x PyTorch's {theirs:.1f} us (target 1.5x)")
        print(
            f"ResNet-20: {emulator_us(small, BATCH):.2f} us each at {BATCH}, "
            f"{emulator_us(small, 4096):.2f} at 4,096"
        )


if __name__ == "__main__":
    main()
