"""Which file of one folder goes with which of another."""

from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.networks import write_identity


def save(values):
    for path, value in values.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        array = np.full((1, 3, 1, 1), value, np.float32)
        if path.endswith(".pb"):
            Path(path).write_bytes(numpy_helper.from_array(array, "t").SerializeToString())
        else:
            np.save(path, array)


@pytest.fixture
def compare(dlatool):
    model = write_identity((3, 1, 1), "float16")
    return lambda inputs, references: dlatool("run", model, "-i", inputs, "--expect", references)


def test_references_in_one_folder_for_inputs_in_many(compare):
    save({"in/ant/q.npy": 1, "in/bee/p.npy": 2, "out/q.npy": 1, "out/p.npy": 2})
    assert "PASSED" in compare("in", "out").succeeded().stdout


def test_names_that_slip_by_one_get_a_warning(compare):
    save(
        dict.fromkeys(
            ["in/a.npy", "in/b.npy", "in/c.npy", "out/a.npy", "out/c.npy", "out/d.npy"], 1
        )
    )
    assert "in/b.npy with out/c.npy" in compare("in", "out").stderr


def test_numbered_samples_are_not_taken_for_one_tensor(compare):
    save({"s/input_0.pb": 1, "s/input_1.pb": 2, "s/output_0.pb": 9, "s/output_1.pb": 2})
    compare("s", "s").failed(3, "'s/input_*.pb'")
    compare("s/input_*.pb", "s/output_*.pb").failed(1)


def test_onnx_test_data_is_not_its_own_reference(compare):
    save({"zoo/test_data_set_0/input_0.pb": 1, "zoo/test_data_set_0/output_0.pb": 9})
    compare("zoo", "zoo").failed(3, "-i 'zoo/**/input_0.pb' --expect 'zoo/**/output_0.pb'")
    compare("zoo/**/input_0.pb", "zoo/**/output_0.pb").failed(1)
