"""Fits the constants of the speed estimate to published latencies, and measures its error.

python benchmarks/latency_estimate.py [--rows]

Each network of published_latencies.csv is rebuilt as ONNX, and divided as `build` divides it. The
set "fit" is NVIDIA's figures, and each of its networks is scored by a fit that leaves it out. The
other sets are never fitted. It fails if the median misses its target, or if dlatool's
constants are not those that it finds.
"""

import argparse
import csv
import functools
import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from published_networks import published_network

from dlatool.networks.building.parts import parts_of
from dlatool.networks.graph import Node
from dlatool.networks.names import users_name
from dlatool.networks.partition import partition
from dlatool.networks.reading import graph_of
from dlatool.networks.speed import timing
from dlatool.networks.speed.latency import LatencyModel
from dlatool.networks.speed.timing import Passes, Rates
from dlatool.networks.target import choose_target
from dlatool.service.estimate.report import FP16_RANGE, INT8_RANGE

TARGET_MEDIAN = 0.15
FIT = "fit"
LEFT_OUT = "left out of the fit"

# Where the fit starts. The last is the gain from 2:4 sparsity, which only this benchmark needs.
PRIOR = (*Rates(0.9, 256, 32, 40, 2000), 1.7)
PULL_TO_THE_PRIOR = 0.05
FIT_STEPS = 60
NUDGE = 1e-3
# Sparsity needs more input channels than this. It stores half of the weights, and their places.
MAX_DENSE_CHANNELS = 64
SPARSE_WEIGHTS_SAVED = 0.375


class Figure(NamedTuple):
    """A published latency, beside the passes of its rebuilt network."""

    row: dict[str, str]
    passes: Passes
    batch_size: int
    sparse_weights: np.ndarray  # of each pass; 0 for a dense one

    @property
    def network(self) -> str:
        return self.row["network"]

    @property
    def published_ms(self) -> float:
        return float(self.row["latency_ms"])

    def estimate_ms(self, constants: Sequence[float]) -> float:
        *rates, sparse_gain = constants
        gains = np.where(self.sparse_weights, sparse_gain, 1)
        passes = self.passes._replace(
            multiply_adds=self.passes.multiply_adds / gains,
            dram_bytes=self.passes.dram_bytes - SPARSE_WEIGHTS_SAVED * self.sparse_weights,
        )
        clock = float(self.row["dla_mhz"])
        memory_clock = float(self.row["memory_mhz"])
        times = timing.pass_milliseconds(passes, clock, Rates(*rates), memory_clock)
        if self.row["layer"]:
            return float(times.sum())
        return timing.task_milliseconds(times, self.batch_size)


class Score(NamedTuple):
    """A figure, and its estimate from a fit that did not see its network."""

    figure: Figure
    estimate_ms: float

    @property
    def error(self) -> float:
        return self.estimate_ms / self.figure.published_ms - 1


@functools.lru_cache(maxsize=1)
def model_of(network: str, shape: str) -> tuple[LatencyModel, list[int]]:
    """Model a network's DLA part, and count the weights of each node that could be sparse."""
    onnx_model = published_network(network, [int(length) for length in shape.split("x")])
    divided = partition(graph_of(network, onnx_model), choose_target("orin", 6))
    if divided.fits not in ("as_is", "rewritten"):
        sys.exit(f"{network} does not fit the DLA whole")
    graph = graph_of(network, parts_of(divided).dla)
    model = LatencyModel(graph)
    sparse_weights = [0] * len(model.nodes)
    for position, node in enumerate(model.nodes):
        if node.op == "Conv" and graph.known_shape(node.inputs[1])[1] > MAX_DENSE_CHANNELS:
            sparse_weights[position] = graph.elements(node.inputs[1])
    return model, sparse_weights


def label_of(node: Node) -> str:
    return users_name(node).partition("/")[0]


def figure_of(row: dict[str, str]) -> Figure:
    model, sparse_weights = model_of(row["network"], row["input"])
    fp16_nodes = model.nodes
    if row["fp16"] != "all":
        fp16_nodes = [node for node in model.nodes if label_of(node) in row["fp16"].split()]
    passes = model.passes(fp16_nodes)
    if row["layer"]:
        is_wanted = [label_of(model.nodes[position]) == row["layer"] for position in passes.layer]
        passes = Passes(*(column[is_wanted] for column in passes))
    weights = np.array(sparse_weights)[passes.layer] * int(row["sparse"])
    return Figure(row, passes, model.batch_size, weights)


def read_figures() -> list[Figure]:
    with Path(__file__).with_name("published_latencies.csv").open() as file:
        rows = list(csv.DictReader(file))
    # Then each network is rebuilt once, and only one is in memory.
    rows.sort(key=lambda row: (row["network"], row["input"]))
    return [figure_of(row) for row in rows]


def fit(figures: list[Figure]) -> np.ndarray:
    """Minimise the squared log errors by damped Gauss-Newton. Each network weighs the same."""
    counts = Counter(figure.network for figure in figures)
    weights = np.array([counts[figure.network] ** -0.5 for figure in figures])
    published = np.array([figure.published_ms for figure in figures])
    start = np.log(PRIOR)
    identity = np.eye(len(start))

    def residuals(logs: np.ndarray) -> np.ndarray:
        estimates = [figure.estimate_ms(np.exp(logs)) for figure in figures]
        errors = weights * np.log(estimates / published)
        return np.concatenate([errors, PULL_TO_THE_PRIOR * (logs - start)])

    logs = start
    damping = 0.01
    for _ in range(FIT_STEPS):
        current = residuals(logs)
        slopes = np.array([(residuals(logs + NUDGE * axis) - current) / NUDGE for axis in identity])
        candidate = logs - np.linalg.solve(slopes @ slopes.T + damping * identity, slopes @ current)
        if np.linalg.norm(residuals(candidate)) < np.linalg.norm(current):
            logs = candidate
            damping /= 2
        else:
            damping *= 4
    return np.exp(logs)


def score_left_out(fitted: list[Figure]) -> list[Score]:
    scores = []
    for network in dict.fromkeys(figure.network for figure in fitted):
        constants = fit([figure for figure in fitted if figure.network != network])
        for figure in fitted:
            if figure.network == network:
                scores.append(Score(figure, figure.estimate_ms(constants)))
    return scores


def range_factors(scores: list[Score]) -> tuple[float, float]:
    """Find the least and the most that a published time is of its estimate, rounded outward."""
    ratios = [score.figure.published_ms / score.estimate_ms for score in scores]
    return math.floor(20 * min(ratios)) / 20, math.ceil(20 * max(ratios)) / 20


def median_error(scores: list[Score]) -> float:
    return float(np.median([abs(score.error) for score in scores]))


def print_rows(name: str, scores: list[Score]) -> None:
    print(name)
    for score in scores:
        row = score.figure.row
        settings = [row["network"], row["input"], row["layer"], f"{row['dla_mhz']} MHz"]
        if row["fp16"]:
            settings.append(f"fp16: {row['fp16']}")
        if int(row["sparse"]):
            settings.append("sparse")
        times = f"{score.figure.published_ms:8.3f} ms{score.estimate_ms:8.3f} ms"
        print(f"  {', '.join(filter(None, settings)):66}{times}{score.error:+6.0%}")


def print_summary(name: str, scores: list[Score]) -> None:
    worst = max((score.error for score in scores), key=abs)
    close = sum(abs(score.error) <= 0.25 for score in scores)
    figures = f"median {median_error(scores):5.1%}, worst {worst:+4.0%}"
    print(f"{name:24}{figures}, {close} of {len(scores)} within 25%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", action="store_true", help="print every figure and its estimate")
    arguments = parser.parse_args()

    figures = read_figures()
    fitted = [figure for figure in figures if figure.row["set"] == FIT]
    constants = fit(fitted)
    sets = {LEFT_OUT: score_left_out(fitted)}
    for figure in figures:
        if figure.row["set"] != FIT:
            score = Score(figure, figure.estimate_ms(constants))
            sets.setdefault(figure.row["set"], []).append(score)

    if arguments.rows:
        for name, scores in sets.items():
            print_rows(name, scores)
    for name, scores in sets.items():
        print_summary(name, scores)
    dense = [score for score in sets[LEFT_OUT] if not score.figure.sparse_weights.any()]
    print_summary("left out, dense only", dense)

    rates = Rates(*(float(f"{constant:.3g}") for constant in constants[:-1]))
    # These ran as a folder does: a whole network, with next to nothing on the GPU.
    int8_range = range_factors(sets[LEFT_OUT] + sets["int8 and mixed"])
    fp16_range = range_factors(sets["fp16"])
    print(f"{rates}; sparsity gains {constants[-1]:.2f} times")
    print(f"Published time over estimate: {int8_range} mostly in int8, {fp16_range} in fp16")
    if median_error(sets[LEFT_OUT]) > TARGET_MEDIAN:
        sys.exit(f"The median error misses its target of {TARGET_MEDIAN:.0%}")
    if not np.allclose(rates, timing.FITTED_RATES, rtol=0.01):
        sys.exit("Copy these rates to networks/speed/timing.py")
    if (int8_range, fp16_range) != (INT8_RANGE, FP16_RANGE):
        sys.exit("Copy these ranges to service/estimate/report.py")


if __name__ == "__main__":
    main()
