"""Which file of one folder goes with which of another."""

from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import dlatool as library
from dlatool.data.file_pairing import pair_by_name
from dlatool.data.listing import Listing
from dlatool.errors import FileError, UsageError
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


def test_numbered_samples_are_not_taken_for_one_tensor(compare):
    save({"s/input_0.pb": 1, "s/input_1.pb": 2, "s/output_0.pb": 9, "s/output_1.pb": 2})
    compare("s", "s").failed(3, "'s/input_*.pb'")
    compare("s/input_*.pb", "s/output_*.pb").failed(1)


def test_onnx_test_data_is_not_its_own_reference(compare):
    save({"zoo/test_data_set_0/input_0.pb": 1, "zoo/test_data_set_0/output_0.pb": 9})
    compare("zoo", "zoo").failed(3, "-i 'zoo/**/input_0.pb' --expect 'zoo/**/output_0.pb'")
    compare("zoo/**/input_0.pb", "zoo/**/output_0.pb").failed(1)


def listing_of(root, names, order=None):
    paths = sorted(f"{root}/{name}.npy" for name in names.split())
    return Listing(root, "arrays", paths, order)


@pytest.mark.parametrize(
    ("lead", "ours", "expected"),
    [
        ("1 10 2", "01 02 10", "01 10 02"),
        ("left_1 left_10 left_2", "cam1_01 cam1_02 cam1_10", "cam1_01 cam1_10 cam1_02"),
        ("a/1 b/1", "a_1 b_1", "a_1 b_1"),
        ("a b c", "x y z", "x y z"),
        ("s1_f2_cam1 s2_f1_cam1 s3_f3_cam1", *["s1_f2_cam2 s2_f1_cam2 s3_f3_cam2"] * 2),
        ("f1_t100 f2_t101", "f1_t101 f2_t102", "f1_t101 f2_t102"),
        ("catL catfishL", "catfishr catr", "catr catfishr"),
        ("left_2", "right_02", "right_02"),
        ("139 285 632", "0 1 2", "0 1 2"),
        ("1d0e9c47a5b8f362 c4ca4238a0b92382", "0 1", "0 1"),
        ("a9 a10", "b19 b110", "b110 b19"),
    ],
)
def test_names_that_pair(lead, ours, expected):
    listing = listing_of("ours", ours)
    pair_by_name(listing, listing_of("lead", lead))
    assert listing.stems() == expected.split()


@pytest.mark.parametrize(
    ("lead", "ours"),
    [
        ("1 2 3", "1 3 4"),
        ("1 2 3", "1 2"),
        ("1 2", "1 2 3"),
        ("left_1 left_2 left_3", "right_1 right_3 right_4"),
        ("001 002", "1 3"),
        ("catL dogL eelL", "catR eelR foxR"),
        ("catl cowl cubl", "catr cowr dogr"),
        ("a b c", "ya yb yd"),
        ("s1_f1_t100 s1_f2_t200 s1_f3_t300", "s1_f1_t101 s1_f3_t301 s1_f4_t401"),
        ("1_cat 2_dog 3_eel", "1 3 4"),
        ("cat/1 dog/2", "cat/2 dog/1"),
        ("cat/1 dog/1", "cat/1 fox/1"),
    ],
)
def test_names_that_agree_in_part(lead, ours):
    with pytest.raises(FileError, match="agree only in part"):
        pair_by_name(listing_of("ours", ours), listing_of("lead", lead))


@pytest.mark.parametrize(("lead", "ours"), [("2", "9"), ("in_2", "out_9"), ("1 2", "8 9")])
def test_names_with_other_numbers(lead, ours):
    with pytest.raises(FileError, match="different numbers"):
        pair_by_name(listing_of("ours", ours), listing_of("lead", lead))


def test_pairing_by_position_is_said(compare):
    save({"in/ant.npy": 1, "in/bee.npy": 2, "out/0.npy": 1, "out/1.npy": 2})
    assert compare("in", "out").succeeded().stderr.count("in/ant.npy goes with out/0.npy") == 1


def test_unrelated_names_go_with_a_stacked_array(compare):
    save({"in/Owl.npy": 1, "in/ant.npy": 2})
    np.save("all.npy", np.float32([[1] * 3, [2] * 3]))
    assert "PASSED" in compare("in", "all.npy").succeeded().stdout


@pytest.mark.parametrize("name", ["x", "other"])
def test_an_archive_of_more_samples_is_not_passed_over(dlatool, name):
    save({f"in/{name}.npy": 1})
    run = ("run", write_identity((3, 1, 1), "float16", names="x"), "-i", "in")
    np.savez("in/more.npz", x=np.ones((1, 3, 1, 1)))
    dlatool(*run).failed(2, "in/more.npz")
    np.savez("in/more.npz", x=np.ones(7))
    dlatool(*run).succeeded()


def test_unlike_names_need_an_order_if_it_matters():
    with pytest.raises(UsageError, match="two orders"):
        pair_by_name(listing_of("ours", "9 10"), listing_of("lead", "a b"))
    listing = listing_of("ours", "9 10", "name")
    pair_by_name(listing, listing_of("lead", "a b", "name"))
    assert listing.stems() == ["10", "9"]


def test_a_limit_takes_references_for_just_those_samples(dlatool):
    save({"in/a.npy": 1, "in/b.npy": 2, "in/c.npy": 3, "out/a.npy": 1, "out/b.npy": 2})
    run = ("run", write_identity((3, 1, 1), "float16"), "-i", "in", "--expect=out", "--limit=2")
    assert "PASSED" in dlatool(*run).succeeded().stdout
    Path("out/b.npy").rename("out/c.npy")
    dlatool(*run).failed(3, "in/b.npy has no partner")


def test_inputs_whose_names_agree_in_part(dlatool):
    save(dict.fromkeys(["L/1.npy", "L/2.npy", "M/1.npy", "M/3.npy"], 1))
    model = write_identity((3, 1, 1), "float16", names="ab")
    dlatool("run", model, "-ia=L", "-ib=M").failed(3, "L/2.npy has no partner")


@pytest.mark.parametrize(("inputs", "references"), [("set", "all.npy"), ("all.npy", "set")])
def test_a_stacked_array_and_a_numbered_folder(dlatool, inputs, references):
    save({"set/9.npy": 9, "set/10.npy": 10})
    np.save("all.npy", np.float32([[9] * 3, [10] * 3]))
    run = ("run", write_identity((3, 1, 1), "float16"), "-i", inputs, "--expect", references)
    dlatool(*run).failed(2, "10.npy could come before or after 9.npy", "--order natural")
    assert "PASSED" in dlatool(*run, "--order=natural").succeeded().stdout


def test_an_order_that_changes_nothing_goes_unmentioned(compare):
    save({"in/9.npy": 9, "in/10.npy": 10, "out/9.npy": 9, "out/10.npy": 10})
    assert "order" not in compare("in", "out").succeeded().stderr


def test_a_reference_that_fits_both_layouts_has_its_outputs(dlatool):
    np.save("x.npy", np.arange(27.0).reshape(1, 3, 3, 3))
    model = write_identity((3, 3, 3), "float16")
    outcome = dlatool("run", model, "-i", "x.npy", "--layout=nchw", "--expect=x.npy")
    assert "PASSED" in outcome.succeeded().stdout


def test_a_gap_in_numbered_tensors_hides_none(compare):
    save({"s/input_0.pb": 1, "s/input_2.pb": 2, "s/output_0.pb": 1})
    compare("s", "s").failed(3, "no input_1.pb")


def test_a_stacked_input_beside_a_numbered_folder(dlatool):
    save({"set/9.npy": 9, "set/10.npy": 10})
    np.save("all.npy", np.ones((2, 3)))
    model = write_identity((3, 1, 1), "float16", names="ab")
    dlatool("run", model, "-ia=all.npy", "-ib=set").failed(2, "two orders")


def test_labels_for_numbered_batches(dlatool):
    Path("set").mkdir()
    np.save("set/batch9.npy", np.eye(3)[[0, 1]])
    np.save("set/batch10.npy", np.eye(3)[[2, 2, 2]])
    np.save("labels.npy", [0, 1, 2, 2, 2])
    run = ("run", write_identity((3, 1, 1), "float16"), "-i", "set", "--labels=labels.npy")
    dlatool(*run).failed(2, "two orders")
    dlatool(*run, "--order=natural", "--min-accuracy=100%").succeeded()


def test_python_takes_each_inputs_own_array_from_a_folder():
    save({"in/a.npy": 1, "in/b.npy": 2})
    with library.load(write_identity((3, 1, 1), "float16", names="ab"), backend="cpu") as model:
        outputs = model.run({"a": "in", "b": "in"})
    assert [output.ravel().tolist() for output in outputs.values()] == [[1] * 3, [2] * 3]
