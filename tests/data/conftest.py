from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.networks import write_identity


@pytest.fixture
def given(dlatool):
    """What a float model of that shape is given, and what was said."""

    def given(path, *options, shape=(3, 4, 5)):
        model = write_identity(shape, "float16")
        outcome = dlatool("run", model, "-i", path, "--save-inputs=given.npy", *options).succeeded()
        given.said = outcome.stderr
        return np.load("given.npy")

    return given


@pytest.fixture
def photos():
    """Save noise, which is like no mask, under each path."""

    def photos(*paths):
        pixels = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
        for path in paths:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)

    return photos
