import os
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.commands import DIGITS
from tests.support.networks import write_identity

CLASSIFY = ("run", DIGITS / "digits.loadable", "--calib", DIGITS / "digits.cache")
X = np.array([5, -3, 9, 9], np.int8).reshape(1, 4, 1, 1)


@pytest.fixture
def run(dlatool):
    def run(*options, names=("x",)):
        np.save("x.npy", X)
        inputs = [f"--input={name}=x.npy" for name in names]
        return dlatool("run", write_identity((4, 1, 1), names=names), *inputs, *options)

    return run


def test_the_example_reads_held_out_handwriting(dlatool):
    outcome = dlatool(*CLASSIFY, "-i", DIGITS / "images.npy", "--top", 1, "--format", "json")
    found = [ranking["classes"][0] for ranking in outcome.json["outputs"][0]["top"]]
    assert np.mean(found == np.loadtxt(DIGITS / "labels.txt")) >= 0.97


def test_the_report(run):
    report = run("--top", 3, "--format", "json").succeeded().json
    assert report["schema_version"] == 1
    assert (
        report["inputs"][0].items() >= {"name": "x", "shape": [1, 4, 1, 1], "dtype": "int8"}.items()
    )
    output = report["outputs"][0]
    assert (output["name"], output["min"], output["max"], output["mean"]) == ("x_out", -3, 9, 5)
    assert output["top"] == [{"classes": [2, 3, 0], "scores": [9, 9, 5]}]
    assert yaml.safe_load(run("--top", 3, "--format", "yaml").stdout) == report


def test_nan_is_null(dlatool):
    np.save("x.npy", [np.nan])
    outcome = dlatool(
        "run", write_identity((1, 1, 1), "float16"), "-i", "x.npy", "--format", "json"
    )
    assert outcome.json["outputs"][0]["mean"] is None


def test_names_stay_text(run):
    table = run(names=["[bold]{Node[/a]}\x1b[2J:smile:"]).succeeded().stdout
    assert "[bold]{Node[/a]}\\x1b[2J:smile:_out" in table


def test_a_folder_gets_safe_and_distinct_files(run):
    run("-o", "out/", names=["../a/b", "a:b", "A b"]).succeeded()
    assert sorted(os.listdir("out")) == ["A_b_out-3.npy", "a_b_out-2.npy", "a_b_out.npy"]


def test_outputs_have_the_umasks_permissions(run):
    before = os.umask(0o027)
    try:
        run("-o", "y.npy").succeeded()
    finally:
        os.umask(before)
    assert os.stat("y.npy").st_mode & 0o777 == 0o640


def test_bad_destinations(run):
    run("-o", "x.npy").failed(2, "would overwrite the input")
    os.symlink("x.npy", "link.npy")
    run("-o", "link.npy").failed(2, "would overwrite the input")
    run("-o", "y.txt").failed(2, ".npz")
    run("-o", "y.npy", names=["a", "b"]).failed(2, "one array")
    run("-o", "absent/y.npy").failed(3, "no folder")
    run("-o", "x.npy/out/").failed(3, "no folder")


def test_a_failure_leaves_old_outputs_alone(dlatool):
    late_nan = np.zeros((2000, 1))
    late_nan[-1] = np.nan
    np.save("x.npy", late_nan)
    Path("y.npy").write_text("old")
    options = ("--scale", 1, "-o", "y.npy", "--dump-layers", "layers")
    dlatool("run", write_identity((1, 1, 1)), "-i", "x.npy", *options).failed(3, "NaN")
    assert Path("y.npy").read_text() == "old"
    assert os.listdir("layers") == []


def test_every_layer_is_dumped_under_its_name(dlatool):
    dlatool(*CLASSIFY, "-i", DIGITS / "images.npy", "--dump-layers", "layers").succeeded()
    layers = dlatool("inspect-module", DIGITS / "digits.loadable", "--format", "json").json[
        "layers"
    ]
    dumped = {path.stem: np.load(path) for path in Path("layers").iterdir()}
    assert {name: list(array.shape) for name, array in dumped.items()} == {
        layer["name"]: [200, *layer["output_shape"]] for layer in layers
    }
    pooled = dumped["001-sdp"].reshape(200, 32, 4, 2, 4, 2).max(axis=(3, 5))
    np.testing.assert_array_equal(dumped["002-pdp"], pooled)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"ptrt" + bytes(60), "dlatool build"),
        (b"\2\0\0\0{}ftrt" + bytes(60), "TensorRT engine"),
        (b"\x08\x08\x12\x07pytorch", "ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "empty"),
        (b"\x93NUMPY", "NumPy array"),
    ],
)
@pytest.mark.parametrize("command", ["run", "inspect-module"])
def test_a_wrong_kind_of_model_is_named(dlatool, command, data, phrase):
    Path("model.loadable").write_bytes(data)
    dlatool(command, "model.loadable").failed(3, "model.loadable", phrase)


def test_a_model_past_the_size_limit(dlatool):
    with open("model", "wb") as file:
        file.truncate(3 << 30)
    dlatool("run", "model").failed(3, "limit of 2,048 MiB")


def test_inputs_are_protected_however_they_are_named(run, dlatool, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save("gold.npy", X)
    run("--expect=x_out=~/gold.npy", "-o", "gold.npy").failed(2, "would overwrite")
    os.mkdir("set")
    Path("set/a.png").write_bytes((DIGITS / "seven.png").read_bytes())
    dlatool("bench", *CLASSIFY[1:], "-i", "set", "--export-samples", "set/a.png").failed(
        2, "would overwrite"
    )
