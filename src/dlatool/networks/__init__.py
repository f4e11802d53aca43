"""ONNX models: whether they fit a DLA, running them, and what int8 costs. It needs an extra."""

from dlatool.networks.extra import require

require("onnx")
