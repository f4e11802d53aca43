"""COCO mAP of a YOLOv8-style detector, through dlatool's Python interface and pycocotools.

    pip install pycocotools
    python coco_map.py yolo.loadable val2017/ instances_val2017.json --calib yolo.cache

It exits 1 below --min-map. For another kind of detector, change `detections_in`.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import dlatool

MIN_SCORE, MAX_OVERLAP, MAX_DETECTIONS = 0.001, 0.7, 100


def detections_in(output: np.ndarray) -> Iterator[tuple[np.ndarray, float, int]]:
    """Each one's corners, score and class.

    The output has a channel for the centre's x and y, the width and the height, in the input's
    pixels, and then one for each class's score.
    """
    candidates = output.reshape(output.shape[1], -1).T.astype(np.float32)
    centres, sizes, scores = np.split(candidates, [2, 4], axis=1)
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    classes, best, areas = scores.argmax(axis=1), scores.max(axis=1), sizes.prod(axis=1)
    waiting = np.argsort(-best)[: np.count_nonzero(best >= MIN_SCORE)]
    for _ in range(MAX_DETECTIONS):
        if not waiting.size:
            return
        first, rest = waiting[0], waiting[1:]
        yield boxes[first], float(best[first]), int(classes[first])
        low = np.maximum(boxes[first, :2], boxes[rest, :2])
        high = np.minimum(boxes[first, 2:], boxes[rest, 2:])
        shared = (high - low).clip(0).prod(axis=1)
        overlaps = shared > MAX_OVERLAP * (areas[first] + areas[rest] - shared)
        waiting = rest[~(overlaps & (classes[rest] == classes[first]))]


def in_the_image(corners: np.ndarray, image: dict[str, Any], input_size: np.ndarray) -> list[float]:
    """Undo the letterbox, and give COCO's left, top, width and height."""
    size = np.array([image["width"], image["height"]])
    ratio = (input_size / size).min()
    padding = (input_size - np.round(size * ratio)) // 2
    low, high = ((corners.reshape(2, 2) - padding) / ratio).clip(0, size)
    return [*low.tolist(), *(high - low).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description="COCO mAP of a YOLOv8-style detector.")
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("annotations")
    parser.add_argument("--calib")
    parser.add_argument("--min-map", type=float, default=0)
    arguments = parser.parse_args()

    truth = COCO(arguments.annotations)
    images, categories, results = list(truth.imgs.values()), sorted(truth.getCatIds()), []
    with dlatool.load(arguments.model, calib=arguments.calib, preset="yolo") as model:
        height, width = model.inputs[0].shape[2:]
        paths = (arguments.images / image["file_name"] for image in images)
        # Each output is dropped once it is decoded, so memory holds only the detections.
        for image, outputs in zip(images, model.map(paths), strict=True):
            (output,) = outputs.values()
            results += [
                {
                    "image_id": image["id"],
                    "category_id": categories[index],
                    "bbox": in_the_image(corners, image, np.array([width, height])),
                    "score": score,
                }
                for corners, score, index in detections_in(output)
            ]
    if not results:
        sys.exit("Nothing was detected. Check the scales and the preprocessing.")
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    if evaluation.stats[0] < arguments.min_map:
        sys.exit(f"mAP is {evaluation.stats[0]:.3f}, below {arguments.min_map}")


if __name__ == "__main__":
    main()
