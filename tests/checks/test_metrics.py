"""A new metric is one class and one line of the registry, and every view then shows it."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest

import dlatool as library
from dlatool.checks.metrics import registry
from dlatool.checks.metrics.base import Metric
from dlatool.checks.metrics.results import MetricResult, ResultTable, require_at_least
from dlatool.checks.predictions import number_cells
from tests.support.onnx_models import Net

# Of the values in each sample, a half, all and none are positive.
SAMPLES = np.array([[1, -1], [2, 3], [-2, -3]], np.float32).reshape(3, 2, 1, 1)
RUN = ("run", "model.onnx", "-i", "x.npy")


class Positives(Metric):
    """The share of the output's values that are above zero."""

    minimum = 0.4

    @classmethod
    def applies(cls, context):
        return "y" in context.outputs

    def __init__(self, context):
        super().__init__(context)
        self.shares = []
        self.reference_shares = []

    def update(self, batch, outputs, expected):
        assert batch.start == len(self.shares)
        self.shares += [float((sample > 0).mean()) for sample in outputs["y"]]
        if expected:
            self.reference_shares += [float((sample > 0).mean()) for sample in expected["y"]]

    def result(self):
        share = float(np.mean(self.shares))
        rows = [[f"sample-{index}", f"{value:.0%}"] for index, value in enumerate(self.shares)]
        return MetricResult(
            figures={"positive": share},
            details={"reference_positives": self.reference_shares},
            gates=[require_at_least("the positive share", share, self.minimum)],
            warnings=["a sample has no positive value"] if 0 in self.shares else [],
            summary={"Signs": f"{share:.0%} positive"},
            headline={"Positive": f"{share:.0%}"},
            tables=[ResultTable(["Signs of", ">Positive"], rows)],
        )

    def prediction_columns(self, rows):
        return {"positive": number_cells(self.shares)}


@pytest.fixture(autouse=True)
def registered(dlatool):
    net = Net()
    scores = net.node("Conv", net.input([1, 2, 1, 1]), np.eye(2).reshape(2, 2, 1, 1), output="y")
    net.save(scores, path="model.onnx")
    np.save("x.npy", SAMPLES)
    registry.METRICS.insert(0, Positives)
    yield
    registry.METRICS.remove(Positives)


def test_the_table_shows_its_figure_gate_rows_and_warning(dlatool):
    outcome = dlatool(*RUN, "--details").succeeded()
    rows = [line.split() for line in outcome.stdout.splitlines()]
    assert rows[0][0] == "PASSED"
    assert ["Signs", "50%", "positive"] in rows
    assert ["sample-1", "100%"] in rows
    assert "the positive share is at least 40.00%" in outcome.stdout
    assert "a sample has no positive value" in outcome.stderr


def test_its_gate_sets_the_exit_code(dlatool, monkeypatch):
    monkeypatch.setattr(Positives, "minimum", 0.6)
    assert "the positive share is 50.00%, below 60.00%" in dlatool(*RUN).failed(1).stdout
    report = dlatool(*RUN, "--format=json").failed(1).json
    assert (report["passed"], report["accuracy"]["passed"]) == (False, False)


def test_its_keys_join_those_of_accuracy(dlatool):
    Path("labels.txt").write_text("0\n1\n0\n")
    report = dlatool(*RUN, "--labels=labels.txt", "--format=json").succeeded().json
    assert (report["accuracy"]["positive"], report["accuracy"]["top1"]) == (0.5, 1)
    assert "other_keys" not in report["accuracy"]
    assert "metric_results" not in report
    # A suite's cases send their reports between processes.
    accuracy = pickle.loads(pickle.dumps(library.run("model.onnx", input="x.npy"))).accuracy
    assert (accuracy.positive, accuracy.output, accuracy.samples) == (0.5, "y", 3)
    assert not hasattr(accuracy, "negative")


@pytest.mark.parametrize("reference", ["x.npy", "model.onnx"])
def test_it_sees_a_saved_reference_as_it_does_a_model(dlatool, reference):
    report = dlatool(*RUN, "--expect", reference, "--format=json").succeeded().json
    assert report["accuracy"]["reference_positives"] == [0.5, 1, 0]


def test_its_column_joins_the_predictions(dlatool):
    dlatool(*RUN, "--predictions=out.csv").succeeded()
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [(row["prediction"], row["positive"]) for row in rows] == [
        ("0", "0.5"),
        ("1", "1"),
        ("0", "0"),
    ]


def test_build_uses_it_too(dlatool, monkeypatch):
    build = ("build", "model.onnx", "-i", "x.npy", "--no-compile")
    dlatool(*build, "-o", "passes").succeeded()
    monkeypatch.setattr(Positives, "minimum", 0.6)
    outcome = dlatool(*build, "-o", "fails").failed(1)
    assert "the positive share is 50.00%, below 60.00%" in outcome.stdout + outcome.stderr
