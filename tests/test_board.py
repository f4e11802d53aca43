"""What only a Jetson can settle. Run it with `make test-board LOADABLE=FILE`.

It stands alone, needing only dlatool and pytest, and prints what it finds for a report.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dlatool.runtime.model import parse_model
from dlatool.runtime.runner import open_runner
from dlatool.runtime.select import blueprint_of
from dlatool.runtime.stages.stage import Target
from dlatool.tensors.layouts import describe_bindings

LOADABLE = os.environ.get("DLATOOL_TEST_LOADABLE", "")

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not LOADABLE, reason="`make test-board` runs it"),
]


def dlatool(*arguments, **options):
    command = [sys.executable, "-m", "dlatool", *map(str, arguments), "--format=json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=600, **options)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def info():
    return dlatool("info")[1]


@pytest.fixture(scope="module")
def cores(info):
    if info["board"] and info["board"]["dla_cores_fitted"] == 0:
        pytest.skip("this module has no DLA")
    assert info["dla"]["cores"], f"{info['dla']['reason']}. {info['dla']['hint']}"
    return [core["index"] for core in info["dla"]["cores"]]


@pytest.fixture(scope="module")
def model():
    with open(LOADABLE, "rb") as file:
        return parse_model(LOADABLE, file.read())


@pytest.fixture(scope="module")
def tensors(cores, model):
    """The inputs and the outputs, as cuDLA describes them."""
    with open_runner(blueprint_of(model, Target("dla"))) as runner:
        return runner.ports


def test_raw_versions_and_core_count(info):
    print(json.dumps({key: info[key] for key in ("board", "dla", "libraries")}, indent=1))
    fitted = info["board"] and info["board"]["dla_cores_fitted"]
    if fitted is None:
        pytest.skip("the module is not recognised")
    assert len(info["dla"]["cores"]) == fitted
    assert fitted or "has no DLA" in info["dla"]["reason"]


def test_each_layout_is_decoded(tensors):
    for tensor in (*tensors[0], *tensors[1]):
        print(tensor)
        assert tensor.layout in ("dla_linear", "dla_hwc4", "chw16", "chw32")
        # Stride 4 is thought to be the step between the items of a batch.
        assert tensor.strides[4] in (0, tensor.size_bytes // tensor.batch)


def test_the_offline_reader_agrees_with_cudla(tensors, model):
    assert describe_bindings(model.require_loadable()) == tensors


def test_every_core_gives_the_same_outputs(tensors, cores, tmp_path):
    random = np.random.default_rng(0)
    inputs = {
        each.name: random.integers(0, 100, each.shape)
        if each.is_integer
        else random.random(each.shape)
        for each in tensors[0]
    }
    np.savez(tmp_path / "x.npz", **inputs)
    run = ("run", LOADABLE, "--backend=dla", "-i", tmp_path / "x.npz")
    code, report = dlatool(*run, "-o", tmp_path / "y.npz")
    assert code == 0, report
    assert any(output["min"] != output["max"] for output in report["outputs"])
    for core in cores:
        assert dlatool(*run, "--core", core, "--expect", tmp_path / "y.npz", "--exact")[0] == 0


def test_a_user_outside_the_video_group_is_told(cores):
    if os.geteuid() or not os.path.exists("/dev/nvhost-ctrl-nvdla0"):
        pytest.skip("only root can become a user who is in no group")
    _, report = dlatool("info", user="nobody", group="nogroup", extra_groups=[])
    print(report["dla"], report["gpu_error"])
    assert "no permission" in report["dla"]["reason"]


def test_layer_statistics(cores):
    code, report = dlatool("bench", LOADABLE, "--backend=dla", "--layers", "--iterations=20")
    print(report.get("layers") or report["error"], report.get("dla_clock_mhz"))
    if code == 4:
        pytest.skip(report["error"]["message"])
    span = max(layer["start_ms"] + layer["duration_ms"] for layer in report["layers"])
    assert 0 < span <= report["latency_ms"]["max"]


def test_a_forced_timeout(cores):
    """Last, in case the core does not recover."""
    bench = ("bench", LOADABLE, "--backend=dla", "--iterations=3")
    if dlatool(*bench)[1]["latency_ms"]["min"] < 5:
        pytest.skip("the loadable is too quick to time out; use one that takes over 5 ms")
    code, report = dlatool(*bench, "--timeout=1ms")
    print(report)
    assert code == 6
    assert dlatool(*bench)[0] == 0
