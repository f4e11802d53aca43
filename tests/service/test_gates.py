"""For every gate on time, what is clearly slower fails and what is as fast passes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlatool.checks.options import GateOptions
from dlatool.service.bench import statistics
from dlatool.service.bench.gates import Baseline, latency_gates, throughput_gates
from dlatool.service.bench.recorder import Recorder
from tests.doubles.build import double_model, tensor
from tests.support.boards import board_tree
from tests.support.commands import DIGITS

seeds = given(st.integers(0, 2**32).map(np.random.default_rng))
QUICK = ("--warmup=0", "--iterations=12", "--format=json")
LOOSE = "--max-regression=100000%"


def measured(times):
    recorder = Recorder()
    for each in times:
        recorder.add(each)
    return statistics.latency_of(recorder), statistics.noise_of(recorder.kept)


@seeds
def test_no_spread_excuses_a_large_regression(random):
    median = 10 ** random.uniform(-2, 2)
    baseline = Baseline("base", median, median * random.choice([0, 0.01, 5]), {})
    steady = median * random.normal(1, 0.01, 300)
    growing, wild = np.linspace(0, 100 * median, 300), median * random.lognormal(0, 2, 300)
    assert latency_gates(GateOptions(), baseline, *measured(steady))[0][0].passed
    for times in (1.3 * steady, steady + growing, 1.2 * steady + wild):
        assert not latency_gates(GateOptions(), baseline, *measured(times))[0][0].passed


@seeds
def test_max_latency_and_min_throughput(random):
    times = np.sort(random.lognormal(0, 1, 101))
    latency, noise = measured(random.permutation(times))
    ranks = {"min": 0, "median": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
    for statistic, value in {
        "mean": times.mean(),
        **{k: times[at] for k, at in ranks.items()},
    }.items():
        limits = ((statistic, value * 1.001e-3), (statistic, value * 0.999e-3))
        gates, _ = latency_gates(GateOptions(max_latency=limits), None, latency, noise)
        assert [gate.passed for gate in gates] == [True, False]
    options = GateOptions(min_throughput=times[50])
    assert [throughput_gates(options, each)[0].passed for each in times[49:52]] == [
        False,
        True,
        True,
    ]


@pytest.fixture
def on_dla(board):
    entry = tensor("t", (1, 3, 2, 2), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    return lambda *options, **doubles: board("bench", "model", *QUICK, *options, **doubles)


def edit(change):
    document = json.loads(Path("base.json").read_text())
    change(document)
    Path("base.json").write_text(json.dumps(document))


def test_a_rate_that_is_not_kept_up_fails_any_latency_gate(on_dla):
    on_dla("--save-baseline=base.json").succeeded()
    edit(lambda document: document["conditions"].update(rate_hz=100))
    for gate in (("--baseline=base.json", LOOSE), ("--max-latency=max=1h",)):
        report = on_dla("--rate=100", *gate, task_us=20_000).failed(1).json
        assert "does not keep up" in report["gates"][0]["remarks"][0]


@pytest.mark.parametrize("options", ["--in-flight=16", "--iterations=3"])
def test_a_queue_inside_a_core_or_in_a_short_run_is_not_keeping_up(on_dla, options):
    on_dla("--rate=100", "--max-latency=max=1h", options, task_us=60_000).failed(1, "keep up")


def test_a_run_that_falls_behind_is_no_baseline(on_dla):
    behind = on_dla("--rate=100", "--save-baseline=base.json", task_us=20_000)
    behind.failed(1, "not saved")
    assert not os.path.exists("base.json")
    Path("base.json").write_text(behind.stdout)
    on_dla("--rate=100", "--baseline=base.json").failed(3, "fell behind")


def test_a_rate_is_kept_up_by_cores_that_each_take_longer_than_its_period(on_dla):
    options = (
        "--rate=2",
        "--iterations=4",
        "--core=all",
        "--max-latency=max=1h",
        "--min-throughput=2",
    )
    on_dla(*options, task_us=600_000).succeeded()


def test_gates_hold_for_each_core(on_dla):
    on_dla("--core=all", "--save-baseline=base.json", task_us=2000).succeeded()
    for gate in (
        ("--baseline=base.json", "--max-regression=2000%"),
        ("--max-latency=median=50ms",),
    ):
        report = on_dla("--core=all", *gate, task_us=2000, core1_us=400_000).failed(1).json
        assert [(each.get("core"), each["passed"]) for each in report["gates"]] == [
            (None, True),
            (0, True),
            (1, False),
        ]


def test_no_core_goes_untimed(on_dla, board):
    on_dla("--core=all", "--in-flight=8").failed(2, "--iterations 16 or more")
    options = ("--core=all", "--in-flight=8", "--duration=1us", "--warmup=0", "--format=json")
    report = board("bench", "model", *options).succeeded().json
    assert [core["iterations"] for core in report["cores"]] == [8, 8]


def test_min_throughput(on_dla):
    on_dla("--min-throughput=1", task_us=2000).succeeded()
    (gate,) = on_dla("--min-throughput=501", task_us=2000).failed(1).json["gates"]
    assert gate["value_per_s"] <= 500 < gate["limit_per_s"]


def test_no_baseline_comes_from_a_run_that_failed(on_dla):
    on_dla("--max-latency=min=1ms", "--save-baseline=base.json", task_us=2000).failed(
        1, "not saved"
    )
    assert not os.path.exists("base.json")


def test_another_jetpack_or_clock_is_said_beside_the_verdict(on_dla):
    def age(document):
        document["conditions"] |= {"jetpack": "6.1", "board": "Another carrier"}
        for moment in ("before", "after"):
            document["conditions"][moment]["clocks_hz"]["dla0"] = 1_600_000_000

    options = ("--sysroot", board_tree("agx-orin"))
    on_dla(*options, "--save-baseline=base.json").succeeded()
    options += ("--baseline=base.json", LOOSE)
    assert "remarks" not in on_dla(*options).succeeded().json["gates"][0]
    edit(age)
    verdict = on_dla(*options, "--format=table").succeeded().stdout.partition("PASSED")[2]
    assert "JetPack was 6.1, and is 6.2; the board was Another carrier" in verdict
    assert "the dla0 clock was 1,600 MHz, and is 1,370" in verdict


def test_a_kernels_baseline_gates_only_that_launch(board):
    def bench(*options):
        return board("bench", *options, *QUICK, libraries=("driver",))

    Path("k.cu").write_text(
        "__global__ void a(int *p, int n) {}\n__global__ void b(int *p, int n) {}"
    )
    launch = ["k.cu", "--kernel=a", "--arg=out=int32:64", "--arg=int32=64"]
    bench(*launch, "--save-baseline=base.json").succeeded()
    bench(*launch, "--baseline=base.json").succeeded()
    for other, phrase in (
        ([DIGITS / "digits.loadable", "--backend=gpu"], "was a kernel, and is a loadable"),
        ([*launch, "--kernel=b"], "the kernel was a, and is b"),
        ([*launch, "--grid=2"], "grid was"),
        ([*launch[:3], "--arg=int32=1"], "arguments was"),
    ):
        bench(*other, "--baseline=base.json").failed(4, phrase)
    # As the first release saved it.
    edit(lambda document: document["kernel"].pop("arguments"))
    bench(*launch, "--baseline=base.json").succeeded()
