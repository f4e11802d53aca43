"""Networks outside the corpus, against the oracle."""

from dataclasses import replace

import numpy as np
import pytest

from nvdla_writer import Network, Stage
from tests.support import oracle, random_layers
from tests.support.networks import emulate, random_array


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    def run(network, *arrays, **target):
        loadable = network if isinstance(network, bytes) else network.to_bytes()
        return emulate(loadable, *arrays, backend=request.param, **target)

    return run


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize("kind", random_layers.KINDS)
def test_random_layers(run, kind, seed):
    loadable, inputs, expected = kind(seed)
    np.testing.assert_array_equal(run(loadable, *inputs), expected, strict=True)


def test_ties_round_away_from_zero(run):
    network = Network()
    network.output("y", network.sdp(network.input("x", (6, 1, 1), "int8"), converter=(0, 1, 1)))
    x = np.array([-5, -3, -1, 1, 3, 5], np.int8).reshape(1, 6, 1, 1)
    assert run(network, x).ravel().tolist() == [-3, -2, -1, 1, 2, 3]


def test_sums_past_float32_stay_exact(run):
    # 2049 * 127 * 127 is odd and over 2**24, so float32 cannot hold it.
    network = Network()
    sums = network.conv(
        network.input("x", (2049, 1, 1), "int8"), np.full((1, 2049, 1, 1), 127, np.int8)
    )
    network.output("y", network.sdp(sums, converter=(2049 * 127 * 127 - 7, 1, 0)))
    assert run(network, np.full((1, 2049, 1, 1), 127, np.int8)).item() == 7


def test_products_past_float64_stay_exact(run, random):
    network = Network()
    stages = (Stage(multiplier=32767), Stage(alu=1), Stage(multiplier=2**31 - 1, right_shift=31))
    x = random_array(random, (1, 64, 4, 4), "int16")
    network.output("y", network.sdp(network.input("x", (64, 4, 4), "int16"), *stages, (0, 3, 17)))
    values = oracle.y_stage(oracle.x_stage(oracle.x_stage(x, stages[0]), stages[1]), stages[2])
    np.testing.assert_array_equal(run(network, x), oracle.convert(values, (0, 3, 17), "int16"))


@pytest.mark.parametrize("channels", [3, 40, 64])
def test_fp16_convolution_is_within_a_unit_in_the_last_place(run, random, channels):
    x = np.abs(random_array(random, (2, channels, 9, 7), "float16"))
    weights = np.abs(random_array(random, (21, channels, 3, 2), "float16"))
    bias = np.abs(random_array(random, 21, "float16"))
    network = Network()
    sums = network.conv(network.input("x", x.shape[1:], "float16"), weights, padding=(1, 1, 0, 1))
    network.output("y", network.sdp(sums, Stage(alu=bias), Stage(multiplier=0.5)))
    expected = (oracle.conv(x, weights, padding=(1, 1, 0, 1)) + bias[:, None, None]) * 0.5
    np.testing.assert_allclose(run(network, x), expected, rtol=2**-10)


def test_fp16_saturates_and_passes_nan(run):
    network = Network()
    network.output(
        "y", network.sdp(network.input("x", (3, 1, 1), "float16"), Stage(multiplier=4.0))
    )
    x = np.array([60000, -60000, np.nan], np.float16).reshape(1, 3, 1, 1)
    np.testing.assert_array_equal(run(network, x).ravel(), [65504, -65504, np.nan])


@pytest.mark.parametrize("second_top", [0, 1])
def test_row_slices_are_joined_only_where_that_is_the_same(run, random, second_top):
    x, weights = (
        random_array(random, (2, 40, 10, 6), "int8"),
        random_array(random, (35, 40, 3, 3), "int8"),
    )
    network = Network()
    source, result = network.input("x", (40, 10, 6), "int8"), network.feature((35, 10, 6), "int8")
    stored, expected = network.store(weights), []
    slices = [
        ((0, 5), (1, 0, 1, 1), (0, 4)),
        ((3 + second_top, 10), (second_top, 1, 1, 1), (4, 10)),
    ]
    for rows, padding, into in slices:
        sums = network.conv(source.rows(*rows), weights, padding=padding, weights_in=stored)
        network.sdp(sums, converter=(0, 1, 11), into=result.rows(*into))
        expected.append(oracle.conv(x[:, :, slice(*rows)], weights, padding=padding))
    network.output("y", result)
    whole = oracle.convert(np.concatenate(expected, axis=2), (0, 1, 11), "int8")
    np.testing.assert_array_equal(run(network, x), whole)


def test_concatenation_leaves_zeros_in_unused_lanes(run, random):
    a, b = random_array(random, (2, 20, 3, 5), "int8"), random_array(random, (2, 9, 3, 5), "int8")
    network = Network()
    joined = network.feature((41, 3, 5), "int8", line_gap=64)
    network.sdp(network.input("a", (20, 3, 5), "int8"), into=joined.surfaces(0, 20))
    network.sdp(network.input("b", (9, 3, 5), "int8"), into=joined.surfaces(1, 9))
    network.output("y", network.pool(joined, "max", (1, 1), (1, 1)))
    expected = np.concatenate([a, np.zeros((2, 12, 3, 5), np.int8), b], axis=1)
    np.testing.assert_array_equal(run(network, a, b), expected)


def test_a_later_write_hides_part_of_an_earlier_one(run, random):
    a, b = random_array(random, (1, 33, 6, 2), "int8"), random_array(random, (1, 33, 2, 2), "int8")
    network = Network()
    shared = network.sdp(network.input("a", (33, 6, 2), "int8"))
    network.sdp(network.input("b", (33, 2, 2), "int8"), into=shared.rows(1, 3))
    network.output("y", network.sdp(shared.rows(2, 6)))
    np.testing.assert_array_equal(run(network, a, b), np.concatenate([b[:, :, 1:], a[:, :, 3:]], 2))


def test_memory_can_be_read_in_another_shape(run, random):
    x = random_array(random, (2, 32, 4, 6), "int8")
    network = Network()
    written = network.sdp(network.input("x", (32, 4, 6), "int8"))
    network.output("y", network.sdp(replace(written, shape=(32, 2, 12), line=12 * 32)))
    np.testing.assert_array_equal(run(network, x), x.reshape(2, 32, 2, 12))


def test_weights_and_data_staged_in_sram(run, random):
    x, weights = (
        random_array(random, (2, 32, 4, 4), "int8"),
        random_array(random, (8, 32, 1, 1), "int8"),
    )
    network = Network()
    source, staged = (
        network.input("x", (32, 4, 4), "int8"),
        network.feature((32, 4, 4), "int8", sram=True),
    )
    sram = network.container.memory(256, sram=True)
    network.copy(network.store(weights), sram, line_bytes=64, lines=4)
    network.copy(source.memory, staged.memory, line_bytes=128, lines=4)
    network.output(
        "y", network.sdp(network.conv(staged, weights, weights_in=sram), converter=(0, 1, 9))
    )
    np.testing.assert_array_equal(
        run(network, x), oracle.convert(oracle.conv(x, weights), (0, 1, 9), "int8")
    )


def test_contract(run, random):
    x = random_array(random, (2, 6 * 32, 2, 3), "int8")
    network = Network()
    network.output("y", network.contract(network.input("x", x.shape[1:], "int8"), 20, (2, 3)))
    y = run(network, x)
    for j, i in np.ndindex(2, 3):
        np.testing.assert_array_equal(y[:, :, j::2, i::3], x[:, (j * 3 + i) * 32 :][:, :20])


def test_power_warns_that_it_is_unconfirmed(run, caplog):
    network = Network()
    network.output(
        "y", network.cpu_task(network.input("x", (2, 1, 1), "int8"), 0, (0.5, 2), (2, 3, 1))
    )
    # (1 + 3 * 0.5 * x) ** 2 / 2, cut toward zero
    assert run(network, np.array([3, -7], np.int8).reshape(1, 2, 1, 1)).ravel().tolist() == [15, 45]
    assert "no hardware result confirms" in caplog.text


def test_log_gives_the_results_of_onncs_tutorial(run):
    network = Network()
    x = np.array([0, 2, 34, 1, -1, np.inf], np.float16).reshape(1, 1, 2, 3)
    network.output(
        "y", network.cpu_task(network.input("x", x.shape[1:], "float16"), 2, (1, 1), (0, 0, 0))
    )
    found = [f"{each:g}" for each in run(network, x).ravel().tolist()]
    assert found == ["-inf", "0.693359", "3.52539", "0", "nan", "inf"]


def test_hardware_that_cannot_be_detected_can_be_named(run, random):
    x, weights = (
        random_array(random, (1, 40, 3, 3), "int8"),
        random_array(random, (20, 40, 2, 2), "int8"),
    )
    network = Network("nv_medium_512")
    sums = network.conv(network.input("x", (40, 3, 3), "int8"), weights)
    network.output("y", network.sdp(sums, converter=(0, 1, 11)))
    expected = oracle.convert(oracle.conv(x, weights), (0, 1, 11), "int8")
    np.testing.assert_array_equal(run(network, x, nvdla_config="nv_medium_512"), expected)
