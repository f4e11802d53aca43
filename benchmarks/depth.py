"""How memory and processor time grow when a model is ten times as deep.

python benchmarks/depth.py
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS = 8
SIDE_FOR_8_MB, SMALL_SIDE = 512, 8
BUILD = "build model.onnx -o built --no-compile"
# By entropy this chain would be refused, for losing its largest values.
INT8 = "--int8 --method minmax"
CALIBRATE = "calibrate model.onnx -i x.npy -o cache"
RANK = "run model.onnx -i x.npy --calib cache --layers"


def write_chain(depth: int, side: int, folder: Path) -> None:
    """Convs and Relus in turn, and two samples."""
    random, shape = np.random.default_rng(0), (CHANNELS, side, side)
    nodes, weights = [], []
    for at in range(0, depth, 2):
        mixing = np.eye(CHANNELS) + 0.003 * random.normal(size=(CHANNELS, CHANNELS))
        weights.append(numpy_helper.from_array(mixing.astype("f4")[..., None, None], f"w{at}"))
        nodes.append(helper.make_node("Conv", [f"t{at}", f"w{at}"], [f"t{at + 1}"]))
        nodes.append(helper.make_node("Relu", [f"t{at + 1}"], [f"t{at + 2}"]))
    given, made = ([helper.make_tensor_value_info(f"t{at}", 1, (1, *shape))] for at in (0, depth))
    graph = helper.make_graph(nodes, "chain", given, made, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", random.standard_normal((2, *shape), np.float32))


def usage_of(depth: int, side: int, *commands: str) -> resource.struct_rusage:
    """Of the last command."""
    with tempfile.TemporaryDirectory() as folder:
        write_chain(depth, side, Path(folder))
        for command in commands:
            words, quiet = [sys.executable, "-m", "dlatool", *command.split()], subprocess.DEVNULL
            process = subprocess.Popen(words, cwd=folder, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"`dlatool {command}` failed")
    return usage


def main() -> None:
    for command in (CALIBRATE, BUILD, f"{BUILD} -i x.npy", f"{BUILD} -i x.npy {INT8}"):
        few, many = (usage_of(depth, SIDE_FOR_8_MB, command).ru_maxrss for depth in (10, 100))
        print(f"{command}: {many / 1024:.0f} MB at 100 layers, {many / few:.2f}x 10 (target 1.5x)")
    ranked = (
        usage_of(depth, SMALL_SIDE, f"{CALIBRATE} --method minmax", RANK) for depth in (200, 2000)
    )
    short, long = (usage.ru_utime + usage.ru_stime for usage in ranked)
    print(f"{RANK}: {long:.1f} s at 2,000 nodes, {long / short:.1f}x 200 (target 25x)")


if __name__ == "__main__":
    main()
