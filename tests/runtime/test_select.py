import os

import pytest

from dlatool.native.board.sysroot import Sysroot
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.runtime import select
from tests.support.commands import DIGITS, in_subprocess

RUN = ("run", DIGITS / "digits.loadable", "-i", DIGITS / "seven.npy", "--scale", 1 / 127)
off_a_jetson = pytest.mark.skipif(bool(sign_of_tegra()), reason="this is a Jetson")


@off_a_jetson
def test_auto_announces_the_emulator():
    outcome = in_subprocess(*RUN, "--format", "json").succeeded()
    assert (outcome.json["backend"], outcome.json["emulated"]) == ("cpu", True)
    assert "emulator" in outcome.stderr


@off_a_jetson
def test_the_environment_sets_the_default_and_the_flag_wins():
    in_subprocess(*RUN, DLATOOL_BACKEND="dla").failed(4, "libcudla.so.1")
    in_subprocess(*RUN, "--backend", "cpu", DLATOOL_BACKEND="dla").succeeded()


def test_auto_never_falls_back_where_libcudla_loads(board):
    board(*RUN, fail="cudlaGetVersion:15").failed(4, "DriverNotFound")


def test_an_open_loadable_on_a_board_is_pointed_to_the_emulators(board):
    board(*RUN).failed(3, "cudlaErrorUmd", "--backend cpu")


def test_auto_never_falls_back_on_a_tegra(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", "", "5.15.148-tegra", "", "")))
    assert select.automatic_backend().name == "dla"


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("etc/nv_tegra_release", b""),
        ("dev/nvmap", b""),
        ("dev/nvhost-ctrl-nvdla0", b""),
        ("proc/device-tree/compatible", b"nvidia,p3701-0005\0nvidia,tegra234\0"),
    ],
)
def test_signs_of_tegra(tmp_path, path, content):
    assert sign_of_tegra(Sysroot(tmp_path)) is None
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_bytes(content)
    assert sign_of_tegra(Sysroot(tmp_path))
