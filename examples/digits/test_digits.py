"""Signing off a model with pytest: `pytest examples/digits`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import dlatool

HERE = Path(__file__).parent
MODEL = HERE / "digits.loadable"
IMAGES = np.load(HERE / "images.npy")


@pytest.fixture(scope="module")
def model() -> Iterator[dlatool.Model]:
    # This loadable is for the open NVDLA. Leave `backend` out to run your own on the DLA.
    with dlatool.load(MODEL, calib=HERE / "digits.cache", backend="cpu") as loaded:
        yield loaded


def test_accuracy(model: dlatool.Model) -> None:
    found = [outputs["digit"].argmax() for outputs in model.map(IMAGES)]
    assert np.mean(found == np.loadtxt(HERE / "labels.txt")) >= 0.97


def test_it_is_close_to_the_float_model(model: dlatool.Model) -> None:
    result = dlatool.compare(model.run(IMAGES), HERE / "float-model-output.npy", min_cosine=0.99)
    assert result.passed, result.explanation()


def test_it_needs_no_sram() -> None:
    assert dlatool.inspect(MODEL).memory.sram_bytes == 0
