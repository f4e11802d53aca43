import hashlib
import struct
from pathlib import Path

import pytest

from nvdla_writer import Network
from tests.doubles.build import tensor, tensorrt_like
from tests.support.commands import DIGITS


def test_an_open_loadable(dlatool):
    path = DIGITS / "digits.loadable"
    report = dlatool("inspect-module", path, "--format", "json").succeeded().json
    assert report["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert report["inputs"] == [
        {
            "name": "image",
            "shape": [1, 1, 8, 8],
            "dtype": "int8",
            "layout": "chw32",
            "size_bytes": 2048,
            "padding_bytes": 2048 - 64,
            "strides": [1, 256, 2048, 0, 0, 0, 0, 0],
            "scale": None,
        }
    ]
    assert report["memory"]["weight_bytes"] == 32 * 9 + 32 * 2 + 10 * 512 + 10 * 2
    assert [task["kind"] for task in report["tasks"]] == ["dla", "cpu"]
    assert [layer["multiply_adds"] for layer in report["layers"]] == [64 * 32 * 9, 0, 0, 5120, 0, 0]
    assert "cpu" in report["backends"]


def test_layers_are_in_the_table_on_request(dlatool):
    path = DIGITS / "digits.loadable"
    assert "softmax" not in dlatool("inspect-module", path).stdout
    assert "softmax" in dlatool("inspect-module", path, "--layers").stdout


@pytest.mark.parametrize(("compiler", "version"), [((3, 13, 0), "3.13.0"), ((3, 16, 0), "3.16.0")])
def test_a_synthetic_tensorrt_loadable(dlatool, compiler, version):
    inputs = [tensor("images", (1, 3, 8, 8), "int8", "dla_hwc4")]
    outputs = [tensor("boxes", (1, 32, 7, 7), "float16", "chw16")]
    names = ["/conv1+/relu", "[Unnamed RUBIK layer rubikReformat-0]", "n" * 256]
    records = [names[0], *names, "", names[0]]
    Path("model").write_bytes(tensorrt_like(inputs, outputs, records, compiler))
    report = dlatool("inspect-module", "model", "--format", "json").succeeded().json
    assert (report["version"], report["compiler_version"]) == ("0.9.0", version)
    assert report["backends"] == ["dla"]
    assert (report["outputs"][0]["name"], report["outputs"][0]["size_bytes"]) == ("boxes", 3136)
    assert report["memory"]["sram_bytes"] == 1024
    assert report["memory"]["pool_bytes"] == {"sram": 1024, "local_dram": 0, "global_dram": 4224}
    assert [layer["name"] for layer in report["layers"]] == names
    assert names[1] in dlatool("inspect-module", "model", "--layers").stdout


def test_statistics_that_claim_more_records_than_they_hold_name_no_layer(dlatool):
    entry = tensor("x", (1, 1, 1, 1), "float16", "dla_linear")
    data = tensorrt_like([entry], [entry], ["conv"])
    header = struct.pack("<3I", 1, 0x100, 0x101)
    Path("model").write_bytes(data.replace(header, b"\2" + header[1:]))
    assert dlatool("inspect-module", "model", "--format=json").succeeded().json["layers"] is None


def test_no_tag_and_an_unknown_version(dlatool):
    network = Network()
    network.output("y", network.sdp(network.input("x", (1, 1, 1), "int8")))
    network.container.tagged, network.container.version = False, (9, 9, 9)
    Path("model").write_bytes(network.to_bytes())
    assert dlatool("inspect-module", "model", "--format", "json").json["version"] == "9.9.9"
