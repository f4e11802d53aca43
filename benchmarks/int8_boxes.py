"""Turns detectors' outputs into boxes, for the int8 accuracy benchmark."""

from dataclasses import dataclass

import numpy as np

Outputs = dict[str, np.ndarray]

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Boxes:
    """Holds one image's detections."""

    corners: np.ndarray  # a row of left, top, right and bottom for each box
    scores: np.ndarray
    classes: np.ndarray

    def take(self, chosen: np.ndarray) -> "Boxes":
        return Boxes(self.corners[chosen], self.scores[chosen], self.classes[chosen])

    def at_least(self, score: float) -> "Boxes":
        return self.take(self.scores >= score)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Gives the IoU of each of the first boxes with each of the second."""
    starts = np.maximum(first[:, None, :2], second[None, :, :2])
    ends = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = (ends - starts).clip(min=0).prod(axis=2)
    union = _areas(first)[:, None] + _areas(second)[None, :] - shared
    return shared / union.clip(min=1e-12)


def nms(boxes: Boxes, max_iou: float) -> Boxes:
    """Drops each box that overlaps a better one of its class."""
    waiting = np.argsort(-boxes.scores, kind="stable")
    kept = []
    while waiting.size:
        best, others = waiting[0], waiting[1:]
        kept.append(best)
        (overlaps,) = box_iou(boxes.corners[[best]], boxes.corners[others])
        same_class = boxes.classes[others] == boxes.classes[best]
        waiting = others[~(same_class & (overlaps > max_iou))]
    return boxes.take(np.array(kept, dtype=int))


def decode_yolox(outputs: Outputs, side: int) -> Boxes:
    """Decodes YOLOX's offsets from its grids, into the input's pixels."""
    (rows,) = outputs["output"]
    centres_and_sizes = _from_grids(rows[:, :4], side)
    return _best_classes(centres_and_sizes, rows[:, 4:5] * rows[:, 5:])


def decode_yolov5(outputs: Outputs, side: int) -> Boxes:
    """Reads YOLOv5's rows, which the graph has already decoded."""
    (rows,) = outputs["output0"]
    return _best_classes(rows[:, :4], rows[:, 4:5] * rows[:, 5:])


def decode_yunet(outputs: Outputs, side: int) -> Boxes:
    """Decodes YuNet's offsets from its grids, into the input's pixels."""

    def joined(kind: str) -> np.ndarray:
        return np.concatenate([outputs[f"{kind}_{stride}"][0] for stride in STRIDES])

    scores = np.sqrt(joined("cls").clip(0, 1) * joined("obj").clip(0, 1))
    return _best_classes(_from_grids(joined("bbox"), side), scores)


def decode_ultraface(outputs: Outputs, side: int) -> Boxes:
    """Reads UltraFace's boxes, which are shares of the image. Its class 0 is the background."""
    scores = outputs["scores"][0, :, 1]
    return Boxes(outputs["boxes"][0], scores, np.zeros(len(scores), dtype=int))


def _from_grids(offsets: np.ndarray, side: int) -> np.ndarray:
    """Gives centres and sizes, from offsets and log sizes that are measured in cells."""
    grids = []
    for stride in STRIDES:
        row, column = np.indices((side // stride, side // stride)).reshape(2, -1)
        grids.append(np.stack([column, row, np.full_like(row, stride)], axis=1))
    cells, strides = np.hsplit(np.concatenate(grids), [2])
    centres = offsets[:, :2] + cells
    sizes = np.exp(offsets[:, 2:].astype(np.float64))
    return np.hstack([centres, sizes]) * strides


def _best_classes(centres_and_sizes: np.ndarray, scores: np.ndarray) -> Boxes:
    centres, sizes = np.hsplit(centres_and_sizes, 2)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return Boxes(corners, scores.max(axis=1), scores.argmax(axis=1))


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(min=0).prod(axis=1)
