"""Which layers and outputs a calibrated build leaves in fp16, and compiling the result."""

import shlex

import numpy as np
import onnx
import pytest
import yaml

import dlatool as package
from dlatool.networks.quantisation.fp16_search import Fp16Search
from dlatool.networks.reading import graph_of
from dlatool.service.build import compiling
from tests.doubles import trtexec as double
from tests.networks.test_real_parser import check_int8, check_layers
from tests.support.onnx_models import Net
from tests.support.tensorrt_parser import Parser, needs_tensorrt
from tests.support.uneven_graphs import (
    CHANNELS,
    SIZES,
    STEPS,
    UnevenNet,
    noise_share,
    ranges_in,
    samples,
    tensors_of,
)

INT8 = {"output": "out", "no_compile": True, "int8": True, "input": "x.npy"}
RELEASES = {5: "8.5-patched", 6: "10.3", 7: "11.4"}


def search_between(first_side, second_side, sensitivities):
    """`first` and `second` are each between two convolutions, on maps of these sides."""
    net, ends = Net(), []
    for name, side in (("first", first_side), ("second", second_side)):
        x = net.conv(net.input([1, 64, side, side], f"{name}_in"), 64, 64, 3, output=name)
        ends.append(net.conv(x, 64, 64, 3))
    return Fp16Search(graph_of("dla", net.model(*ends)), sensitivities, [])


@pytest.mark.parametrize(("sides", "cheaper"), [((8, 128), "first"), ((128, 8), "second")])
def test_of_two_tensors_that_would_do_the_faster_goes_to_fp16(sides, cheaper):
    sensitivities = {"first": 2.0, "second": 2.0} | {cheaper: 1.0}
    search = search_between(*sides, sensitivities)
    assert search.extend_until_enough([], bool) == [cheaper]


def test_a_cheap_tensor_that_does_not_suffice_goes_back_to_int8():
    def is_enough(names):
        return "second" in names

    search = search_between(8, 128, {"first": 1.0, "second": 1.0})
    chosen = search.extend_until_enough([], is_enough)
    assert (chosen, search.drop_needless(chosen, is_enough)) == (["first", "second"], ["second"])


def add_offset(net, x, size, name):
    """Two layers between which the signal rides on an offset, which no factor can take away."""
    eye = np.eye(CHANNELS)[..., None, None]
    x = net.node("Conv", x, eye, [size] * CHANNELS, name=f"{name}_up")
    return net.node("Conv", x, eye, [-size] * CHANNELS, name=f"{name}_down")


@pytest.mark.parametrize("jetpack", RELEASES)
def test_a_build_that_is_short_of_the_floor_is_mended_with_the_layers_at_fault(jetpack):
    net = UnevenNet()
    x = add_offset(net, net.layer(net.stem()), 150.0, "offset")
    net.save(net.layer(net.layer(x), output="y"))
    np.save("x.npy", samples())
    report = package.build("model.onnx", jetpack=jetpack, **INT8)
    assert (report.passed, report.fp16_nodes) == (True, ["offset_up", "offset_down"])
    x = samples(seed=2)
    with package.load("out") as model:
        assert noise_share(model.run(x)["y"], tensors_of("model.onnx", x)["y"]) < 0.1


def save_with_head(head, shrinking=60):
    """A body with both kinds of scale layer, and a last Conv that takes much of the time."""
    net = UnevenNet(14)
    x = net.silu(net.stem(SIZES, side=32))
    x = net.layer(STEPS["squeeze-and-excite"](net, x), SIZES, SIZES)
    x = net.layer(net.node("HardSwish", x), SIZES)
    weights, bias = net.filters(1, CHANNELS, 3) + 0.2 * net.filters(32, CHANNELS, 3), np.zeros(32)
    if head == "fp16":
        # An output's channels cannot be equalised, and this one would get a step or two.
        weights[0] /= shrinking
    if head == "Sigmoid":
        # These scores are too low for int8, and their logits are not.
        bias -= 3
        weights *= 3
    x = net.node("Conv", x, weights, bias, name="last", output="sums" if head == "Sigmoid" else "y")
    if head == "Sigmoid":
        x = net.node("Sigmoid", x, name="gate", output="y")
    np.save("x.npy", samples(8, side=32))
    return net.save(x)


FP16_LAYERS = {"fp16": ["last"], "int8": [], "Sigmoid": ["gate"]}


@pytest.fixture(scope="module")
def parser():
    parser = Parser()
    yield parser
    parser.close()


@pytest.fixture(scope="module", params=[(h, j) for h in FP16_LAYERS for j in RELEASES], ids=str)
def built(request, tmp_path_factory):
    """The kind of head, the report and the place of a prepared folder."""
    head, jetpack = request.param
    place = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(place)
        return head, package.build(save_with_head(head), jetpack=jetpack, **INT8), place


def test_outputs_are_int8_only_where_that_loses_nothing(built):
    head, report, place = built
    assert report.equalised and report.fp16_io_nodes == FP16_LAYERS[head]
    x = samples(4, side=32, seed=2)
    with package.load(place / "out") as model:
        expected = tensors_of(str(place / "model.onnx"), x)["y"]
        assert noise_share(model.run(x)["y"], expected) < 0.05


def test_an_output_stays_in_fp16_for_a_channel_that_int8_would_erase():
    assert package.build(save_with_head("fp16", shrinking=1000), **INT8).fp16_io_nodes == ["last"]


@needs_tensorrt
def test_nvidias_parser_takes_an_equalised_build(built, parser):
    _, report, place = built
    model = onnx.load(place / "out/dla.onnx")
    layers = check_layers(parser, model, takes_constants=report.jetpack == 7)
    assert any(layer.kind == "SCALE" for layer in layers)
    if report.jetpack == 7:
        assert parser.builds(model.SerializeToString())
    else:
        stage = yaml.safe_load((place / "out/pipeline.yaml").read_text())["stages"][0]
        check_int8(layers, ranges_in(place / "out/scales.cache"), stage.get("fp16-nodes", []))


def test_the_compiled_formats_are_those_that_were_simulated(built, dlatool, monkeypatch):
    head, report, place = built
    release = RELEASES[report.jetpack]
    trtexec = double.install("bin", release)
    monkeypatch.setattr(
        compiling,
        "run_trtexec",
        lambda command, _: double.run_in_this_process(release, command[1:]),
    )
    compiled = package.build(place / "out", output="compiled", trtexec=trtexec)
    loadable = dlatool("inspect-module", "compiled/model.loadable", "--format=json").json
    with package.load(place / "out") as model:
        y = model.run(samples(2, side=32))["y"]
    is_int8 = head == "int8" and report.jetpack < 7
    assert [each["dtype"] for each in loadable["outputs"]] == ["int8" if is_int8 else "float16"]
    assert (np.abs(y).max() < 129 * np.diff(np.unique(y)).min()) == is_int8
    words = dict(word.partition("=")[::2] for word in shlex.split(compiled.command))
    if report.jetpack < 7:
        pins = filter(None, words.get("--layerPrecisions", "").split(","))
        simulated = yaml.safe_load((place / "out/pipeline.yaml").read_text())["stages"][0]
        assert {pin.removesuffix(":fp16") for pin in pins} == set(simulated.get("fp16-nodes", []))
