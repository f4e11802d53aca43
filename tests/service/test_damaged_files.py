"""Any damage gives a result or a refusal, never a traceback or a huge allocation."""

import contextlib
import io
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import random_layers
from tests.support.commands import DIGITS
from tests.support.damage import damaged


def saved(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


MAX_NEW_BYTES = 500_000_000
MODEL = (DIGITS / "digits.loadable").read_bytes()
SEVEN = np.load(DIGITS / "seven.npy")
FILES = {
    "npy": ("x", saved(np.save, SEVEN)),
    "npz": ("x", saved(np.savez_compressed, SEVEN)),
    "png": ("x", (DIGITS / "seven.png").read_bytes()),
    "pgm": ("x", b"P5 8 8 255\n" + bytes(64)),
    "cache": ("cache", (DIGITS / "digits.cache").read_bytes()),
    "json": ("cache", b'{"image": {"scale": 0.01, "min": 0, "max": 0, "offset": 0}}'),
    "loadable": ("model", MODEL),
}


@contextlib.contextmanager
def limited_memory():
    """The kernel's limit is free, where tracing allocations makes a run three times as slow."""
    in_use = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + MAX_NEW_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def assert_survives(dlatool, *arguments):
    with limited_memory():
        outcome = dlatool(*arguments, "--format", "json")
    # Exit 2 is for a file whose damage removed or added an input.
    assert outcome.code in (0, 2, 3, 4), outcome.stderr
    assert outcome.json["schema_version"] == 1
    assert "out of memory" not in outcome.stderr


def test_a_huge_allocation_would_be_seen(dlatool, monkeypatch):
    def read_too_much(*_):
        return np.zeros(MAX_NEW_BYTES + (64 << 20), np.uint8)

    monkeypatch.setattr("dlatool.service.inspect_module.inspect.read_bytes", read_too_much)
    with pytest.raises(AssertionError, match="out of memory"):
        assert_survives(dlatool, "inspect-module", "model")


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=75)
@given(data=st.data())
def test_damage_to_each_file_of_a_run(dlatool, kind, data):
    for name in ("loadable", "npy", "cache"):
        Path(FILES[name][0]).write_bytes(FILES[name][1])
    path, original = FILES[kind]
    Path(path).write_bytes(data.draw(damaged(original)))
    assert_survives(dlatool, "run", "model", "-i", "x", "--calib", "cache")


@pytest.mark.parametrize("kind", random_layers.KINDS)
def test_damage_to_each_engine(dlatool, kind):
    loadable, inputs, _ = kind(6)
    np.savez("x.npz", **dict(zip(["x", "other"], inputs, strict=False)))

    @settings(max_examples=100)
    @given(damaged(loadable))
    def check(data):
        Path("model").write_bytes(data)
        assert_survives(dlatool, "run", "model", "-i", "x.npz")
        assert_survives(dlatool, "inspect-module", "model")

    check()
