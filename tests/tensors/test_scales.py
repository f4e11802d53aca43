from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import DIGITS
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.networks import write_identity

# 3f000000 is the float32 0.5, and 3e800000 is 0.25.
CACHE = "TRT-8600-EntropyCalibration2\nin: 0: 3f000000\nin: 0_out: 3e800000\nzero: 0\n"


@pytest.fixture
def run(dlatool):
    def run(calibration, *options):
        Path("cache").write_bytes(calibration)
        np.save("x.npy", np.array([3.0]))
        model = write_identity((1, 1, 1), names=["in: 0"])
        return dlatool("run", model, "-i", "x.npy", "-o", "y.npy", "--calib", "cache", *options)

    return run


@pytest.mark.parametrize(
    "calibration",
    [
        CACHE.encode(),
        CACHE.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CACHE.encode("utf-16"),
        CACHE.replace("0: 3f", "0:\x1d3f").encode(),
        CACHE.replace("0: 3f", "0': 3F").strip().encode(),
        b'{"in: 0": {"scale": 0.5, "offset": 0}, "in: 0_out": {"min": -31.75, "max": 4}}',
    ],
)
def test_calibration_files_as_they_are_saved(run, calibration):
    run(calibration).succeeded()
    np.testing.assert_array_equal(np.load("y.npy"), np.full((1, 1, 1, 1), 1.5, "f"), strict=True)


def test_scale_wins_and_a_bare_one_is_the_inputs(run):
    run(CACHE.encode(), "--scale", 1).succeeded()
    assert np.load("y.npy").item() == 0.75
    run(CACHE.encode(), "--scale", "in: 0_out'=2").succeeded()
    assert np.load("y.npy").item() == 12


def test_an_output_without_a_scale_stays_int8(run):
    assert "no scale for 'in: 0_out'" in run(b"in: 0: 3f000000").succeeded().stderr
    assert np.load("y.npy").dtype == np.int8


@pytest.mark.parametrize(
    ("calibration", "phrase"),
    [
        (b"in: 0: 0.5", "line 1"),
        (b"in: 0: 3f00", "cut short"),
        (b"in: 0: bf000000", "must be positive"),
        (b"in: 0: 3f000000\nin: 0: 3e800000", "two scales"),
        (b"TRT-8600-EntropyCalibration2\n", "no scales"),
        (b'{"in: 0": {"scale": 0.5, "offset": 3}}', "has an offset"),
        (b'{"in: 0": {"scale": "big"}}', "no number"),
        (b'{"a":' * 100_000, "not valid JSON"),
    ],
    ids=range(8),
)
def test_bad_calibration_files(run, calibration, phrase):
    run(calibration).failed(3, "cache", phrase)


@pytest.mark.parametrize("scale", ["0", "-1", "nan", "inf", "x", "typo=1"])
def test_bad_scales(run, scale):
    run(CACHE.encode(), f"--scale={scale}").failed(2)


@needs_corpus
def test_a_real_cache(dlatool):
    cache = CORPUS / "calibration" / "yolov5-qat2ptq.cache"
    model = write_identity((1, 1, 1), names=["images"])
    report = dlatool("inspect-module", model, "--calib", cache, "--format", "json").json
    assert report["inputs"][0]["scale"] == pytest.approx(0.00787209)


def test_a_header_whose_version_has_letters(dlatool):
    entries = (DIGITS / "digits.cache").read_text().partition("\n")[2]
    Path("x.cache").write_text(f"TRT-8XXX-EntropyCalibration2\n{entries}")
    report = dlatool("inspect-module", "x.cache", "--format=json").succeeded().json
    assert (report["header"], len(report["scales"])) == (
        "TRT-8XXX-EntropyCalibration2",
        entries.count("\n"),
    )


def test_an_integer_output_with_no_scale_gets_a_note(dlatool):
    command = ("run", DIGITS / "digits.loadable", "-i", DIGITS / "seven.npy")
    assert "'digit' has no scale" in dlatool(*command, "--scale=image=0.008").succeeded().stderr
    assert "no scale" not in dlatool(*command, "--calib", DIGITS / "digits.cache").stderr
