"""ONNX Runtime 1.19 to 1.26 aborts on an Orin whose power mode has turned cores off."""

import os
import sys
from pathlib import Path

import pytest

from dlatool.native.board.offline_cores import why_onnx_runtime_aborts
from dlatool.native.board.sysroot import Sysroot


@pytest.fixture
def make_board(monkeypatch):
    def make(machine, online, version):
        cpus, package = (
            Path("root/sys/devices/system/cpu"),
            Path("site/onnxruntime_gpu-1.dist-info"),
        )
        cpus.mkdir(parents=True)
        package.mkdir(parents=True)
        (cpus / "present").write_text("0-11\n")
        (cpus / "online").write_text(f"{online}\n")
        (package / "METADATA").write_text(f"Name: onnxruntime-gpu\nVersion: {version}\n")
        monkeypatch.setattr("importlib.metadata.sys.path", [os.path.abspath("site")])
        system = os.uname_result((*os.uname()[:4], machine))
        monkeypatch.setattr(os, "uname", lambda: system)
        return Sysroot("root")

    return make


@pytest.mark.parametrize(
    ("machine", "online", "version", "aborts"),
    [
        ("aarch64", "0-7", "1.23.2", True),
        ("aarch64", "0-7", "1.19.2", True),
        ("aarch64", "0-7", "1.26.0", True),
        ("aarch64", "0-7", "1.18.1", False),
        ("aarch64", "0-11", "1.23.2", False),
        ("aarch64", "0-7", "1.27.0", False),
        ("x86_64", "0-7", "1.23.2", False),
    ],
)
def test_the_abort_is_foreseen(make_board, machine, online, version, aborts):
    error = why_onnx_runtime_aborts(make_board(machine, online, version))
    assert bool(error) == aborts
    assert not error or "only cores 0-7 of 0-11 are online" in error.message


def test_only_the_copy_that_would_be_imported_counts(make_board):
    board = make_board("aarch64", "0-7", "1.23.2")
    newer = Path("user/onnxruntime_gpu-2.dist-info")
    newer.mkdir(parents=True)
    (newer / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.27.0\n")
    sys.path.insert(0, os.path.abspath("user"))  # make_board has replaced the list
    assert why_onnx_runtime_aborts(board) is None
