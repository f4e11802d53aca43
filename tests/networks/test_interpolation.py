"""Our matrices for a Resize, against ONNX Runtime's Resize."""

import itertools

import numpy as np
import pytest

from dlatool.networks.reading import graph_of
from dlatool.networks.rewrites.interpolation import ResizedAxis, resize_matrix
from tests.support.onnx_models import Net, by_onnx_runtime

ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
MODES = [
    *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
]
TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def check_matrix(net, length, scale, **attributes):
    scales = [1.0, 1.0, scale, 1.0]
    inputs = [scales] if net.opset < 11 else [net.constant([], "float32"), scales]
    model = net.model(net.node("Resize", net.input([1, length, length, 1]), *inputs, **attributes))
    impulses = np.eye(length, dtype="f4").reshape(1, length, length, 1)
    (expected,) = by_onnx_runtime(model, x=impulses).values()
    graph = graph_of("model", model)
    axis = ResizedAxis(length, expected.shape[2], float(np.float32(scale)))
    found = resize_matrix(graph, graph.nodes[0], axis)
    np.testing.assert_allclose(found, expected[0, :, :, 0].T, atol=1e-5, err_msg=str(axis))


@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "-".join(map(str, mode.values())))
def test_every_mode(mode, transformation):
    for length, scale in itertools.product((5, 12), (0.25, 0.6, 1.5, 2.0, 3.0)):
        check_matrix(Net(19), length, scale, coordinate_transformation_mode=transformation, **mode)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_opset_10(mode):
    for scale in (0.4, 0.5, 2.0, 2.5):
        check_matrix(Net(10), 9, scale, mode=mode)
