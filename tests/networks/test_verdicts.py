"""What boards have said of single nodes, and what is known of real networks."""

import json
import math

import numpy as np
import onnx
import pytest

from tests.support.onnx_models import CACHES, LIGHT, MODELS, SHARED, Net, needs_real_models


def add_node(net, entry, inputs, name):
    def constant(wanted):
        if wanted is None:
            return ""
        # Some have 160 MB of weights, which would take seconds to write and read.
        if math.prod(wanted.get("shape", ())) > 1_000_000:
            return net.node("ConstantOfShape", wanted["shape"])
        value = wanted["value"] if "value" in wanted else np.ones(wanted["shape"], np.int8)
        return net.constant(value, wanted.get("dtype", "float32"))

    inputs, count = [*inputs, *map(constant, entry["constants"])], entry["outputs"]
    made = net.node(entry["op"], *inputs, name=name, count=count, **entry["attributes"])
    return [made] if count == 1 else made


def rebuilt(entry):
    net = Net(entry["opset"])
    inputs = [net.input(shape, f"x{at}") for at, shape in enumerate(entry["input_shapes"])]
    outputs = add_node(net, entry, inputs, "subject")
    if "followed_by" in entry:
        outputs = add_node(net, entry["followed_by"], outputs[:1], "follower")
    return net.save(*outputs)


def target_of(entry):
    version = entry["tensorrt"] or ""
    if "Xavier" in (entry["board"] or ""):
        return "--target", "xavier"
    return "--jetpack", 7 if version.startswith("11") else 5 if version.startswith("8.5") else 6


@needs_real_models
def test_no_verdict_contradicts_a_board_and_few_are_risky(dlatool):
    entries = json.loads((SHARED / "verdicts.json").read_text())
    entries = [each for each in entries if not each.get("obsolete")]
    contradicted, risky = [], []
    for entry in entries:
        outcome = dlatool("inspect-module", rebuilt(entry), *target_of(entry), "--format", "json")
        nodes = outcome.succeeded().json["nodes"]
        (verdict,) = (node["verdict"] for node in nodes if node["name"] == "subject")
        # A loadable has no GPU to do that reshape.
        wanted = "refused" if entry.get("needs_gpu_reshape") else entry["verdict"]
        if verdict != wanted:
            (risky if verdict == "risky" else contradicted).append(entry["id"])
    assert contradicted == []
    assert 6 * len(risky) <= len(entries), risky


@needs_real_models
@pytest.mark.parametrize(
    ("name", "shape", "fits"),
    [
        ("ppocrv3_det_en", "1x3x320x320", "rewritten"),
        ("super_resolution", "2x1x224x224", "rewritten"),
        ("ultraface-slim-320", "1x3x240x320", "cut"),
        ("yolox_nano", "1x3x416x416", "cut"),
        ("yunet_n_320_320", "1x3x320x320", "cut"),
        ("yunet_n_dynamic", "1x3x160x192", "cut"),
    ],
)
def test_a_real_model_has_all_its_work_on_the_dla(dlatool, name, shape, fits):
    path = MODELS / f"{name}.onnx"
    report = dlatool("inspect-module", path, "--shape", shape, "--format", "json").succeeded().json
    assert (report["fits"], report["dla_share"], report["risks_left"]) == (fits, 1, 0)
    assert [node["op"] for node in report["nodes"]] == [
        node.op_type for node in onnx.load(path).graph.node
    ]
    assert all(node["remedy"] for node in report["nodes"] if node["verdict"] == "refused")


@needs_real_models
def test_the_first_screen_is_the_answer(dlatool):
    screen = dlatool("inspect-module", MODELS / "yolox_nano.onnx").succeeded().stdout
    assert len(screen.splitlines()) <= 24
    for phrase in (
        *("Yes, except for its last layers", "100.0%", "Cut at", "dlatool build", "only trtexec"),
        *("window is 9; the DLA allows at most 8", "window is 13", "a chain of smaller pools"),
    ):
        assert phrase in " ".join(screen.split())


# The figures are those that torchvision publishes.
@pytest.mark.parametrize(
    ("name", "billions"), [("resnet50", 4.09), ("squeezenet", 0.35), ("shufflenet", None)]
)
def test_a_classic_classifier_fits_once_rewritten(dlatool, name, billions):
    path = LIGHT / f"light_{name}.onnx"
    report = dlatool("inspect-module", path, "--require-fit", "--format", "json").succeeded().json
    assert (report["fits"], report["dla_share"], report["cut"]) == ("rewritten", 1, [])
    assert billions in (None, round(report["multiply_adds"] / 1e9, 2))


@needs_real_models
@pytest.mark.parametrize("name", ["cudla_yolov5_qat2ptq", "mtmi_seg", "yolov3-tiny-416"])
def test_a_real_cache_shows_each_scale(dlatool, name):
    path = CACHES / f"{name}.cache"
    header, *lines = path.read_text().splitlines()
    entries = (line.rsplit(": ", 1) for line in lines)
    wanted = {tensor: np.uint32(int(bits, 16)).view(np.float32) for tensor, bits in entries}
    outcome = dlatool("inspect-module", path, "--format", "json").succeeded()
    assert (outcome.json["header"], outcome.stderr) == (header, "")
    assert {each["name"]: each["scale"] for each in outcome.json["scales"]} == wanted


def test_a_cache_that_is_cut_short_is_pointed_out(dlatool, tmp_path):
    (tmp_path / "a.cache").write_text("TRT-8502-EntropyCalibration2\nx: 3f000000\ny: 3c01")
    outcome = dlatool("inspect-module", "a.cache").succeeded()
    assert "63.5" in outcome.stdout
    assert "no usable scale for 'y'" in outcome.stderr
