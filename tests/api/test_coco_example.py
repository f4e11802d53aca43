"""The example, on a network whose boxes are known."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nvdla_writer import Network
from tests.support.commands import ROOT, environment


@pytest.mark.parametrize(("shift", "precision"), [(0, "1.000"), (30, "0.000")])
def test_the_coco_example(shift, precision):
    """Any white pixel of the 16x16 input votes for a box of 8 by 4 around (6, 8), of class 1."""
    weights = np.zeros((6, 3, 1, 1), np.float16)
    weights[:, 0, 0, 0] = [6, 8, 8, 4, 0, 0.9]
    network = Network()
    pixels = network.input("images", (3, 16, 16), "float16")
    network.output("output", network.sdp(network.conv(pixels, weights)))
    Path("model").write_bytes(network.to_bytes())
    # Scaled by a quarter, with 4 rows of padding above; and by a half, with 2 columns at the left.
    boxes = {(64, 32): [8, 8, 32, 16], (24, 32): [0, 12, 16, 8]}
    truth = {"info": {}, "images": [], "annotations": [], "categories": [{"id": 3}, {"id": 7}]}
    for at, (size, box) in enumerate(boxes.items(), 1):
        Image.new("RGB", size, "white").save(f"{at}.png")
        truth["images"].append(
            {"id": at, "file_name": f"{at}.png", "width": size[0], "height": size[1]}
        )
        found = {"bbox": [box[0] + shift, *box[1:]], "area": box[2] * box[3], "iscrowd": 0}
        truth["annotations"].append({"id": at, "image_id": at, "category_id": 7, **found})
    Path("truth.json").write_text(json.dumps(truth))
    script = ROOT / "examples" / "coco" / "coco_map.py"
    command = [sys.executable, script, "model", ".", "truth.json", "--min-map=0.5"]
    done = subprocess.run(
        command, env=environment(DLATOOL_BACKEND="cpu"), capture_output=True, text=True
    )
    assert f"IoU=0.50:0.95 | area=   all | maxDets=100 ] = {precision}" in done.stdout, done.stderr
    assert done.returncode == bool(shift)
