"""Rebuilds, as ONNX models with weights of zero, the networks whose DLA latency is published."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The output channels of an Inception block's 1x1, 3x3, 5x5 and pooling branches, with those of the
# reductions before the 3x3 and the 5x5.
INCEPTION_BLOCKS = (
    (64, 96, 128, 16, 32, 32),
    (128, 128, 192, 32, 96, 64),
    (192, 96, 208, 16, 48, 64),
    (160, 112, 224, 24, 64, 64),
    (128, 128, 256, 24, 64, 64),
    (112, 144, 288, 32, 64, 64),
    (256, 160, 320, 32, 128, 128),
    (256, 160, 320, 32, 128, 128),
    (384, 192, 384, 48, 128, 128),
)
# Output channels, blocks, and the first block's stride.
MOBILENET_V1_STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
MOBILENET_V2_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
RESNET_34_DEPTHS = (3, 4, 6, 3)


class Builder:
    """Writes a model one layer at a time. Each method returns the name of its output.

    A `label` starts the names of a layer's nodes, so that a published figure can refer to them.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.input = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, shape)
        self.channels = {"images": shape[1]}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, op: str, *inputs: str, label: str = "", **attributes: Any) -> str:
        name = f"{label}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def constant(self, values: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def conv(
        self,
        source: str,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        pad: int | None = None,
        label: str = "",
    ) -> str:
        height, width = np.broadcast_to(kernel, 2).tolist()
        if pad is None:
            pad = (height - 1) // 2
        shape = (channels, self.channels[source] // groups, height, width)
        weights = self.constant(np.zeros(shape, np.float32))
        bias = self.constant(np.zeros(channels))
        attributes = {"strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
        output = self.node("Conv", source, weights, bias, label=label, **attributes)
        self.channels[output] = channels
        return output

    def conv_relu(self, *arguments: Any, **options: Any) -> str:
        return self.node("Relu", self.conv(*arguments, **options))

    def conv_silu(self, *arguments: Any, label: str = "") -> str:
        linear = self.conv(*arguments, label=label)
        return self.node("Mul", linear, self.node("Sigmoid", linear, label=label), label=label)

    def depthwise(self, source: str, stride: int) -> str:
        channels = self.channels[source]
        return self.conv_relu(source, channels, 3, stride, groups=channels)

    def max_pool(self, source: str, kernel: int, stride: int, label: str = "") -> str:
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.node("MaxPool", source, label=label, **window)

    def upsample(self, source: str) -> str:
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", source, "", self.constant([1, 1, 2, 2]), **modes)

    def concat(self, *sources: str) -> str:
        output = self.node("Concat", *sources, axis=1)
        self.channels[output] = sum(self.channels[source] for source in sources)
        return output

    def classify(self, source: str, classes: int = 1000) -> list[str]:
        features = self.node("Flatten", self.node("GlobalAveragePool", source))
        weights = self.constant(np.zeros((classes, self.channels[source])))
        return [self.node("Gemm", features, weights, transB=1)]

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        declared = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "published", [self.input], declared, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


# A residual block's own branch, from the builder, its input, its width, its stride and its label.
Branch = Callable[[Builder, str, int, int, str], str]


def basic_branch(net: Builder, source: str, width: int, stride: int, label: str) -> str:
    hidden = net.conv_relu(source, width, 3, stride, label=f"{label}.conv1")
    return net.conv(hidden, width, 3, label=f"{label}.conv2")


def bottleneck(net: Builder, source: str, width: int, stride: int, label: str) -> str:
    hidden = net.conv_relu(source, width)
    hidden = net.conv_relu(hidden, width, 3, stride)
    return net.conv(hidden, 4 * width, label=label)


def grouped_bottleneck(net: Builder, source: str, width: int, stride: int, label: str) -> str:
    hidden = net.conv_relu(source, 2 * width)
    hidden = net.conv_relu(hidden, 2 * width, 3, stride, groups=32)
    return net.conv(hidden, 4 * width, label=label)


def resnet_stages(
    net: Builder,
    branch: Branch = basic_branch,
    depths: Sequence[int] = RESNET_34_DEPTHS,
    strides: Sequence[int] = (1, 2, 2, 2),
) -> list[str]:
    """Write a ResNet's backbone, and return the output of each stage."""
    features = net.conv_relu("images", 64, 7, 2, label="stem")
    features = net.max_pool(features, 3, 2, label="pool")
    outputs = []
    for stage, (depth, stride) in enumerate(zip(depths, strides, strict=True)):
        for block in range(depth):
            residual = branch(net, features, 64 << stage, stride, f"stage{stage + 1}.{block}")
            if net.channels[residual] != net.channels[features]:
                features = net.conv(features, net.channels[residual], 1, stride)
            features = net.node("Relu", net.node("Add", residual, features))
            stride = 1
        outputs.append(features)
    return outputs


def resnet18(net: Builder) -> list[str]:
    return net.classify(resnet_stages(net, depths=(2, 2, 2, 2))[-1])


def resnet50(net: Builder) -> list[str]:
    return net.classify(resnet_stages(net, bottleneck)[-1])


def resnet34_backbone(net: Builder) -> list[str]:
    return resnet_stages(net)[-1:]


def retinanet(net: Builder, branch: Branch, classes: int, p6_from_backbone: bool) -> list[str]:
    _, c3, c4, c5 = resnet_stages(net, branch)
    p5 = net.conv(c5, 256)
    p4 = net.node("Add", net.conv(c4, 256), net.upsample(p5))
    p3 = net.node("Add", net.conv(c3, 256), net.upsample(p4))
    levels = [net.conv(level, 256, 3) for level in (p3, p4, p5)]
    p6 = net.conv(c5 if p6_from_backbone else levels[-1], 256, 3, 2)
    levels += [p6, net.conv(net.node("Relu", p6), 256, 3, 2)]

    anchors = 9
    outputs = []
    for level in levels:
        for values in (classes, 4):
            features = level
            for _ in range(4):
                features = net.conv_relu(features, 256, 3)
            outputs.append(net.conv(features, anchors * values, 3))
    return outputs


def ssd_heads(
    net: Builder, maps: list[str], anchors: Sequence[int], classes: int, kernel: int, stride: int
) -> list[str]:
    """Write the boxes and the scores of each feature map."""
    outputs = []
    for features, count in zip(maps, anchors, strict=True):
        outputs.append(net.conv(features, count * 4, kernel, stride))
        outputs.append(net.conv(features, count * classes, kernel, stride))
    return outputs


def ssd_resnet34(net: Builder) -> list[str]:
    maps = resnet_stages(net, depths=RESNET_34_DEPTHS[:3], strides=(1, 2, 1))[-1:]
    for channels, stride, pad in ((512, 2, 1), (512, 2, 1), (256, 2, 1), (256, 2, 0), (256, 1, 0)):
        hidden = net.conv_relu(maps[-1], channels // 2)
        maps.append(net.conv_relu(hidden, channels, 3, stride, pad=pad))
    return ssd_heads(net, maps, (4, 6, 6, 6, 4, 4), classes=81, kernel=3, stride=3)


def ssd_mobilenet_v1(net: Builder) -> list[str]:
    features = net.conv_relu("images", 32, 3, 2)
    stages = []
    for channels, blocks, stride in MOBILENET_V1_STAGES:
        for _ in range(blocks):
            features = net.conv_relu(net.depthwise(features, stride), channels)
            stride = 1
        stages.append(features)
    maps = stages[-2:]
    for channels in (512, 256, 256, 128):
        hidden = net.conv_relu(maps[-1], channels // 2)
        maps.append(net.conv_relu(hidden, channels, 3, 2))
    return ssd_heads(net, maps, (3, 6, 6, 6, 6, 6), classes=91, kernel=1, stride=1)


def mobilenet_v2(net: Builder) -> list[str]:
    features = net.conv_relu("images", 32, 3, 2)
    features = net.conv(net.depthwise(features, 1), 16)
    for channels, blocks, stride in MOBILENET_V2_STAGES:
        for block in range(blocks):
            expanded = net.conv_relu(features, 6 * net.channels[features])
            projected = net.conv(net.depthwise(expanded, stride), channels)
            features = net.node("Add", projected, features) if block else projected
            stride = 1
    return net.classify(net.conv_relu(features, 1280))


def googlenet(net: Builder) -> list[str]:
    features = net.max_pool(net.conv_relu("images", 64, 7, 2), 3, 2)
    features = net.conv_relu(net.node("LRN", features, size=5), 64)
    features = net.node("LRN", net.conv_relu(features, 192, 3), size=5)
    for block, (wide1, narrow3, wide3, narrow5, wide5, pooled) in enumerate(INCEPTION_BLOCKS):
        if block in (0, 2, 7):
            features = net.max_pool(features, 3, 2)
        features = net.concat(
            net.conv_relu(features, wide1),
            net.conv_relu(net.conv_relu(features, narrow3), wide3, 3),
            net.conv_relu(net.conv_relu(features, narrow5), wide5, 5),
            net.conv_relu(net.max_pool(features, 3, 1), pooled),
        )
    return net.classify(features)


def yolo_bottleneck(net: Builder, source: str, kernel: int, is_residual: bool) -> str:
    channels = net.channels[source]
    hidden = net.conv_silu(source, channels, kernel)
    if not is_residual:
        return net.conv_silu(hidden, channels, 3)
    return net.node("Add", source, net.conv_silu(hidden, channels, 3, label="residual"))


def c3_block(net: Builder, source: str, channels: int, residuals: int = 0, label: str = "") -> str:
    """Write YOLOv5's block. One in the neck has a single bottleneck, which is not residual."""
    features = net.conv_silu(source, channels // 2)
    for _ in range(residuals or 1):
        features = yolo_bottleneck(net, features, 1, residuals > 0)
    joined = net.concat(features, net.conv_silu(source, channels // 2))
    return net.conv_silu(joined, channels, label=label)


def c2f_block(net: Builder, source: str, channels: int, residuals: int = 0) -> str:
    """Write YOLOv8's block, with two convolutions in place of one and a Split."""
    parts = [net.conv_silu(source, channels // 2), net.conv_silu(source, channels // 2)]
    for _ in range(residuals or 1):
        parts.append(yolo_bottleneck(net, parts[-1], 3, residuals > 0))
    return net.conv_silu(net.concat(*parts), channels)


def yolo_backbone(
    net: Builder, block: Callable[..., str], first_kernel: int, depths: Sequence[int]
) -> list[str]:
    """Write a small YOLO's backbone, and return its outputs of strides 8, 16 and 32."""
    features = net.conv_silu("images", 32, first_kernel, 2)
    stages = []
    for channels, depth in zip((64, 128, 256, 512), depths, strict=True):
        features = block(net, net.conv_silu(features, channels, 3, 2), channels, depth)
        stages.append(features)
    pyramid = [net.conv_silu(features, 256)]
    for _ in range(3):
        pyramid.append(net.max_pool(pyramid[-1], 5, 1))
    return [*stages[1:3], net.conv_silu(net.concat(*pyramid), 512)]


def yolov5_levels(net: Builder) -> list[str]:
    c3, c4, c5 = yolo_backbone(net, c3_block, 6, (1, 2, 3, 1))
    p5 = net.conv_silu(c5, 256)
    p4 = net.conv_silu(c3_block(net, net.concat(net.upsample(p5), c4), 256), 128)
    small = c3_block(net, net.concat(net.upsample(p4), c3), 128)
    medium = c3_block(net, net.concat(net.conv_silu(small, 128, 3, 2), p4), 256)
    large = c3_block(net, net.concat(net.conv_silu(medium, 256, 3, 2), p5), 512, label="last_merge")
    return [small, medium, large]


def anchor_free_heads(net: Builder, levels: list[str]) -> list[str]:
    outputs = []
    for level in levels:
        for width, channels in ((64, 64), (128, 80)):
            hidden = net.conv_silu(net.conv_silu(level, width, 3), width, 3)
            outputs.append(net.conv(hidden, channels, label="head"))
    return outputs


def yolov5s(net: Builder, classes: int = 80) -> list[str]:
    return [net.conv(level, 3 * (classes + 5), label="head") for level in yolov5_levels(net)]


def yolov5su(net: Builder) -> list[str]:
    return anchor_free_heads(net, yolov5_levels(net))


def yolov8s(net: Builder) -> list[str]:
    c3, c4, c5 = yolo_backbone(net, c2f_block, 3, (1, 2, 2, 1))
    p4 = c2f_block(net, net.concat(net.upsample(c5), c4), 256)
    small = c2f_block(net, net.concat(net.upsample(p4), c3), 128)
    medium = c2f_block(net, net.concat(net.conv_silu(small, 128, 3, 2), p4), 256)
    large = c2f_block(net, net.concat(net.conv_silu(medium, 256, 3, 2), c5), 512)
    return anchor_free_heads(net, [small, medium, large])


def tutorial_classifier(net: Builder) -> list[str]:
    features = "images"
    for channels in (64, 128, 256, 512):
        features = net.conv_relu(features, channels, 3, 2)
    return net.classify(features, 10)


def eight_convs(net: Builder) -> list[str]:
    features = "images"
    for _ in range(8):
        features = net.conv_relu(features, 64, 3)
    return [features]


def one_conv(
    net: Builder, channels: int, height: int, width: int, stride: int, groups: int
) -> list[str]:
    return [net.conv("images", channels, (height, width), stride, groups)]


NETWORKS: dict[str, Callable[..., list[str]]] = {
    "conv": one_conv,
    "conv8": eight_convs,
    "googlenet": googlenet,
    "mobilenet_v2": mobilenet_v2,
    "model_bn": tutorial_classifier,
    "resnet18": resnet18,
    "resnet34_backbone": resnet34_backbone,
    "resnet50": resnet50,
    "retinanet_rn34": partial(retinanet, branch=basic_branch, classes=4, p6_from_backbone=True),
    "retinanet_rx50": partial(
        retinanet, branch=grouped_bottleneck, classes=264, p6_from_backbone=False
    ),
    "ssd_mbv1": ssd_mobilenet_v1,
    "ssd_rn34": ssd_resnet34,
    "yolov5s": yolov5s,
    "yolov5s_3c": partial(yolov5s, classes=3),
    "yolov5su": yolov5su,
    "yolov8s": yolov8s,
}


def published_network(description: str, shape: Sequence[int]) -> onnx.ModelProto:
    """Rebuild a network from its name in NETWORKS, and any numbers that its function takes."""
    name, *numbers = description.split()
    net = Builder(shape)
    return net.model(NETWORKS[name](net, *map(int, numbers)))
