"""Deep models: memory follows the tensors that are alive at once, and shortcuts change nothing."""

import subprocess
import sys

import numpy as np
import pytest

from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.quantisation.partial_inference import PartialInference
from dlatool.networks.reading import graph_of
from tests.support.commands import environment
from tests.support.onnx_models import Net

SHAPE, TENSOR_KB, DEPTH = (1, 4, 256, 256), 1024, 60
# The peak is read from /proc, since getrusage's starts at that of the parent.
PEAKS = """
import os, re
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from dlatool.cli.main import run_command
for name in ("shallow", "deep"):
    options = f"-o {name} --no-compile --int8 --method minmax -i x.npy"
    assert run_command(["build", f"{name}.onnx", *options.split()]) == 0
    with open("/proc/self/status") as status, open(f"{name}.peak", "w") as peak:
        peak.write(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
"""


def chain(depth, shape):
    net = Net()
    x = net.input(shape)
    for _ in range(depth):
        x = net.node("Relu", x)
    return net.model(x)


def partial_inference_of(model):
    executor = NodeExecutor("model.onnx", graph_of("model.onnx", model))
    return executor, PartialInference(executor)


def test_verifying_calibrating_and_validating_hold_no_tensor_for_each_layer(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random(SHAPE, np.float32))
    for name, depth in (("shallow", DEPTH // 10), ("deep", DEPTH)):
        (tmp_path / f"{name}.onnx").write_bytes(chain(depth, SHAPE).SerializeToString())
    subprocess.run([sys.executable, "-c", PEAKS], cwd=tmp_path, env=environment(), check=True)
    shallow, deep = (int((tmp_path / f"{name}.peak").read_text()) for name in ("shallow", "deep"))
    assert deep - shallow < DEPTH * TENSOR_KB / 3


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_resumed_run_gives_just_what_stepping_through_every_node_does(dtype):
    net = Net()
    x = skipped = net.input([1, 8], dtype=dtype)
    side = net.node("Neg", x, output="side")
    for at in range(14):
        x = net.node("Add", net.node("Sin", net.node("Sigmoid", x, name="same")), skipped)
        skipped = x if at % 5 == 0 else skipped
    executor, partial = partial_inference_of(net.model(skipped, x, side))
    inputs = {"x": net.random.normal(size=(1, 8)).astype(dtype)}
    exact = dict(executor.tensors(inputs))
    points = list(partial.checkpoints(partial.baseline(inputs)))
    assert [point.name for point in points] == list(exact)
    for point in points:
        changed = {point.name: point.value + 1}
        for node in executor.nodes:
            if changed.keys() & node.reads:
                changed |= executor.run(node, exact | changed)
        expected = {name: changed[name] for name in executor.graph.outputs if name in changed}
        np.testing.assert_equal(point.outputs_with(point.value + 1), expected)


def test_a_resumed_run_draws_the_same_random_numbers():
    net = Net()
    x = net.input([1, 8])
    y = net.node("Add", net.node("Relu", x), net.node("RandomNormalLike", x))
    _, partial = partial_inference_of(net.model(y))
    run = partial.baseline({"x": np.ones((1, 8), np.float32)})
    for point in partial.checkpoints(run):
        np.testing.assert_equal(point.outputs_with(point.value), {y: run[y]})
