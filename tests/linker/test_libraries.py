"""Archives with linked members, large LTO-IR, and NVIDIA's own libraries."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dlatool.linker import probes
from tests.support.commands import DLATOOL, environment
from tests.support.device_code import archive, kernels_of, nvcc, sections_of, write

CALLING = """
.version 8.0
.target sm_80
.address_size 64
.extern .func (.param .b32 result) NAME(.param .b32 x);
.visible .entry k(.param .u64 p) {
  .reg .b64 %address; .reg .f32 %x;
  .param .b32 argument; .param .b32 result;
  ld.param.u64 %address, [p];
  ld.f32 %x, [%address];
  st.param.f32 [argument], %x;
  call.uni (result), NAME, (argument);
  ld.param.f32 %x, [result];
  st.f32 [%address], %x;
  ret;
}
"""


@pytest.fixture
def as_libraries(monkeypatch):
    """Every piece of LTO-IR is read as a large one is."""
    monkeypatch.setattr(probes, "LIBRARY_BYTES", 0)


def test_linked_members_are_left_out_and_named(link, build_input):
    build_input("scale.o", "solo-nordc.o")
    nvcc("-arch=sm_80 -dlink scale.o -o cmake_device_link.o")
    archive("lib.a", "scale.o", "cmake_device_link.o", "solo-nordc.o")
    link("kernel.o lib.a").failed(5, "lib.a(solo-nordc.o)", "would lack 'fill'", "-l")
    link("kernel.o lib.a --kernels-used apply").succeeded()
    assert "lib.a(solo-nordc.o)" in link("kernel.o -L. -l:lib.a --werror").succeeded().stderr
    assert kernels_of() == {"apply"}
    nvcc("-arch=sm_80 -dlink kernel.o scale.o -o cmake_device_link.o")
    link(archive("whole.a", "kernel.o", "scale.o", "cmake_device_link.o")).succeeded()
    link("kernel.o lib.a", "out.o").failed(
        5, "'scale' is not defined", "lib.a(scale.o) defines the symbol"
    )
    archive("libplain.a", *build_input("scale-nordc.o"))
    for output in ("out.cubin", "out.o"):
        link("kernel.o libplain.a", output).failed(
            5, "libplain.a(scale-nordc.o) defines the symbol", "-dc"
        )


@pytest.mark.parametrize(
    "inputs",
    [
        "kernel.ltoir scale.ltoir",
        "kernel.ptx scale.ltoir solo.ltoir",
        "kernel.ltoir scale.ptx",
        "globals.ltoir -kernels-used=check",
    ],
)
def test_a_library_links_to_the_same_code(link, monkeypatch, inputs):
    link(f"{inputs} --no-cache", "small.cubin").succeeded()
    monkeypatch.setattr(probes, "LIBRARY_BYTES", 0)
    assert "warning" not in link(f"{inputs} --no-cache").succeeded().stderr
    assert Path("out.cubin").read_bytes() == Path("small.cubin").read_bytes()


@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        ("kernel.ltoir scale_badsig.ltoir", ["signature", "kernel.ltoir", "scale_badsig.ltoir"]),
        ("kernel.ptx scale_badsig.ltoir", ["signature", "kernel.ptx", "scale_badsig.ltoir"]),
        ("kernel.ltoir scale_badsig.ptx", ["signature", "scale_badsig.ptx"]),
        (
            "kernel.ltoir scale.ltoir scale_dup.ptx",
            ["defined in both scale_dup.ptx:", "and scale.ltoir"],
        ),
        ("kernel.ltoir scale.ltoir scale_dup.ltoir", ["'scale' is defined in", "scale_dup.ltoir"]),
        ("globals.ptx globals.ltoir", ["'host_table' is defined in both"]),
        ("kernel.ltoir solo.ltoir", ["'scale' is not defined; needed by kernel.ltoir"]),
        ("extern_var.ltoir", ["'counter' is not defined"]),
    ],
)
def test_mistakes_are_caught_in_a_library_too(link, as_libraries, inputs, phrases):
    link(inputs).failed(5, *phrases)


def test_a_library_is_never_compiled_whole_for_lto_callers(link, as_libraries):
    log = link("kernel.ltoir scale.ltoir -v").succeeded().stderr
    assert "nvJitLinkCreate" in log
    assert probes.KEEP_FUNCTIONS not in log


def test_libdevice(link):
    for name in ("__nv_sinf", "__nv_sin", "__nv_absent"):
        write({f"{name}.ptx": CALLING.replace("NAME", name)})
    assert link("__nv_sinf.ptx").succeeded().stderr == ""
    assert ".text.__nv_sinf" in sections_of("out.cubin")
    link("__nv_sin.ptx").failed(5, "signature", "libdevice")
    link("__nv_absent.ptx").failed(5, "'__nv_absent' is not defined; needed by __nv_absent.ptx:5\n")


@pytest.mark.gpu
def test_libdevice_computes(dlatool):
    write({"k.ptx": CALLING.replace("NAME", "__nv_sinf")})
    np.save("x.npy", np.float32([100]))
    dlatool(
        "run", "k.ptx", "--arg", "inout=x.npy", "--grid=1", "--block=1", "-o", "y.npy"
    ).succeeded()
    assert np.load("y.npy") == pytest.approx(np.sin(100), rel=1e-6)


def test_the_device_runtimes_kernels_are_not_reported(link):
    kernels = link("cdp.ptx --format json").succeeded().json["kernels"]
    assert sorted(each["demangled"].partition("(")[0] for each in kernels) == ["child", "parent"]
    assert len(kernels_of()) > 2


def test_a_long_link_shows_progress_on_a_terminal(build_input):
    ours, theirs = os.openpty()
    command = [*DLATOOL, "link", *build_input("solo.o"), "-ccbin", "./slow", "-o", "out.o"]
    write({"slow": '#!/bin/sh\nsleep 1.5; exec gcc "$@"'})
    os.chmod("slow", 0o755)
    subprocess.run(command, env=environment(TERM="xterm"), stderr=theirs, check=True)
    assert os.read(ours, 4096).startswith(b"\rcompiling the object: 1 s")
    os.close(ours)
    os.close(theirs)
