"""Lists the models of the int8 accuracy benchmark, each with its data and its measure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from int8_boxes import decode_ultraface, decode_yolov5, decode_yolox, decode_yunet
from int8_measures import CocoMap, FacesKept, MaskIou, Measure, Top1, ValidationSet


@dataclass(frozen=True)
class Case:
    """Says how to feed and score one model."""

    file: str
    data: str  # the images are in the folders DATA_cal and DATA_val
    preprocessing: str
    measure: Callable[[ValidationSet], Measure]
    shape: str | None = None  # for a dynamic input

    @property
    def flags(self) -> list[str]:
        shape = [f"--shape={self.shape}"] if self.shape else []
        return [*self.preprocessing.split(), *shape]


def classifier(file: str) -> Case:
    return Case(file, "imagenet", "--preset imagenet", Top1)


CASES = {
    "yolox_nano": Case(
        file="yolox_nano.onnx",
        data="coco",
        preprocessing="--letterbox 114 --bgr",
        measure=partial(CocoMap, decode=decode_yolox),
    ),
    "resnet18": classifier("resnet18.onnx"),
    "mobilenetv2": classifier("mobilenetv2.onnx"),
    "mobilenetv3_small": classifier("mobilenetv3_small.onnx"),
    "ultraface": Case(
        file="ultraface-slim-320.onnx",
        data="face",
        preprocessing="--resize --mean 127 --std 128",
        measure=partial(FacesKept, decode=decode_ultraface),
    ),
    "yunet": Case(
        file="yunet_n_320_320.onnx",
        data="face",
        preprocessing="--resize --bgr",
        measure=partial(FacesKept, decode=decode_yunet),
    ),
    "ppocrv3": Case(
        file="ppocrv3_det_en.onnx",
        data="text",
        preprocessing="--resize --mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
        measure=MaskIou,
        shape="1x3x480x640",
    ),
}

# Relatives of those models, which show whether a method carries over. They run only when named.
FURTHER_CASES = {
    "yolov5n": Case(
        file="yolov5n.onnx",
        data="coco",
        preprocessing="--preset yolo",
        measure=partial(CocoMap, decode=decode_yolov5),
    ),
    "ultraface_rfb": replace(CASES["ultraface"], file="ultraface-RFB-320.onnx"),
    "ppocrv4": replace(CASES["ppocrv3"], file="ppocrv4_det.onnx"),
}
