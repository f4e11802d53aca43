"""A link uses the CUDA whose code the driver will take."""

import re
import shlex
from pathlib import Path

import dlatool as library
from dlatool.native.toolchain import toolkit
from tests.support.commands import ROOT
from tests.support.device_code import needs_cuda_12

pytestmark = needs_cuda_12


def cuda_of(data):
    """By the version of the cubin's ABI, which CUDA 13 raised."""
    return {7: 12, 8: 13}[data[8]]


def cuda_of_output():
    return cuda_of(Path("out.cubin").read_bytes())


def test_on_a_pc(link):
    # One cache serves them all.
    for flags, cuda in (
        ("--arch 87", 13),
        ("--arch orin", 12),
        ("--arch orin --jetpack 7", 13),
        ("--arch orin --cuda 13", 13),
        ("--arch 87 --jetpack 6 --cuda 12", 12),
    ):
        assert link(f"solo.cu {flags}").succeeded().stderr == ""
        assert cuda_of_output() == cuda, flags
    assert cuda_of(library.link("solo.cu", arch="Orin").data) == 12
    assert cuda_of(library.link("solo.cu", arch="orin", jetpack=7).data) == 13
    for flags in ("--arch xavier", "--arch orin --jetpack 5"):
        assert "cuda-compat" in link(f"solo.cu {flags}").succeeded().stderr
        assert cuda_of_output() == 12


def test_on_a_board(board, build_input):
    arguments = ("link", *build_input("solo.cu"), "-o", "out.cubin")
    for flags, driver, cuda in (
        ("--arch 87", 12060, 12),
        ("--arch orin", 13020, 13),
        ("--arch orin --jetpack 7", 12060, 13),
    ):
        board(*arguments, *flags.split(), driver_version=driver).succeeded()
        assert cuda_of_output() == cuda, flags
    board(*arguments, driver_version=11040).failed(4, "CUDA 11.4", "--cuda 12")
    board(*arguments, "--arch=native", libraries=("driver",), driver_version=12060).succeeded()
    assert cuda_of_output() == 12


def test_flags_that_disagree(link):
    newer = toolkit.require_library("nvjitlink", 13).path
    for flags, advice in (
        ("--jetpack 6 --cuda 13", "Leave out --cuda"),
        ("--arch xavier --jetpack 7", "Leave out --jetpack"),
        ("--arch orin --arch thor", "--jetpack 7"),
        (f"--arch orin --nvjitlink {newer}", "--cuda 13"),
    ):
        link(f"solo.cu {flags}", "out.fatbin").failed(2, advice)
    assert not Path("out.fatbin").exists()


def test_nothing_of_cuda_13_gets_into_a_link_for_jetpack_6(link):
    for name in ("solo.ptx", "solo.ltoir", "solo.cubin"):
        link(f"{name} --arch orin").failed(5, "--jetpack 7")
    # These two are packed, and never meet the linker.
    link("solo-nordc.cubin --jetpack 6", "out.fatbin").failed(5, "CUDA 13")
    carried = "--jetpack 6 -gencode arch=compute_87,code=compute_87"
    link(f"solo.ptx {carried}", "out.fatbin").failed(5, "PTX 9.")
    link(f"solo.cu {carried}", "out.fatbin").succeeded()


def test_without_the_tools_the_install_line_is_the_extras(link, monkeypatch):
    find = toolkit.find_library
    monkeypatch.setattr(
        toolkit, "find_library", lambda name, major=None: None if major == 12 else find(name, major)
    )
    said = link("solo.cu --arch orin").failed(4, "JetPack 6", "--jetpack 7").stderr
    command = shlex.split(said.rpartition("extra: ")[2])
    extra = re.findall(r'"(\S+-cu12==\S+);', (ROOT / "pyproject.toml").read_text())
    assert "install" in command
    assert [word for word in command if word.startswith("nvidia-")] == extra != []
