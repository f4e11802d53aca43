import numpy as np
import pytest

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
