"""The cache and the depfile follow the headers that the compiler really read."""

import os
import time
from pathlib import Path

import pytest

from dlatool.linker.headers import record_headers
from tests.support.device_code import kernels_of, needs_cuda_12, write

KERNEL = 'extern "C" __global__ void NAME() {}'
COMPILERS = ["", pytest.param("--cuda 12", marks=needs_cuda_12), "--compiler nvcc"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_changed_or_shadowed_header_is_a_miss(cached, compiler):
    write(
        {
            "k.cu": f"#define QUOTE(x) #x\n#include QUOTE(outer.h)\n{KERNEL}",
            "second/outer.h": "#pragma once\n# /* why */ include \\\n<sub/inner.h>",
            "second/sub/inner.h": "#define NAME one",
        }
    )
    line = f"k.cu -Ifirst,second {compiler}"
    assert (cached(line), cached(line), kernels_of()) == (False, True, {"one"})
    # In place; from an earlier folder, which did not exist; and from beside the source.
    for path, name in (
        ("second/sub/inner.h", "two"),
        ("first/sub/inner.h", "six"),
        ("outer.h", "ten"),
    ):
        write({path: f"#define NAME {name}"})
        assert (cached(line), kernels_of()) == (False, {name})
    write({"first/unrelated.h": "", "notes.txt": ""})
    assert cached(line)


def test_a_header_that_is_reached_through_the_toolkits(link):
    vendored = "#undef NAME\n#define NAME {}\n#include_next <cuda/std/type_traits>\n"
    write(
        {
            "k.cu": f"#define NAME none\n#include <cooperative_groups.h>\n{KERNEL}",
            "vendor/.keep": "",
        }
    )
    link("k.cu -Ivendor").succeeded()
    for name in ("one", "two"):
        write({"vendor/cuda/std/type_traits": vendored.format(name)})
        link("k.cu -Ivendor --depfile out.d").succeeded()
        assert kernels_of() == {name}
    rules = Path("out.d").read_text()
    assert "vendor/cuda/std/type_traits" in rules
    assert "cooperative_groups.h" not in rules


@pytest.mark.parametrize(
    ("condition", "is_cacheable"),
    [
        ('#if __has_include("extra.h")', True),
        ("#define HAS(x) __has_include(x)\n#if HAS(<extra.h>)", True),
        ("#define QUOTE(x) #x\n#if __has_include(QUOTE(extra.h))", False),
    ],
)
def test_a_header_that_is_only_asked_about(cached, condition, is_cacheable):
    write(
        {"k.cu": f"{condition}\n#define NAME with\n#else\n#define NAME without\n#endif\n{KERNEL}"}
    )
    assert (cached("k.cu -I."), cached("k.cu -I."), kernels_of()) == (
        False,
        is_cacheable,
        {"without"},
    )
    write({"extra.h": ""})
    assert (cached("k.cu -I."), kernels_of()) == (False, {"with"})


def test_a_second_mention_can_come_to_mean_another_file(cached):
    write({"k.cu": f'#include <a.h>\n#include "lib/b.h"\n{KERNEL}', "lib/b.h": '#include "a.h"'})
    write({"inc/a.h": "#pragma once\n#define NAME one"})
    cached("k.cu -Iinc")
    write({"lib/a.h": "#undef NAME\n#define NAME two"})
    assert (cached("k.cu -Iinc"), kernels_of()) == (False, {"two"})


@pytest.mark.parametrize("line", ["clock.cu", "k.cu -DWHEN=__TIME__", "k.cu -Xnvrtc -pch"])
def test_what_cannot_be_known_is_not_cached(cached, line):
    write({"k.cu": KERNEL, "clock.cu": f"__device__ char when[] = __DATE__; {KERNEL}"})
    assert (cached(line), cached(line)) == (False, False)


def test_a_depfile_is_whole_or_refused(link):
    write({"k.cu": KERNEL})
    link("k.cu -Xnvrtc -pch -MMD").failed(5, "did not list all headers")
    assert not Path("out.d").exists()


def test_a_header_saved_during_the_compilation_is_not_trusted():
    started = time.time_ns() - 50_000_000
    write({"a.h": ""})
    assert not record_headers(["a.h"], [], [], ("k.cu", b""), started).are_unchanged()
    assert record_headers(["a.h"], [], [], ("k.cu", b""), time.time_ns()).are_unchanged()


def test_two_checkouts_do_not_share_their_first_header(link, monkeypatch, tmp_path):
    for name in ("one", "two"):
        write(
            {
                f"{tmp_path}/{name}/k.cu": KERNEL,
                f"{tmp_path}/{name}/config.h": f"#define NAME {name}",
            }
        )
        monkeypatch.chdir(tmp_path / name)
        link("k.cu -include config.h").succeeded()
        assert kernels_of() == {name}


def test_a_header_is_never_overwritten(link):
    write({"k.cu": f'#include "table"\n{KERNEL}', "table": "// mine"})
    link("k.cu", "table").failed(2, "overwrit")
    assert Path("table").read_text() == "// mine"


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_depfiles_as_nvcc_writes_them(link, compiler):
    source = '#include "my own.h"\n#include <cuda_fp16.h>\n'
    source += "#ifdef __CUDA_ARCH__\n#include <lib.h>\n#endif\n"
    write({"k.cu": source + KERNEL, "my own.h": "", "sys/lib.h": ""})
    line = f"k.cu -isystem sys --compiler {compiler}"
    link(f"{line} -MD -MP").succeeded()
    every = Path("out.d").read_text()
    assert every.startswith("out.cubin:")
    assert all(name in every for name in ("k.cu", "my\\ own.h", "sys/lib.h", "cuda_fp16.h"))
    link(f"{line} -MMD -MF own.d -MT '$(OUT)'").succeeded()
    assert Path("own.d").read_text().startswith("$(OUT): \\\n  k.cu \\\n  my\\ own.h\n")


@pytest.mark.parametrize(
    ("option", "encoding"), [("-I=inc", "utf-8"), ("-I ' inc'", "utf-8"), ("-Iinc", "utf-16")]
)
def test_headers_are_found_just_as_the_compiler_finds_them(link, option, encoding):
    os.mkdir("inc")
    Path("k.cu").write_text('#include "name.h"\nextern "C" __global__ void NAME() {}', encoding)
    for name in ("one", "two"):
        Path("inc/name.h").write_text(f"#define NAME {name}")
        link(f"k.cu {option}").succeeded()
        assert kernels_of() == {name}
