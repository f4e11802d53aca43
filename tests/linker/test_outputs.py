"""Objects, headers, packed fatbins and stdout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dlatool.native.cuda.devices import arch_of
from dlatool.native.toolchain import toolkit
from tests.support.commands import DLATOOL, ROOT, environment
from tests.support.device_code import (
    SOURCES,
    archive,
    host_object,
    images_in,
    nvcc,
    sections_of,
    symbols_of,
    write,
)


def global_symbols(path):
    return {
        (name, each["st_shndx"] == "SHN_UNDEF")
        for name, each in symbols_of(path).items()
        if each["st_info"]["bind"] == "STB_GLOBAL"
    }


@pytest.mark.parametrize(
    "inputs",
    [
        "kernel.o scale.o",
        "kernel.o solo-nordc.o host.o scale.o",
        "kernel.o -L. -lmixed -lcudadevrt -lcudart_static -lrt -lstdc++",
        "kernel.o scale.o libresolved.a",
        "scale.o",
        "solo-nordc.o",
    ],
)
def test_an_object_registers_what_nvccs_does(link, build_input, inputs):
    build_input("kernel.o", "scale.o", "solo.o", "solo-nordc.o", "fp.o")
    archive("libmixed.a", host_object(), "scale.o", "fp.o", "solo-nordc.o")
    nvcc("-arch=sm_80 -dlink solo.o -o cmake_device_link.o")
    archive("libresolved.a", "solo.o", "cmake_device_link.o")
    assert link(f"-arch=sm_80 -dlink {inputs} -Xcompiler -fPIC", "ours.o").succeeded().stderr == ""
    nvcc(f"-arch=sm_80 -dlink {inputs} -Xcompiler -fPIC -o theirs.o")
    assert global_symbols("ours.o") == global_symbols("theirs.o")


def test_an_object_is_checked_and_cached(link, build_input):
    link("kernel.o scale_badsig.o", "out.o").failed(5, "signature")
    write({"k.cu": "__global__ void k() {}\nint host() { return VALUE; }"})
    nvcc("-arch=sm_80 -dc k.cu -DVALUE=1")
    assert [link("k.o --format json", "out.o").json["cached"] for _ in range(2)] == [False, True]
    nvcc("-arch=sm_80 -dc k.cu -DVALUE=2")
    assert "nvJitLinkCreate" not in link("k.o -v", "out.o").succeeded().stderr
    assert images_in("out.o") == ["sm_80.cubin"]


def test_an_object_follows_the_hosts_build(link, build_input):
    """The host's linker takes a shared library first, and CMake adds -g to optimised builds."""
    archive("libscale.a", *build_input("scale.o"))
    host_object("libscale.so", "-shared")
    link("solo.o -L. -lscale", "out.o").succeeded()
    assert not any("scale" in name for name in symbols_of("out.o"))
    link("kernel-lto.o scale-lto.o", "plain.o").succeeded()
    assert link("kernel-lto.o scale-lto.o -g -O0", "out.o").succeeded().stderr == ""
    assert sections_of("out.o")[".nv_fatbin"] == sections_of("plain.o")[".nv_fatbin"]


def test_what_an_object_needs(link, monkeypatch):
    link("solo.cu", "out.o").failed(2, "nvcc -dc")
    link("solo.o -ccbin absent", "out.o").failed(4, "-ccbin")
    link("solo.o -Xcompiler -fnonsense", "out.o").failed(5, "-fnonsense")
    other = bytearray(Path("solo.o").read_bytes())
    other[18] = 243
    Path("other.o").write_bytes(other)
    link("other.o", "out.o").failed(5, "different processors")
    monkeypatch.setattr(toolkit, "find_stub_toolkit", lambda major: None)
    link("solo.o", "out.o").failed(4, "link.stub")


def build_program(link, arch, flags):
    for name in ("program", "program_library"):
        nvcc(f"-arch={arch} -dc {flags} {SOURCES / name}.cu")
    archive("libprogram.a", "program_library.o")
    report = link(f"-arch={arch} program.o libprogram.a --format json", "dlink.o").succeeded().json
    assert report["lto"] == ("-dlto" in flags)
    folder = f"{toolkit.find_stub_toolkit(13)}/lib64"
    libraries = ["-lcudadevrt", "-lcudart_static", "-lrt", "-lpthread", "-ldl"]
    inputs = ["program.o", "dlink.o", "libprogram.a"]
    subprocess.run(
        ["g++", *inputs, f"-L{folder}", f"-L{folder[:-2]}", *libraries, "-o", "program"], check=True
    )


def test_the_hosts_linker_finds_the_same_device_runtime(link):
    build_program(link, "sm_87", "-DFROM_THE_GPU")
    assert any(
        "RegisterLinkedBinary" in name and "cuda_device_runtime" in name
        for name in symbols_of("program")
    )


@pytest.mark.gpu
@pytest.mark.parametrize("flags", ["", "-dlto", "-DFROM_THE_GPU", "-dlto -DFROM_THE_GPU", "-G"])
def test_a_program_runs(link, flags):
    build_program(link, arch_of(0), flags)
    assert subprocess.check_output("./program", text=True) == "12 15 7 99 cudaSuccess"


def build_example(arch, lto):
    if not (shutil.which("cmake") and shutil.which("nvcc")):
        pytest.skip("needs cmake and a toolkit")
    write({"dlatool": f'#!/bin/sh\nexec {" ".join(DLATOOL)} "$@"'})
    os.chmod("dlatool", 0o755)
    settings = [f"-DCMAKE_CUDA_ARCHITECTURES={arch}", f"-DCMAKE_INTERPROCEDURAL_OPTIMIZATION={lto}"]
    source = ROOT / "examples" / "cmake"
    subprocess.run(
        ["cmake", source, "-Bbuild", f"-DDLATOOL={Path.cwd()}/dlatool", *settings], check=True
    )
    built = subprocess.run(
        ["cmake", "--build", "build", "-v"], env=environment(), capture_output=True, text=True
    )
    assert (built.returncode, built.stderr) == (0, "")
    assert 'dlatool" link' in built.stdout


def test_the_cmake_example():
    build_example(87, "ON")
    assert "sm_87.cubin" in images_in("build/saxpy")


@pytest.mark.gpu
@pytest.mark.parametrize("lto", ["OFF", "ON"])
def test_the_cmake_example_runs(lto):
    build_example(arch_of(0).number, lto)
    assert subprocess.check_output("build/saxpy", text=True) == "10.5 20.5 30.5 40.5\n"


@pytest.mark.parametrize(("flags", "plain"), [("", "out.cubin"), ("--arch 87,90", "out.fatbin")])
@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_header_holds_the_image(link, flags, plain, language):
    link(f"solo.ptx {flags}", plain).succeeded()
    for _ in range(2):
        assert link(f"solo.ptx {flags} --format json", "3d-kernels.h").json["emit"] == "header"
    program = """
    #include <stdio.h>
    #include "3d-kernels.h"
    #include "3d-kernels.h"
    int main(void) {
      fwrite(kernels_3d_kernels_data, 1, kernels_3d_kernels_size, stdout);
      return (size_t)kernels_3d_kernels_data % 8;
    }
    """
    command = ["cc", "-Wall", "-Wextra", "-Werror", f"-x{language}", "-", "-o", "show"]
    subprocess.run(command, input=program.encode(), check=True)
    assert subprocess.check_output("./show") == Path(plain).read_bytes()


def test_finished_cubins_are_packed(link):
    finished = "solo-87-nordc.cubin solo-90a-nordc.cubin"
    link(f"{finished} solo-nordc.ptx", "out.fatbin").succeeded()
    assert images_in("out.fatbin") == ["sm_80.ptx", "sm_87.cubin", "sm_90a.cubin"]
    assert Path("solo-87-nordc.cubin").read_bytes() in Path("out.fatbin").read_bytes()
    link(f"{finished} --arch 87,90a", "out.h").succeeded()
    assert "A fatbin" in Path("out.h").read_text()
    link("solo-87-nordc.cubin", "out.h").succeeded()
    assert "A cubin" in Path("out.h").read_text()
    link(f"{finished} --arch 87", "out.fatbin").failed(5, "Leave out --arch")
    link("solo-nordc.cubin fp-nordc.cubin", "out.fatbin").failed(5, "both already linked for sm_80")
    link("solo-nordc.cubin fp.ptx", "out.fatbin").failed(5, "only one of them has", "-dc")


@pytest.mark.gpu
@pytest.mark.parametrize("code", ["compute_80", "[sm_80,compute_80]"])
def test_carried_ptx_is_loaded_by_a_later_gpu(link, code):
    from cuda.bindings import driver

    link(f"kernel.cu scale.cu -gencode arch=compute_80,code={code}", "out.fatbin").succeeded()
    arch_of(0)
    _, context = driver.cuDevicePrimaryCtxRetain(0)
    driver.cuCtxSetCurrent(context)
    status, module = driver.cuModuleLoadData(Path("out.fatbin").read_bytes())
    assert (int(status), int(driver.cuModuleGetFunction(module, b"apply")[0])) == (0, 0)


@pytest.mark.parametrize("flags", ["", "--emit cubin"])
@pytest.mark.parametrize("name", ["mine.cu", "mine.CPP", "mine.h", "mine.cuh"])
def test_no_source_is_overwritten(link, name, flags):
    write({name: "// mine"})
    link(f"solo.ptx {flags}", name).failed(2, name)
    link(f"solo.ptx -MF {name}").failed(2, name)
    os.symlink(name, "link.cubin")
    link("solo.ptx", "link.cubin").failed(2)
    write({"Makefile": "all:"})
    link("solo.ptx", "Makefile").failed(2, "Makefile")
    assert Path(name).read_text() == "// mine"


def test_a_dash_is_stdout(link, build_input):
    link("solo.ptx").succeeded()
    command = [*DLATOOL, "link", "solo.ptx", "-o", "-"]
    assert subprocess.check_output(command, env=environment()) == Path("out.cubin").read_bytes()
    assert link("solo.ptx -MF -").succeeded().stdout.startswith("out.cubin:")
    link("solo.ptx --summary", "-").failed(2, "stdout")
    assert not os.path.exists("-")
    ours, theirs = os.openpty()
    assert subprocess.run(command, env=environment(), stdout=theirs).returncode == 2
    os.close(ours)
    os.close(theirs)
