"""`run --expect` and `--labels`, through a network that copies its input."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import DIGITS
from tests.support.networks import write_identity

X = np.random.default_rng(0).integers(-100, 101, (2, 3, 4, 4))
X[1, 2, 3, 0] = 100


@pytest.fixture
def check(dlatool):
    def check(reference, *options, x=X, dtype="float16"):
        np.save("x.npy", x)
        np.save("ref.npy", reference)
        model = write_identity(x.shape[1:], dtype)
        outcome = dlatool(
            "run", model, "-i", "x.npy", "--expect", "ref.npy", "--format=json", *options
        )
        assert outcome.code == (0 if outcome.json["passed"] else 1)
        return outcome.json["comparisons"][0]

    return check


def off_by(amount):
    reference = X.astype(float)
    reference[1, 0, 2, 3] += amount
    return reference


def test_the_figures(check):
    x = np.reshape([3, 4], (1, 2, 1, 1))
    found = check(np.array([[4.0, 3.5]]), "--atol", 0.75, x=x)
    assert (found["max_abs_error"], found["mean_abs_error"], found["outside_share"]) == (
        1,
        0.75,
        0.5,
    )
    assert found["cosine"] == pytest.approx(26 / 5 / 28.25**0.5)
    assert found["snr_db"] == pytest.approx(10 * np.log10(28.25 / 1.25))
    assert (found["worst_index"], found["passed"]) == ([0, 0, 0, 0], False)


def test_floats_may_be_off_by_a_hundredth_of_the_peak(check):
    assert check(off_by(0.99))["passed"]
    failed = check(off_by(1.234))
    assert (failed["passed"], failed["worst_index"], failed["passing_atol"]) == (
        False,
        [1, 0, 2, 3],
        1.3,
    )
    assert check(off_by(1.234), "--atol", 1.3)["passed"]


def test_integers_must_be_exact(check):
    assert check(X, dtype="int8")["passed"]
    assert not check(off_by(1).astype(int), dtype="int8")["passed"]
    scaled = check(off_by(1).astype(int), "--scale", "x_out=0.1", dtype="int8")
    assert (scaled["passed"], scaled["max_error_steps"]) == (False, pytest.approx(1, 1e-4))
    assert check(X, "--scale", "x_out=0.1", dtype="int8")["passed"]


def test_stated_tolerances(check):
    assert not check(off_by(0.1), "--exact")["passed"]
    assert check(X * 1.05, "--rtol", 0.05)["passed"]
    assert not check(X * 1.06, "--rtol", 0.05)["passed"]
    assert not check(X * 2.0)["passed"]
    assert check(X * 1.1, "--min-cosine", 0.999)["passed"]
    assert not check(X * 2.0, "--min-cosine", 0.999)["passed"]
    assert not check(X * 1.1, "--min-cosine", 0.999, "--atol", 1)["passed"]
    assert not check(X + 30.0, "--min-cosine", 0.999, "--atol", 31)["passed"]


@pytest.mark.parametrize(
    ("reference", "hint"),
    [
        (X * 127.0, "matches if multiplied by 127"),
        (X / 255, "matches if divided by 255"),
        (X * 0.3, "matches if multiplied by 0.3"),
        (X.transpose(0, 2, 3, 1).reshape(X.shape), "matches as NHWC"),
        (X[:, ::-1], "channels reversed"),
        (X.swapaxes(2, 3), "height and width swapped"),
        (X[:1], "wrong shape"),
        (X.ravel(), "wrong shape"),
    ],
)
def test_diagnoses(check, reference, hint):
    found = check(reference)
    assert not found["passed"]
    assert hint in found["hints"][0]


def test_diagnoses_of_the_data(check):
    assert check(X, x=X * 0)["hints"] == ["output is constant (0)"]
    assert check(np.random.default_rng(1).permutation(X.ravel()).reshape(X.shape))["hints"] == []
    x = np.reshape([500.0] * 3 + [1.0] * 5, (1, 8, 1, 1))
    clipped = check(x, "--scale", 1, "--scale", "x_out=1", "--allow-clipping", x=x, dtype="int8")
    assert "38% of the input was clipped" in clipped["hints"][0]
    assert clipped["saturated_share"] == 3 / 8


def test_nan_never_passes(check):
    x = np.where(X == 100, np.nan, X)
    for options in ([], ["--atol", 1e9], ["--min-cosine", 0]):
        assert not check(x, *options, x=x)["passed"]
        assert not check(x, *options)["passed"]
    assert check(X, x=x)["nan_count"] == (X == 100).sum()
    assert not check(np.where(X == 100, np.inf, X))["passed"]


def test_references_come_in_the_forms_of_inputs(check):
    assert check(np.asfortranarray(X.transpose(0, 2, 3, 1).astype(">f8")))["passed"]


def test_a_missing_output_fails_and_outputs_are_still_saved(dlatool):
    np.save("x.npy", X)
    np.savez("ref.npz", x_out=X, gone=X)
    outcome = dlatool(
        "run", write_identity(X.shape[1:]), "-i", "x.npy", "--expect", "ref.npz", "-o", "y.npy"
    )
    assert "'gone': there is no such output" in outcome.failed(1).stdout
    np.testing.assert_array_equal(np.load("y.npy"), X)
    dlatool("run", "model", "-i", "x.npy", "--expect", "absent.npy").failed(3, "absent.npy")
    dlatool("run", "model", "-i", "x.npy", "--expect", "y.npy", "-o", "y.npy").failed(
        2, "overwrite"
    )


@pytest.mark.parametrize(
    "options",
    [
        "--atol=1",
        "--exact",
        "--min-accuracy=0.5",
        "--expect=a --exact --rtol=1",
        "--expect=a --atol=nan",
    ],
)
def test_checks_that_would_check_nothing(dlatool, options):
    dlatool("run", "model", *options.split()).failed(2)


@pytest.fixture
def classify(dlatool):
    def classify(labels, *options):
        # The right classes of "0 1 0 6" come first, second, sixth and last.
        np.save(
            "x.npy", [[9, 8, 7, 6, 5, 4, 3], [9, 8, 7, 6, 5, 4, 3], [4, 5, 6, 7, 8, 9, 3], [0] * 7]
        )
        Path("labels").write_bytes(labels)
        return dlatool(
            "run",
            write_identity((7, 1, 1)),
            "-i",
            "x.npy",
            "--labels=labels",
            "--format=json",
            *options,
        )

    return classify


@pytest.mark.parametrize(
    "labels",
    [
        b"0\n1\n0\n6",
        b"\xef\xbb\xbf0\r\n1\r\n\r\n0\r\n6\r\n",
        b"a b.png 0\nc,1\nd\t0\ne 6.000000000000000000e+00",
    ],
)
def test_accuracy(classify, labels):
    accuracy = classify(labels, "--min-accuracy", "25%").succeeded().json["accuracy"]
    assert (accuracy["top1"], accuracy["top5"]) == (0.25, 0.5)
    classify(labels, "--min-accuracy", 0.26).failed(1)


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        (b"0\n1", "2 labels for 4 samples"),
        (b"1\n2\n3\n7", "count from 0"),
        (b"0\ncat", "line 2"),
        (b"0 1", "line 1"),
    ],
)
def test_bad_labels(classify, labels, phrase):
    classify(labels).failed(3, phrase)


def test_labels_follow_file_names(dlatool):
    Path("set").mkdir()
    for name in ("a.png", "b.png"):
        Path("set", name).write_bytes((DIGITS / "seven.png").read_bytes())
    Path("labels").write_text("file,label\nz.png 1\nb.png 7\nset\\a.png 7\nother/a.png 1\n")
    options = (
        "--std=255",
        "--calib",
        DIGITS / "digits.cache",
        "--labels=labels",
        "--min-accuracy=1",
        "--allow-missing",
    )
    dlatool("run", DIGITS / "digits.loadable", "-i", "set", *options).succeeded()
    Path("labels").write_text("a.png 1\nb.png 7\na.png 7\n")
    dlatool("run", DIGITS / "digits.loadable", "-i", "set", *options).failed(3, "several labels")


def test_an_archive_must_have_every_output(dlatool):
    model = write_identity(X.shape[1:], names=["a", "b"])
    np.savez("x.npz", a=X, b=X)
    np.savez("half.npz", a_out=X)
    assert (
        "half.npz lacks this output"
        in dlatool("run", model, "-i", "x.npz", "--expect", "half.npz").failed(1).stdout
    )
    dlatool("run", model, "-i", "x.npz", "--expect", "a_out=half.npz").succeeded()
