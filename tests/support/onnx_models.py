"""Small ONNX models for tests, and the real ones that lie beside the checkout."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.support.commands import ROOT

SHARED = ROOT.parent / "shared" / "onnx"
MODELS, PHOTOS, CACHES = SHARED / "models", SHARED / "photos", SHARED / "caches"
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"

# Under CI their absence is a failure, so that these tests cannot vanish unnoticed.
needs_real_models = pytest.mark.skipif(
    not SHARED.is_dir() and os.environ.get("CI") != "true", reason=f"there is no {SHARED}"
)


class Net:
    """Each method gives the name of the tensor that it adds."""

    def __init__(self, opset=13, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, shape, name="x", dtype="float32"):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, values, dtype=None):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(values, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.constant(self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:])))

    def node(self, op, *inputs, name=None, output=None, count=1, **attributes):
        """An input that is not a name is a constant. `count` outputs come as a list."""
        name = name or f"{op}_{len(self.nodes)}"
        first = output or f"t{len(self.nodes)}"
        outputs = [first, *(f"{first}_{at}" for at in range(1, count))]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return first if count == 1 else outputs

    def conv(self, x, channels, filters, window=1, **attributes):
        depth = channels // attributes.get("group", 1)
        attributes.setdefault("pads", [window // 2] * 4)
        weights, bias = self.weights(filters, depth, window, window), self.weights(filters)
        return self.node("Conv", x, weights, bias, kernel_shape=[window] * 2, **attributes)

    def model(self, *outputs):
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        domains = sorted({node.domain for node in self.nodes} - {""})
        model = helper.make_model(
            graph,
            opset_imports=[*opsets, *(helper.make_opsetid(domain, 1) for domain in domains)],
            ir_version=max(4, helper.find_min_ir_version_for(opsets)),
        )
        return onnx.shape_inference.infer_shapes(model)

    def save(self, *outputs, path="model.onnx"):
        onnx.save(self.model(*outputs), path)
        return path


def by_onnx_runtime(model, **inputs):
    """The outputs by name, with nothing of dlatool's in between. `model` may be a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
