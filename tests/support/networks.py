"""Small loadables for tests, and running them without the command line."""

from pathlib import Path

import numpy as np

from dlatool import backends
from dlatool.runtime.loadable_file import read_loadable_file
from dlatool.runtime.runner import PackedBatch, open_runner
from dlatool.runtime.select import loadable_spec
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.tensors.packing import pack, unpack
from nvdla_writer import Network


def write_identity(shape, dtype="int8", names=("x",), batch=1, path="model"):
    """A loadable that copies each input, NAME, to an output, NAME_out."""
    network = Network(batch=batch)
    for name in names:
        source, result = network.input(name, shape, dtype), network.feature(shape, dtype)
        for item in range(batch):
            network.sdp(network.item(source, item), into=network.item(result, item))
        network.output(f"{name}_out", result)
    Path(path).write_bytes(network.to_bytes())
    return path


def run_buffers(loadable, arrays, backend="cpu", **target):
    """The output tensors, and their raw device buffers."""
    spec = loadable_spec(
        read_loadable_file("model", loadable), ExecutionTarget(backends.BACKENDS[backend], **target)
    )
    spec.build()
    with open_runner(spec) as runner:
        inputs, outputs = runner.ports
        inferences = len(arrays[0]) // inputs[0].batch if arrays else 1
        buffers = [np.zeros((inferences, tensor.size_bytes), np.uint8) for tensor in inputs]
        for tensor, array, buffer in zip(inputs, arrays, buffers, strict=False):
            pack(tensor, array, buffer)
        done = runner.submit(PackedBatch(inferences, buffers)).result()
        return outputs, done.buffers


def emulate(loadable, *arrays, **target):
    """The output, or a list if there are several."""
    outputs = list(map(unpack, *run_buffers(loadable, arrays, **target)))
    return outputs[0] if len(outputs) == 1 else outputs


def random_array(random, shape, dtype):
    if dtype == "float16":
        return random.normal(size=shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
