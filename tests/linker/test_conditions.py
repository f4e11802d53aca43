"""An #if takes the branch that it takes under nvcc, or the link fails."""

import subprocess

import pytest

from dlatool.linker.compiler_macros import AGREED, FAMILIES, listed_macros
from dlatool.native.toolchain import toolkit
from tests.linker.compiler_macros import STAND_INS, macros_of_nvcc
from tests.support.device_code import (
    kernels_of,
    needs_cuda_12,
    nvcc,
    nvidia_tool,
    sections_of,
    write,
)

BRANCHES = """
extern "C" __global__ void yes() {}
#else
extern "C" __global__ void no() {}
#endif
"""
PASTE = "#define JOIN(a, b) a##b\n#define PASTE(a, b) JOIN(a, b)\n"
# Each is true for nvcc. Beside it is what the refusal names.
TRUE_FOR_NVCC = [
    ("#include <stdlib.h>\n#if BYTE_ORDER != 0", "BYTE_ORDER"),
    ("#if 0\n#elif defined PATH_MAX", "PATH_MAX"),
    ("#define ALIAS __WORDSIZE\n#define WIDE (ALIAS == 64)\n#if WIDE", "__WORDSIZE"),
    ("#if FROM_A_FLAG", "RAND_MAX"),
    ('#include "own.h"\n#ifdef ON_LINUX', "__linux__"),
    ("#i\\\nfdef __GN\\\r\nUC__", "__GNUC__"),
    ("/* a\n*/ # /* b\n*/ ifdef /* c\n*/ EOF", "EOF"),
    ('__device__ char text[] = "/*";\n#if __SIZEOF_LONG__ /* d */', "__SIZEOF_LONG__"),
    ('__device__ char text[] = R"(" /*)";\n#ifdef __NVCC__', "__NVCC__"),
    ("#if 1'0 && _GLIBCXX_RELEASE && 1'0", "_GLIBCXX_RELEASE"),
    ("%:ifdef linux", "linux"),
    (f"{PASTE}#if PASTE(RAND, _MAX)", "RAND_MAX"),
    (f"{PASTE}#define ON_870 BUFSIZ\n#if PASTE(ON_, __CUDA_ARCH__)", "BUFSIZ"),
    ("#if __has_include(<unistd.h>)", "<unistd.h>"),
    ('#if __has_include("unistd.h")', '"unistd.h"'),
    ("#ifndef __CUDACC_RTC__", "-D__CUDACC_RTC__"),
    ("#ifndef __EDG__", "__EDG__"),
]


def test_each_way_to_reach_a_macro_needs_nvcc(link):
    write({"own.h": "#ifdef __linux__\n#define ON_LINUX\n#endif"})
    flags = "-arch=sm_87 -DFROM_A_FLAG=RAND_MAX"
    for condition, macro in TRUE_FOR_NVCC:
        write({"k.cu": condition + BRANCHES})
        link(f"k.cu {flags} --compiler nvrtc").failed(5, "k.cu needs nvcc", macro)
    every = (
        f"namespace n{number} {{\n{condition}\n#else\n#error\n#endif\n}}\n"
        for number, (condition, _) in enumerate(TRUE_FOR_NVCC)
    )
    write({"k.cu": f"{''.join(every)}#if 1{BRANCHES}"})
    assert "compiled k.cu with nvcc" in link(f"k.cu {flags}").succeeded().stderr


def test_a_users_own_macros_need_no_nvcc(link):
    guards = ("OWN_H", "_OWN_H_", "__OWN_H__", "__NV_UTILS_H__", "CUDA_KERNELS_CUH")
    write({"own.h": "".join(f"#ifndef {name}\n#define {name}\n#endif\n" for name in guards)})
    source = f"""
    #include "own.h"
    #include <cuda_fp16.h>
    // #ifdef __GNUC__
    #ifndef LIMIT
    #define LIMIT INT_MAX
    #endif
    #define TWICE(EOF) (2 * EOF)
    #define USE_FAST 1
    {PASTE}
    #if !defined(MY_DEBUG) && !_DEBUG && !defined _WIN32 && defined(LIMIT) && TWICE(TILE) == 8 \\
        && PASTE(USE_, FAST) && __has_include("own.h") && __CUDA_ARCH__ >= 800"""
    write({"k.cu": source + BRANCHES})
    assert link("k.cu --arch 87 -DTILE=4 --compiler nvrtc").succeeded().stderr == ""
    assert kernels_of() == {"yes"}


def test_the_list_has_every_macro_of_this_nvcc():
    names = macros_of_nvcc([*STAND_INS, "cuda_fp16.h", "cooperative_groups.h"])
    assert {"BYTE_ORDER", "CUDART_VERSION"} <= names
    assert {name for name in names - listed_macros() if not name.startswith(FAMILIES)} == set()


@pytest.mark.parametrize("flags", ["-arch=sm_87", "-arch=sm_90a -G -rdc=true -std=c++14"])
def test_the_agreed_macros_agree(link, flags):
    only_defined = {"__FILE__", "NULL", "assert", "__host__", "__device__", "__global__"}
    only_defined |= {"__constant__", "__shared__", "__forceinline__"}
    only_defined |= {"__launch_bounds__", "__align__"}
    values = "".join(
        f"#ifdef {name}\n{1 if name in only_defined else name},\n#else\n-1,\n#endif\n"
        for name in sorted(AGREED)
    )
    write({"k.cu": f"__constant__ double v[] = {{\n{values}}};\n#if 1{BRANCHES}"})
    nvcc(f"{flags} -cubin k.cu -o theirs.cubin")
    link(f"k.cu {flags} --compiler nvrtc").succeeded()
    assert sections_of("out.cubin")[".nv.constant3"] == sections_of("theirs.cubin")[".nv.constant3"]


def test_what_only_a_header_or_an_option_defines(link, monkeypatch):
    line = "k.cu --compiler nvrtc"
    write({"k.cu": f"#include <math_constants.h>\n#ifdef CUDART_PI_F{BRANCHES}"})
    link(line).failed(5, "CUDART_PI_F")
    write({"k.cu": f"#ifdef __SANITIZE_ADDRESS__{BRANCHES}"})
    link(f"{line} -Xcompiler -fsanitize=address").failed(5, "__SANITIZE_ADDRESS__")
    write({"k.cu": f"#if 0\n#elifndef OWN{BRANCHES}"})
    link(line).failed(5, "#elifndef")
    write({"k.cu": f"#ifdef OWN{BRANCHES}"})
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-ccbin=/usr/bin/g++")
    assert link("k.cu --arch 87").succeeded().stderr == ""
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DOWN")
    link(line).failed(5, "OWN")


def test_the_level_reaches_nvccs_preprocessor(link):
    write({"k.cu": f"#ifdef __OPTIMIZE__{BRANCHES}"})
    for level in ("", "-O2"):
        command = [nvidia_tool("nvcc"), "-E", *level.split(), "k.cu"]
        link(f"k.cu {level}").succeeded()
        (kernel,) = kernels_of()
        assert f"void {kernel}()" in subprocess.check_output(command, text=True)


def test_a_branch_that_nvcc_refuses_is_not_passed_over(link):
    write({"k.cu": f"#ifndef __CUDACC_RTC__\n#error for NVRTC{BRANCHES}"})
    link("k.cu").failed(5, "for NVRTC", "give -D__CUDACC_RTC__")
    link("k.cu -D__CUDACC_RTC__").succeeded()
    assert kernels_of() == {"no"}


@needs_cuda_12
def test_without_an_nvcc_of_the_linkers_cuda(link, monkeypatch):
    newer = toolkit.Tool(nvidia_tool("nvcc"), "PATH")
    monkeypatch.setattr(toolkit, "find_nvccs", lambda major: [newer])
    write({"k.cu": f"#if BYTE_ORDER == BIG_ENDIAN{BRANCHES}"})
    link("k.cu --arch orin").failed(4, "BIG_ENDIAN", "cuda-nvcc-12-6", "--jetpack 7")
    assert "--jetpack 7" not in link("k.cu --arch xavier").failed(4, "cuda-nvcc=12.6").stderr
    link("k.cu --arch orin --compiler nvrtc").failed(5, "Leave out --compiler nvrtc")
    link("k.cu --arch orin --jetpack 7").succeeded()
    write({"k.cu": "__global__ void k() { mistake; }"})
    link("k.cu --arch orin").failed(5, "mistake")


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_only_capital_g_is_a_debug_build_to_a_source(link, compiler):
    write({"k.cu": f"#ifdef __CUDACC_DEBUG__{BRANCHES}"})
    link(f"k.cu -g --compiler {compiler}").succeeded()
    assert kernels_of() == {"no"}


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_source_sees_every_arch_of_a_fatbin(link, compiler):
    """NVIDIA's manual for nvcc has the list in rising order, of the archs compiled as."""
    source = """
    constexpr int archs[] = {__CUDA_ARCH_LIST__};
    static_assert(sizeof archs == 8 && archs[0] == 750 && archs[1] == 870, "");
    __global__ void k() {}"""
    write({"k.cu": source})
    archs = "-gencode arch=compute_87,code=sm_87 -gencode arch=compute_75,code=sm_80"
    link(f"k.cu {archs} --compiler {compiler}", "out.fatbin").succeeded()
