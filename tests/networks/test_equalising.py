"""Equalising evens the channels' ranges, and changes no result in float."""

import os
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

import dlatool as package
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.quantisation.equalising.channel_ranges import measure_channel_ranges
from dlatool.networks.quantisation.equalising.factors import Equalisation, choose_equalisation
from dlatool.networks.quantisation.equalising.rescaling import rescale
from dlatool.networks.quantisation.equalising.ties import (
    FIXED,
    number_factors,
    possible_scale_layers,
)
from dlatool.networks.quantisation.observing import InferenceInputs
from dlatool.networks.reading import graph_of
from dlatool.service.build import fitting
from tests.networks.test_real_parser import prepared
from tests.support.onnx_models import MODELS, PHOTOS, by_onnx_runtime, needs_real_models
from tests.support.uneven_graphs import (
    CHANNELS,
    SIZES,
    STEPS,
    UnevenNet,
    noise_share,
    random_steps,
    ranges_in,
    samples,
    save_depthwise_network,
    tensors_of,
    uneven_graph,
)

INT8 = ("--int8", "-i", "x.npy")
SEEDS = range(int(os.environ.get("DLATOOL_TEST_GRAPHS", "8")))


@pytest.fixture
def build(dlatool):
    def build(*flags):
        return dlatool("build", "model.onnx", "-o", "out", "--no-compile", "--format=json", *flags)

    return build


def measured_equalisation(dla, batch):
    batches = samples(4 * batch).reshape(4, batch, *samples().shape[1:])
    inferences = [InferenceInputs({"x": x}, batch, batch) for x in batches]
    ranges = measure_channel_ranges(NodeExecutor("dla", dla), inferences, ignores_flat_ends=True)
    return choose_equalisation(dla, ranges)


def random_equalisation(dla):
    """Every scale layer that is possible, and any factors that the ties allow."""
    layers = possible_scale_layers(dla)
    numbers = number_factors(dla, layers)
    values = 10 ** np.random.default_rng(0).uniform(-2, 2, max(map(max, numbers.values())) + 1)
    values[FIXED] = 1
    return Equalisation({n: values[each] for n, each in numbers.items() if each.any()}, layers)


def check_is_exact(original, batch=1):
    """On an input like the samples, and on one a hundred times as large."""
    dla = graph_of("dla", prepared(original))
    assert set(dla.outputs) == {"y", "early"}
    inputs = [samples(batch, seed=2) * np.float32(size) for size in (1, 100)]
    expected = [by_onnx_runtime(original, x=x) for x in inputs]
    for equalisation in (measured_equalisation(dla, batch), random_equalisation(dla)):
        assert equalisation.factors
        result = rescale(dla, equalisation)
        model = result.model_of(result.nodes, result.inputs, result.outputs)
        for x, outputs in zip(inputs, expected, strict=True):
            for name, actual in by_onnx_runtime(model, x=x).items():
                peaks = np.abs(outputs[name]).max(axis=(0, 2, 3), keepdims=True)
                assert (np.abs(actual - outputs[name]) <= 1e-3 * peaks).all(), name


@pytest.mark.parametrize("step", [*STEPS])
def test_each_kind_of_tie_is_exact(step):
    check_is_exact(uneven_graph([step]))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_is_exact(seed):
    batch = 1 + seed % 3
    check_is_exact(uneven_graph(random_steps(seed), seed, batch), batch)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_random_graph_builds_and_passes_its_check(build, dlatool, seed):
    onnx.save(uneven_graph(random_steps(seed), seed, batch=1 + seed % 3), "model.onnx")
    np.save("x.npy", samples(7))
    report = build(*INT8, f"--jetpack={5 + seed % 3}").succeeded().json
    assert report["equalised"] and report["max_error_share"] < 1e-4
    assert dlatool(*shlex.split(report["check_command"])[1:], "--format=json").json["passed"]


def unevenness(values):
    peaks = np.abs(values).max(axis=(0, 2, 3))
    return peaks.max() / peaks.min()


def noise_of_the_folder(x):
    with package.load("out") as model:
        return noise_share(model.run(x)["y"], tensors_of("model.onnx", x)["y"])


@pytest.mark.parametrize(
    "step",
    ["LeakyRelu", "PRelu", "Abs", "SiLU", "HardSwish", "AveragePool", "linear Resize"],
)
def test_the_channels_that_a_conv_reads_become_even(build, step):
    net = UnevenNet(14)
    x = STEPS[step](net, net.stem(SIZES))
    net.save(net.layer(net.layer(x, SIZES, name="reader"), output="y"))
    np.save("x.npy", samples())
    build(*INT8).succeeded()
    nodes = onnx.load("out/dla.onnx").graph.node
    (read,) = (node.input[0] for node in nodes if node.name == "reader")
    assert unevenness(tensors_of("model.onnx", samples())[x]) > 100
    assert unevenness(tensors_of("out/dla.onnx", samples())[read]) < 8


@pytest.mark.parametrize("jetpack", [5, 6, 7])
def test_a_depthwise_network_stays_in_int8_only_if_equalised(build, jetpack):
    save_depthwise_network()
    flags, unseen = (*INT8, f"--jetpack={jetpack}"), samples(seed=2)
    report = build(*flags).succeeded().json
    assert (report["fp16_nodes"], report["equalised"] >= 4) == ([], True)
    assert noise_of_the_folder(unseen) < 0.01

    mended = build(*flags, "--no-equalise").succeeded().json
    assert mended["fp16_share"] > 0.5 and mended["equalised"] == 0


def test_only_a_silu_with_uneven_channels_gets_a_scale_layer(build):
    net = UnevenNet()
    even = net.stem()
    uneven = net.layer(net.silu(even), 1, SIZES)
    net.save(net.layer(net.layer(net.silu(uneven), SIZES), output="y"))
    np.save("x.npy", samples())
    assert build(*INT8).succeeded().json["fp16_nodes"] == []
    nodes = onnx.load("out/dla.onnx").graph.node
    scaled = [node.input[0] for node in nodes if node.op_type == "BatchNormalization"]
    assert scaled == [f"{uneven}__equalised"]
    assert noise_of_the_folder(samples(seed=2)) < 0.03


def test_dead_and_constant_channels_leave_the_others_their_steps(build):
    net = UnevenNet()
    sizes = np.array([0, 0, 0, *SIZES[3:]])
    weights = net.filters(CHANNELS, 3, 3) * sizes.reshape(-1, 1, 1, 1)
    x = net.node("Conv", net.input([1, 3, 8, 8]), weights, [0, 30.0, -30, 0, 0, 0, 0, 0])
    x = net.layer(net.node("Relu", x), [1, 30, 30, *SIZES[3:]])
    net.save(net.layer(x, output="y"))
    np.save("x.npy", samples())
    assert build(*INT8).succeeded().json["fp16_nodes"] == []
    assert noise_of_the_folder(samples(seed=2)) < 0.01


@pytest.mark.parametrize("jetpack", [6, 7])
def test_a_model_in_fp16_is_equalised(build, jetpack):
    model = onnx.load(save_depthwise_network())
    for constant in model.graph.initializer:
        halves = numpy_helper.to_array(constant).astype("f2")
        constant.CopyFrom(numpy_helper.from_array(halves, constant.name))
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, "model.onnx")
    report = build(*INT8, f"--jetpack={jetpack}").succeeded().json
    assert (report["fp16_nodes"], report["equalised"] >= 4) == ([], True)
    x = samples(seed=2).astype("f2")
    with package.load("out") as folder:
        expected = tensors_of("model.onnx", x)["y"].astype("f4")
        assert noise_share(folder.run(x)["y"], expected) < 0.01


def test_the_repeats_that_fill_a_batch_change_no_factor(build):
    ranges = []
    for batch in (1, 3):
        save_depthwise_network(batch)
        build(*INT8, "--method=minmax").succeeded()
        ranges.append(ranges_in())
    assert ranges[1] == pytest.approx(ranges[0], rel=1e-4)


@pytest.mark.parametrize("channel", [0, -1], ids=["smallest", "largest"])
def test_a_wrong_factor_fails_the_verification(build, monkeypatch, channel):
    def choose_wrongly(graph, ranges):
        equalisation = choose_equalisation(graph, ranges)
        # The Relu that writes this passes on its input's factors, whatever is recorded for it.
        equalisation.factors["t1"][channel] *= 1.1
        return equalisation

    save_depthwise_network()
    monkeypatch.setattr(fitting, "choose_equalisation", choose_wrongly)
    build(*INT8).failed(5, "differs from model.onnx", "'t1'")
    assert not Path("out").exists()


def test_what_a_relu_drops_is_not_amplified_beyond_fp16(build):
    save_depthwise_network()
    net = UnevenNet()
    filters = net.filters(8, 3, 3) * np.reshape([1] + [800] * 7, (-1, 1, 1, 1))
    x = net.node("Conv", net.input([1, 3, 8, 8]), filters, [-500.0] + [0] * 7)
    net.save(net.layer(net.layer(net.node("Relu", x), 800), output="y"))
    assert build(*INT8, "--jetpack=7").succeeded().json["equalised"]


@pytest.mark.parametrize("method", ["auto", "mse", "entropy", "minmax", "percentile"])
def test_every_method_equalises_and_is_reported(build, method):
    save_depthwise_network()
    report = build(*INT8, *[f"--method={method}"] * (method != "auto")).succeeded().json
    renamed = [name for name in tensors_of("out/dla.onnx", samples(1)) if "__equalised" in name]
    assert (report["method"], report["equalised"]) == (method, len(renamed))
    assert len(renamed) >= 4


def test_a_folders_cache_is_refused_for_the_original(build, dlatool):
    save_depthwise_network()
    build(*INT8).succeeded()
    Path("out").rename("first")
    cache = ("--calib", "first/scales.cache", "-i", "x.npy")
    dlatool("run", "model.onnx", *cache).failed(3, "has no scale for")
    build("--int8", *cache).failed(3, "has no scale for")


def test_a_folders_cache_that_covers_most_of_the_original_gives_no_wrong_scale(build, dlatool):
    net = UnevenNet()
    x = net.layer(net.node("Tanh", net.stem()), window=5)
    x = net.layer(net.node("Tanh", x), 1, SIZES, group=CHANNELS)
    x = net.layer(x, SIZES, group=CHANNELS)
    net.save(net.layer(net.node("Tanh", x), output="y"))
    np.save("x.npy", samples())
    assert build(*INT8).succeeded().json["equalised"] == 1
    outcome = dlatool("run", "model.onnx", "--calib=out/scales.cache", "-i", "x.npy", "-o", "y.npy")
    assert "has no scale for" in outcome.succeeded().stderr
    assert noise_share(np.load("y.npy"), tensors_of("model.onnx", samples())["y"]) < 0.01


@needs_real_models
def test_a_few_photos_do_not_clip_what_they_lack(dlatool):
    """The four photos have one large face between them. The crowd has fifteen small ones."""
    face = Image.open(PHOTOS / "astronaut.jpg").crop((150, 30, 310, 210)).resize((64, 72))
    crowd = Image.new("RGB", (320, 240), "grey")
    for index in range(15):
        crowd.paste(face, (index % 5 * 64, index // 5 * 80))
    crowd.save("crowd.png")
    model = MODELS / "ultraface-slim-320.onnx"
    flags = ("-i", PHOTOS, "--resize", "--mean=127", "--std=128", "--no-compile")
    dlatool("build", model, "-o", "out", "--int8", *flags).succeeded()
    check = ("-i", "crowd.png", "--expect", model, "--min-cosine=0.99", "--format=json")
    comparisons = dlatool("run", "out", *check).succeeded().json["comparisons"]
    assert min(comparison["signal_kept"] for comparison in comparisons) > 0.9
