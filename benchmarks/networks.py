"""Calibrating against ONNX Runtime's calibrator, ranking tensors, and inspecting many nodes.

python benchmarks/networks.py yolox_nano.onnx PHOTOS
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnxruntime.quantization import CalibrationMethod, create_calibrator

import dlatool


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*arguments: object) -> None:
    words = [sys.executable, "-m", "dlatool", *map(str, arguments)]
    subprocess.run(words, check=True, capture_output=True)


class Samples:
    def __init__(self, images: np.ndarray) -> None:
        self._each = ({"images": image[np.newaxis]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._each, None)


def with_onnx_runtime(model: str, images: np.ndarray, folder: Path) -> None:
    calibrator = create_calibrator(
        model,
        augmented_model_path=str(folder / "augmented.onnx"),
        calibrate_method=CalibrationMethod.Entropy,
        extra_options={"num_bins": 2048, "num_quantized_bins": 128},
    )
    with contextlib.redirect_stdout(io.StringIO()):
        calibrator.collect_data(Samples(images))
        calibrator.compute_data()


def write_chain(count: int, path: Path) -> Path:
    """Of nodes that stay, and nodes that are rewritten."""
    ops = ("Relu", "HardSigmoid", "Identity", "Sigmoid")
    nodes = [helper.make_node(ops[at % 4], [f"t{at}"], [f"t{at + 1}"]) for at in range(count)]
    given, made = ([helper.make_tensor_value_info(f"t{at}", 1, (1, 8, 8, 8))] for at in (0, count))
    graph = helper.make_graph(nodes, "chain", given, made)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def main(model: str, photos: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), ("-i", photos, "--resize")
        chains = [write_chain(count, folder / f"{count}.onnx") for count in (1000, 10_000)]
        few, many = (
            min(seconds(partial(dlatool.inspect, each)) for _ in range(3)) for each in chains
        )
        print(f"inspecting 10,000 nodes: {many:.2f} s, {many / few:.1f}x 1,000 (target 12x)")
        command("calibrate", model, *data, "--method=minmax", "-o", folder / "cache")
        ranking = seconds(
            partial(command, "run", model, *data, "--calib", folder / "cache", "--layers")
        )
        print(f"run --layers: {ranking:.0f} s (target 120 s)")
        command("run", model, *data, "--save-inputs", folder / "x.npy")
        ours = seconds(
            partial(command, "calibrate", model, *data, "--method=entropy", "-o", folder / "cache")
        )
        theirs = seconds(partial(with_onnx_runtime, model, np.load(folder / "x.npy"), folder))
        print(f"calibrate: {ours:.1f} s, {ours / theirs:.3f}x their {theirs:.0f} s (target 0.25x)")


if __name__ == "__main__":
    main(*sys.argv[1:])
