"""Ordinary CUDA source gives what nvcc gives."""

from pathlib import Path

import pytest

from dlatool.linker.foresight import reason_for_nvcc
from dlatool.linker.options import LinkOptions, SourceOptions
from dlatool.native.toolchain import toolkit
from tests.support.device_code import (
    kernels_of,
    needs_cuda_12,
    nvcc,
    nvidia_tool,
    resource_usage,
    sections_of,
    write,
)

TEMPLATE = "template <class T, int N> __global__ void fill(T *p) { p[0] = N; }\n"
LAUNCHER = "inline void launch() { fill<float, 4><<<1, 1>>>(0); }\n"
PLAIN = "__global__ void plain() {}\n"
WITH_C_HEADERS = """
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <cmath>
#include <cstdint>
struct Pair { char first; double second; };
extern "C" {
__constant__ double doubles[] = {
    M_E, M_LOG2E, M_LOG10E, M_LN2, M_LN10, M_PI, M_PI_2, M_PI_4, M_1_PI, M_2_PI, M_2_SQRTPI,
    M_SQRT2, M_SQRT1_2, FLT_RADIX, FLT_DIG, FLT_MANT_DIG, FLT_MIN_EXP, FLT_MAX_EXP, FLT_EPSILON,
    FLT_MIN, FLT_MAX, DBL_DIG, DBL_MANT_DIG, DBL_MIN_EXP, DBL_MAX_EXP, DBL_EPSILON, DBL_MIN,
    DBL_MAX, INT_MIN, UINT8_MAX, (double)SIZE_MAX, offsetof(Pair, second),
    sizeof(std::uintptr_t), sizeof(uint), sizeof(int_fast16_t), INFINITY, HUGE_VAL, NAN,
    INT8_MIN, INT16_MIN, INT32_MIN, (double)INT64_MIN, UINT16_MAX, UINT32_MAX, INT_LEAST16_MAX,
    (double)UINT_FAST32_MAX, (double)PTRDIFF_MIN, sizeof(INT64_C(1)), sizeof(UINT8_C(1))};
__global__ void k(uint8_t *p, float *x) {
  assert(p);
  printf("%f", std::sqrt(*x));
  x[1] = INFINITY, x[2] = NAN;
}
}
"""


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr(toolkit, "find_nvccs", lambda major: [])


def compiler_of(outcome):
    return outcome.succeeded().json["inputs"][0]["compiler"]


@pytest.mark.parametrize("cuda", [13, pytest.param(12, marks=needs_cuda_12)])
def test_c_headers_have_the_values_of_the_hosts(link, no_nvcc, cuda):
    write({"k.cu": WITH_C_HEADERS})
    assert link(f"k.cu --arch 87 --cuda {cuda}").succeeded().stderr == ""
    nvcc("-arch=sm_87 -cubin k.cu -o theirs.cubin")
    assert sections_of("out.cubin")[".nv.constant3"] == sections_of("theirs.cubin")[".nv.constant3"]


@pytest.mark.parametrize(
    "source",
    [
        "__global__ void k(float *p) { *p = *p > 0 ? M_PI : INFINITY; }",
        "#ifndef M_PI\n#define M_PI 3\n#endif\n__global__ void k(float *p) { *p = M_PI; }",
        "inline int blocks(int n) { return n / 256; }\n"
        "__global__ void k(uint *p) { *p = INT_MAX; }",
        "#define NDEBUG\n#include <assert.h>\n__global__ void k(int *p) { assert((*p = 7) == 0); }",
        "__global__ void k(int *p) {\n"
        "#if __BYTE_ORDER__ != __ORDER_BIG_ENDIAN__\n*p = 1;\n#endif\n}",
        "#include <math.h>\n#include <stdint.h>\n__global__ void k(uint64_t *p) { *p = 1; }",
        "__global__ void k(int64_t *p) { *p = INT_MAX; }",
        "static __device__ int counter;\n__global__ void k() { counter++; }",
    ],
)
def test_nvrtc_alone_gives_nvccs_code(link, no_nvcc, source):
    write({"k.cu": source})
    assert link("k.cu --arch 87").succeeded().stderr == ""
    nvcc("-arch=sm_87 -cubin k.cu -o theirs.cubin")
    (name,) = kernels_of("theirs.cubin")
    assert sections_of("out.cubin")[f".text.{name}"] == sections_of("theirs.cubin")[f".text.{name}"]


def test_a_source_written_for_nvrtc_still_links_in_silence(link):
    source = "#define M_PI 3.14f\n#define INFINITY 1e30f\ntypedef unsigned long long uint64_t;\n"
    write({"k.cu": source + "__global__ void k(uint64_t *p) { *p = M_PI + INFINITY * 0; }"})
    outcome = link("k.cu --arch 87 --werror --format json")
    assert (compiler_of(outcome), outcome.stderr) == ("nvrtc", "")
    write({"k.cu": "constexpr float M_PI = 3.14f;\n__global__ void k(float *p) { *p = M_PI; }"})
    assert link("k.cu --arch 87").succeeded().stderr == ""


def test_a_host_variable_is_not_taken_for_the_devices(link):
    write({"k.cu": "int gain = 1; __global__ void k(int *p) { *p *= gain; }"})
    link("k.cu").failed(5, "gain")
    link("k.cu --compiler nvrtc").failed(5, "host variable", "__device__")


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (f"#include <vector>\n{PLAIN}", ""),
        (TEMPLATE + PLAIN + LAUNCHER.replace("inline ", ""), ""),
        (f"{TEMPLATE}{PLAIN}#ifndef __CUDACC_RTC__\nvoid *f = (void *)fill<int, 2>;\n#endif", ""),
        (f"{TEMPLATE}{PLAIN}void *address() {{ return (void *)fill<int, 2>; }}", "--lto"),
        (f"{PLAIN}#ifdef __NVCC__\n__global__ void more() {{}}\n#endif", ""),
        (f"{PLAIN}#if defined(A) || \\\n__linux__\n__global__ void more() {{}}\n#endif", ""),
        ("#include <cuda/std/cstdint>\n__global__ void k(cuda::std::int64_t *) {}", ""),
        (f"{PLAIN}#ifdef MORE\n__global__ void more() {{}}\n#endif", "-Xcompiler -DMORE"),
        ("#include <stdint.h>\n#include <cuda/std/cstdint>\n__global__ void k(uint64_t *) {}", ""),
        (
            "template <class F> __global__ void each(F f) { f(); }\n"
            "void run() { each<<<1, 1>>>([] __device__() {}); }",
            "--extended-lambda --expt-relaxed-constexpr",
        ),
    ],
)
def test_nvcc_compiles_what_needs_it(link, source, flags):
    write({"k.cu": source})
    first, again = (link(f"k.cu -arch=sm_87 {flags} --format json") for _ in range(2))
    assert (compiler_of(first), again.json["cached"], again.stderr) == ("nvcc", True, first.stderr)
    assert "note: compiled k.cu with nvcc" in first.stderr
    nvcc(f"-arch=sm_87 -cubin k.cu {flags.replace('--lto', '')} -o theirs.cubin")
    assert kernels_of() == kernels_of("theirs.cubin")


@pytest.mark.parametrize(
    "header",
    [
        "void run() { plain<<<1, 1>>>(); }",
        "void wait() { cudaDeviceSynchronize(); }",
        "#include <utility>",
        "#ifdef __GNUC__\n#endif",
    ],
)
def test_the_text_shows_what_needs_nvcc(header):
    write({"a.h": "#include <b.h>", "inner/b.h": header})
    options = LinkOptions(source=SourceOptions(include=("inner",)))
    assert reason_for_nvcc("k.cu", b'#include "a.h"', options, [])
    harmless = b'#include <windows.h>\n// k<<<1, 1>>>()\nchar text[] = "<<<";'
    assert reason_for_nvcc("k.cu", harmless, options, []) is None


def test_such_a_source_is_compiled_once(link):
    write({"k.cu": PLAIN + "void run() { plain<<<1, 1>>>(); }"})
    said = link("k.cu -v").succeeded().stderr
    assert (said.count("k.cu -o"), "nvrtcCompileProgram" in said) == (1, False)


def test_a_false_alarm_does_not_lose_a_source_that_only_nvrtc_takes(link):
    unmarked = "int one() { return 1; }\n__global__ void k(int *p) { *p = one(); }"
    write({"k.cu": f"#if 0\n#include <vector>\n#endif\n{unmarked}"})
    assert compiler_of(link("k.cu --format json")) == "nvrtc"


def test_without_nvcc_missing_kernels_are_not_passed_over(link, no_nvcc):
    hidden = f"#ifndef __CUDACC_RTC__\n{LAUNCHER}#endif\n"
    write({"k.cu": TEMPLATE + PLAIN + LAUNCHER, "hidden.cu": TEMPLATE + PLAIN + hidden})
    link("k.cu").failed(4, "launches a kernel", "cuda-nvcc", "__CUDACC_RTC__", "--instantiate")
    link("hidden.cu -D__CUDACC_RTC__").failed(5, "may instantiate kernels")
    link("hidden.cu -D__CUDACC_RTC__ --werror --instantiate 'fill<float, 4>'").succeeded()
    link("k.cu --compiler nvcc").failed(4, "cannot find an nvcc")


@needs_cuda_12
def test_an_nvcc_of_another_major_version_is_not_used(link, monkeypatch):
    monkeypatch.setattr(
        toolkit, "find_nvccs", lambda major: [toolkit.Tool(nvidia_tool("nvcc"), "PATH")]
    )
    write({"k.cu": f"#include <vector>\n{PLAIN}"})
    link("k.cu --cuda 12").failed(4, "no nvcc of CUDA 12")


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_instantiate(link, compiler):
    write({"k.cu": f"namespace image {{ {TEMPLATE} }}", "other.cu": PLAIN})
    line = f"k.cu --compiler {compiler}"
    link(line).failed(5, "no kernel", "--instantiate")
    link(
        f"{line} other.cu --instantiate 'image::fill<float, 4>' --instantiate 'image::fill<int,1>'"
    ).succeeded()
    assert kernels_of() == {"_ZN5image4fillIfLi4EEEvPT_", "_ZN5image4fillIiLi1EEEvPT_", "_Z5plainv"}
    link(f"{line} --instantiate 'image::fill<4>'").failed(5, "Check --instantiate")
    link(f"{line} other.cu --instantiate 'absent<4>'").failed(5, "'absent<4>'")


def test_options_for_nvrtc(link):
    write({"k.cu": 'extern "C" __global__ void NAME() {}'})
    link("k.cu -Xnvrtc --define-macro=NAME=told").succeeded()
    assert kernels_of() == {"told"}
    write({"host.cu": f"#include <vector>\n{PLAIN}"})
    link("host.cu -Xnvrtc --define-macro=LOST").failed(5, "Leave out -Xnvrtc")
    link("k.cu -Xnvrtc --nonsense").failed(5, "--nonsense")


def test_a_lone_source_may_still_need_linking(link):
    link("cdp.cu --werror").succeeded()
    assert "parent" in kernels_of()
    link("extern_var.cu").failed(5, "'counter' is not defined")


def test_no_shell_reads_a_name_or_a_macro(link):
    write({"k.cu": f"__constant__ char text[] = TEXT;\n{PLAIN}", "`touch ran`.cu": PLAIN})
    link("""k.cu --compiler nvcc '-DTEXT="$HOME, `touch ran`"' """).succeeded()
    assert sections_of("out.cubin")[".nv.constant3"] == b"$HOME, `touch ran`\0"
    link("'`touch ran`.cu' --compiler nvcc").failed(5, "Rename")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["k.ptx", "k.cu"])
def test_an_input_that_needs_nothing_else_is_a_whole_program(link, dlatool, monkeypatch, name):
    # Division is a call in relocatable code, and inlined in a whole program.
    write({"k.cu": 'extern "C" __global__ void k(double *p) { p[0] = p[1] / p[2]; }'})
    nvcc("-arch=sm_87 -ptx k.cu")
    nvcc("-arch=sm_87 -cubin k.cu -o theirs.cubin")
    assert link(f"{name} --format json").json["whole_program"]
    assert sections_of("out.cubin")[".text.k"] == sections_of("theirs.cubin")[".text.k"]
    registers = resource_usage("theirs.cubin")["k"]["REG"]
    dlatool("inspect-module", "k.ptx", "--max-registers", registers).succeeded()
    monkeypatch.setattr(toolkit, "find_assemblers", lambda major: [])
    assert not link(f"{name} --format json").json["whole_program"]
    assert sections_of("out.cubin")[".text.k"] != sections_of("theirs.cubin")[".text.k"]
    assert "ptxas" in link(f"{name} --summary").stdout
    assert "relocatable" in dlatool("inspect-module", "k.ptx").stderr
