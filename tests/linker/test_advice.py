"""Each hint is followed, and the link then succeeds."""

import re
import shutil
from pathlib import Path

import pytest

from dlatool.native.toolchain import toolkit
from tests.support.device_code import kernels_of, needs_cuda_12, nvcc, write

OLD_PTX = ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry k() { ret; }"


def advised(outcome, pattern):
    return re.findall(pattern, outcome.failed(5).stderr.partition("hint:")[2])


@needs_cuda_12
@pytest.mark.parametrize("line", ["solo.cu --arch 72", "old.ptx"])
def test_an_arch_that_cuda_13_dropped(link, line):
    write({"old.ptx": OLD_PTX})
    older, later = advised(link(line), r"--cuda \d+|--arch \d+")
    link(f"{line} {older}").succeeded()
    link(f"{line.removesuffix(' --arch 72')} {later}").succeeded()


@needs_cuda_12
@pytest.mark.parametrize("line", ["solo.cu --arch thor", "old.ptx --arch thor"])
def test_an_arch_that_cuda_12_lacks(link, line):
    write({"old.ptx": OLD_PTX})
    link(f"{line} {advised(link(f'{line} --cuda 12'), '--cuda 13')[0]}").succeeded()


@needs_cuda_12
def test_cuda_12_is_never_mixed_with_13(link):
    for name in ("solo.ptx", "solo.ltoir", "solo.cubin"):
        assert "pip install" not in link(f"{name} --cuda 12").failed(5, "source").stderr
    link("solo.cu --cuda 12").succeeded()
    found = toolkit.find_device_runtime(toolkit.require_library("nvjitlink", 12))
    assert found is None or Path(found).with_name("libcudart.so.12").exists()
    newer = toolkit.find_device_runtime(toolkit.require_library("nvjitlink", 13))
    link(f"cdp.cu {newer} --cuda 12").failed(5, "libcudadevrt.a", "CUDA 13")


@pytest.mark.parametrize("asked", ["87", "120"])
def test_a_fatbin_for_one_chip(link, asked):
    line = "solo-120a-ltoonly.fatbin"
    (flag,) = advised(link(f"{line} --arch {asked}"), r"--arch \w+")
    assert link(f"{line} {flag} --format json").succeeded().json["arch"] == "sm_120a"


@pytest.mark.parametrize("flags", ["", "--lto"])
def test_memory_spaces_that_disagree(link, flags):
    use = "extern {} int table[4]; __global__ void k(int *p) {{ *p = table[*p]; }}"
    write({"table.cu": "__constant__ int table[4];", "use.cu": use.format("__device__")})
    link(f"table.cu use.cu {flags}").failed(
        5, "use.cu declares 'table' __device__", "table.cu defines it __constant__"
    )
    write({"use.cu": use.format("__constant__")})
    link(f"table.cu use.cu {flags}").succeeded()


def test_shared_memory_declared_as_global(link):
    write(
        {
            "a.cu": "__shared__ int s;",
            "b.cu": "extern __device__ int s; __global__ void k() { s = 1; }",
        }
    )
    link("a.cu b.cu").failed(5, "declared in b.cu", "in a.cu")


@pytest.mark.parametrize("form", ["cu", "cubin", "cu --lto"])
@pytest.mark.parametrize(("space", "limit"), [("__constant__", 65_536), ("__shared__", 49_152)])
def test_an_overflow_says_how_much_to_shrink(link, form, space, limit):
    def attempt(size):
        callee = "__device__ int f(int i) { return big[i]; }"
        caller = "__device__ int f(int); __global__ void k(int *p) { *p = f(small[*p]); }"
        write({"a.cu": f"{space} volatile char big[{size}]; {callee}"})
        write({"b.cu": f"{space} volatile char small[30000]; {caller}"})
        if form == "cubin":
            nvcc("-arch=sm_87 -rdc=true -cubin a.cu b.cu")
        return link(f"a.{form} b.{form}")

    outcome = attempt(40_000).failed(
        5, f"{limit:,}", "'big', 40,000 bytes\n  b.c", "'small', 30,000"
    )
    (excess,) = advised(outcome, r"by ([\d,]+) bytes")
    attempt(40_000 - int(excess.replace(",", ""))).succeeded()


def test_lto_ir_of_a_debug_build_by_numba(link, dlatool):
    """libNVVM's -numba-debug uses the newer LLVM for every arch, as it does for sm_100."""
    from cuda.bindings import nvvm

    layout = b"e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-"
    layout += b"f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
    text = b'target datalayout = "%s"' % layout
    text += b"""
    target triple = "nvptx64-nvidia-cuda"
    define void @k() { ret void }
    @llvm.used = appending global [1 x i8*] [i8* bitcast (void ()* @k to i8*)],
        section "llvm.metadata"
    !nvvm.annotations = !{!0}
    !0 = !{void ()* @k, !"kernel", i32 1}
    !nvvmir.version = !{!1}
    !1 = !{i32 2, i32 0, i32 3, i32 2}
    !llvm.module.flags = !{!2}
    !2 = !{i32 2, !"Debug Info Version", i32 3}
    !llvm.dbg.cu = !{!3}
    !3 = distinct !DICompileUnit(language: DW_LANG_C, file: !4, emissionKind: FullDebug)
    !4 = !DIFile(filename: "k.py", directory: ".")
    """
    program = nvvm.create_program()
    nvvm.add_module_to_program(program, text, len(text), "k")
    nvvm.compile_program(
        program, 5, ["-arch=compute_80", "-gen-lto", "-g", "-opt=0", "-numba-debug"]
    )
    data = bytearray(nvvm.get_compiled_result_size(program))
    nvvm.get_compiled_result(program, data)
    Path("debug.ltoir").write_bytes(data)
    link("debug.ltoir").succeeded()
    assert kernels_of() == {"k"}
    dlatool("inspect-module", "debug.ltoir").succeeded()
    if toolkit.find_library("nvjitlink", 12):
        assert "damaged" not in link("debug.ltoir --cuda 12").failed(5, "as PTX").stderr


def test_llvm_bitcode_is_named(link, dlatool):
    folder = Path(toolkit.find_stub_toolkit(13), "nvvm", "libdevice")
    shutil.copy(folder / "libdevice.10.bc", "clang.bc")
    link("clang.bc").failed(3, "LLVM bitcode", "PTX")
    assert "trtexec" not in dlatool("inspect-module", "clang.bc").failed(3, "LLVM bitcode").stderr


def test_a_missing_header_and_host_code(link):
    write({"k.cu": '#include "mine.h"\n__global__ void k() {}', "inc/mine.h": "#include <vector>"})
    for compiler in ("nvrtc", "nvcc"):
        assert advised(link(f"k.cu --compiler {compiler}"), "-I")
    assert advised(link("k.cu -Iinc --compiler nvrtc"), "Leave out --compiler nvrtc")
    link("k.cu -Iinc").succeeded()
