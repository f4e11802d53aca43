"""A flag means what it means to nvcc, or dlatool says that it does not."""

import re
import subprocess
from pathlib import Path

import pytest

import dlatool as library
from dlatool.cli.link import CommandLine
from dlatool.errors import UsageError
from tests.support.device_code import images_in, kernels_of, nvcc, nvidia_tool, sections_of, write

SHOWING = """
#define QUOTE_(...) #__VA_ARGS__
#define QUOTE(...) QUOTE_(__VA_ARGS__)
#if __has_include(<which.h>)
#include <which.h>
#endif
__constant__ char shown[] = QUOTE(A | B | WHICH | __CUDA_ARCH__);
__global__ void k() {}
"""


@pytest.fixture
def shown():
    write({"k.cu": SHOWING, "first.h": "#define A early", "flags": "-DA=1\n--options-file more"})
    write({"more": '-DB="2"', **{f"{name}/which.h": f"#define WHICH {name}" for name in "xy"}})
    return lambda path="out.cubin": sections_of(path)[".nv.constant3"].rstrip(b"\0").decode()


@pytest.mark.parametrize(
    "flags",
    [
        "-arch=sm_87 -DA=1,B=2 -Iabsent,y,x",
        r"""-arch sm_87 '-DA="x,y"' '-DB=a\,b' -isystem x -I y""",
        "--gpu-architecture=sm_87 -DA=1 -DB=2 -UA,B -DB=3 --system-include=x,y",
        "-gencode arch=compute_80,code=sm_87 -include first.h",
        "--generate-code=code=sm_89,arch=compute_86 --define-macro A --options-file more",
        "-arch=compute_75 -code=sm_86 -O2 -w -rdc true -Xcompiler -fPIC,-Wall -m64 -t4 -std=c++17",
    ],
)
def test_the_preprocessor_sees_what_nvccs_does(link, shown, flags):
    nvcc(f"-cubin k.cu {flags} -o theirs.cubin")
    write({"last/which.h": ""})
    for compiler in ("nvrtc", "nvcc"):
        link(f"k.cu {flags} -isystem last --compiler {compiler}").succeeded()
        assert shown() == shown("theirs.cubin")


def test_commas_that_nvcc_cannot_take_keep_their_one_meaning(link, shown):
    write({"a,b/which.h": "#define WHICH comma"})
    link("k.cu '-DF(x,y)=x+y' '-DA=F(1,2)' -DB=3,4 -Ia,b").succeeded()
    assert shown() == "1+2 | 3,4 | comma | 870"
    library.link("k.cu", define={"A": "int,B"}, output="out.cubin")
    assert shown() == "int,B | B | WHICH | 870"


def test_options_files_nest_and_are_dependencies(link, shown):
    link("k.cu -optf flags -MMD").succeeded()
    assert shown().startswith("1 | 2 |")
    assert {"flags:", "more:"} <= set(Path("out.d").read_text().split())


@pytest.mark.parametrize(
    "flags",
    [
        "-gencode arch=compute_87,code=[sm_87,compute_87]",
        """-gencode 'arch=compute_80,code="sm_87,compute_80"' """
        "-gencode arch=compute_90a,code=sm_90a",
        "-gencode arch=compute_80,code=compute_80",
        "-arch=sm_87",
    ],
)
def test_a_fatbin_holds_what_nvccs_does(link, flags):
    link(f"solo.cu {flags}", "out.fatbin").succeeded()
    nvcc(f"-fatbin solo.cu {flags} -o theirs.fatbin")
    assert images_in("out.fatbin") == images_in("theirs.fatbin") != []


def test_ptx_of_several_inputs_is_carried_or_missed_aloud(link):
    both = "-gencode arch=compute_87,code=[sm_87,compute_87]"
    assert link(f"kernel.cu scale.ltoir {both}", "out.fatbin").succeeded().stderr == ""
    assert images_in("out.fatbin") == ["sm_87.cubin", "sm_87.ptx"]
    assert "cannot carry PTX" in link(f"kernel.o scale.o {both}", "out.fatbin").succeeded().stderr
    link(f"kernel-lto.o scale-lto.o {both} --werror", "out.fatbin").succeeded()
    assert "cannot carry" in link(f"solo.cu {both}").succeeded().stderr
    link("kernel.o scale.o -gencode arch=compute_87,code=compute_87", "out.fatbin").failed(
        5, "-dlto"
    )
    link("kernel.cu -gencode arch=compute_87,code=compute_87", "out.fatbin").failed(
        5, "not defined"
    )
    link("solo.cu -gencode arch=compute_90,code=sm_87").failed(2, "arch=compute_87")


def test_debugging(link):
    assert "-Xcompiler -g" in link("solo.cu --arch 87 -g -O3").succeeded().stderr
    assert ".debug_info" in sections_of("out.cubin")
    assert link("kernel.cu scale.cu --arch 87 -G -O3").succeeded().stderr == ""
    link("solo.cu --arch 87 -Xcompiler -g").succeeded()
    assert ".debug_info" not in sections_of("out.cubin")


def test_levels_above_zero_are_the_hosts(link):
    link("fp.ptx", "plain.cubin").succeeded()
    assert "-O has no effect" in link("fp.ptx -O1").succeeded().stderr
    assert Path("out.cubin").read_bytes() == Path("plain.cubin").read_bytes()


def test_fmad_false_reaches_the_assembler(link):
    fusable = 'asm("mul.f32 %0, %0, %0; add.f32 %0, %0, 1.0;" : "+f"(*p));'
    write({"k.cu": f'extern "C" __global__ void k(float *p) {{ {fusable} }}'})
    nvcc("-arch=sm_87 -ptx k.cu")
    nvcc("-arch=sm_87 -cubin -fmad=false k.ptx -o theirs.cubin")
    theirs = sections_of("theirs.cubin")[".text.k"]
    for flags, is_same in (("-fmad=false", True), ("", False)):
        link(f"k.ptx {flags}").succeeded()
        assert (sections_of("out.cubin")[".text.k"] == theirs) == is_same


def test_warnings_as_errors_and_unspoken(link):
    write({"k.cu": "__global__ void k() { int unused; }"})
    for flags in ("-Werror all-warnings", "--Werror=reorder,all-warnings", "-Werror"):
        link(f"{flags} k.cu").failed(5, "never referenced")
    link("k.cu -Werror cross-execution-space-call").succeeded()
    link("k.cu --diag-error 177").failed(5, "never referenced")
    link("k.cu -Werror reorder --compiler nvrtc").failed(5, "only nvcc supports")
    assert link("k.cu --arch 87 -w -Werror all-warnings -Xlinker -s").succeeded().stderr == ""
    link("k.cu -Werror=typo").failed(2, "no kind 'typo'")


def test_the_rest_of_a_makefiles_line(link):
    write({"k.cpp": "__global__ void k() {}"})
    line = "-x cu k.cpp -m 64 -maxrregcount 0 -keep -ftemplate-depth 500 -Wreorder -lcuda"
    said = link(f"{line} -arch=all-major", "out.fatbin").succeeded().stderr
    assert all(flag in said for flag in ("--keep", "-ftemplate-depth=500 -Wreorder"))
    assert images_in("out.fatbin") == sorted(
        f"sm_{each}.cubin" for each in (75, 80, 90, 100, 110, 120)
    )
    link(f"{line} --compiler nvcc").succeeded()


def nvccs_flags():
    """Each one's long and short name, and a value if it takes any."""
    text = subprocess.check_output([nvidia_tool("nvcc"), "--help"], text=True)
    values = {
        "--generate-code": "arch=compute_87,code=sm_87",
        "--gpu-code": "sm_87",
        "--Werror": "reorder",
        "--Ofast-compile": "min",
        "--dopt": "on",
        "--dependency-output": "1",  # the help leaves out that it takes one
        "--qpp-config": "1",
    }
    for long, kind, short in re.findall(r"(?m)^(--\S+) +(.*?) *\((-\S+)\) *$", text):
        last_choice = re.search(r"([\w+-]+)}", kind)
        value = values.get(long, last_choice[1] if last_choice else kind and "1")
        yield long, short, [value] if value else []


def reading_of(words):
    try:
        line = CommandLine(words)
    except UsageError as error:
        return error.message.replace(words[0], "FLAG")
    return line.inputs, line.given


def test_both_names_of_every_flag_of_nvccs_are_taken_or_refused_by_name():
    write({"1": ""})
    flags = list(nvccs_flags())
    assert len(flags) > 100
    for long, short, value in flags:
        reading = reading_of([short, *value, "k.cu"])
        # Ours chooses a CUDA version.
        assert long == "--cuda" or reading == reading_of([long, *value, "k.cu"]), long
        if isinstance(reading, str):
            assert re.search("other work|cannot do what nvcc does", reading), long
        elif long != "--help":
            assert reading[0] == ["k.cu"], long


@pytest.mark.parametrize(
    "flags",
    [
        "-lcublas -labsent -lcuda -Werror all-warnings --m64 -err-no --source-in-ptx -dopt on -pg "
        "-default-stream per-thread",
        "-device-stack-protector true -keep-device-functions",
    ],
)
def test_rare_flags_give_nvccs_code(link, flags):
    write(
        {
            "k.cu": "__device__ int spare(int a) { return a + 1; }\n"
            "__global__ void k(int *p, int n) {\n"
            "  int a[99]; for (int i = 0; i < n; i++) a[i] = p[i]; *p = a[p[1]]; }\n"
            "#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM\n__global__ void more() {}\n#endif"
        }
    )
    link(f"-cubin -arch=sm_87 k.cu {flags}").succeeded()
    nvcc(f"-cubin -arch=sm_87 k.cu {flags} -o theirs.cubin")
    ours, theirs = (
        {name: data for name, data in sections_of(path).items() if name.startswith(".text")}
        for path in ("out.cubin", "theirs.cubin")
    )
    assert ours == theirs


def test_a_tools_own_options_file_is_never_stale(link):
    write({"options": "-maxrregcount=32"})
    for _ in range(2):
        report = link("solo.ptx -Xptxas --options-file=options --format json").succeeded().json
        assert (report["cached"], report["whole_program"]) == (False, True)


def test_a_value_is_never_taken_for_a_flag(link):
    outcome = link(
        "solo.ptx -Xcompiler -m64 -Xcompiler -Werror=shadow --ptxas-options -v"
    ).succeeded()
    assert "registers" in outcome.stderr
    assert "-Xcompiler has no effect" in outcome.stderr


def test_host_flags_are_taken_bare_only_on_request(link):
    link("solo.ptx -fPIC").failed(2, "'-fPIC'")
    link(
        "solo.ptx -forward-unknown-to-host-compiler -fPIC -Wall -Werror=shadow -pthread"
    ).succeeded()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("-dc", "nvcc -dc"),
        ("-odir build", "whole path"),
        ("-G -dopt on", "-lineinfo"),
        ("--sumary", "--summary"),
        ("--summary=yes", "does not take a value"),
        ("-code=sm_87", "-arch"),
        ("--instantiate 'k<1>); int x('", "not a kernel"),
    ],
)
def test_mistakes(link, flags, phrase):
    link(f"solo.ptx {flags}").failed(2, phrase)


def test_the_released_spellings(dlatool, build_input):
    build_input("solo.ptx")
    Path("-odd.ptx").write_bytes(Path("solo.ptx").read_bytes())
    dlatool(
        "link", "-oout.cubin", "-j2", "-Gv", "-Ofc=min", "--no-lto", "--", "-odd.ptx"
    ).succeeded()
    assert kernels_of() == {"fill"}
    dlatool("link", "solo.ptx").failed(2, "Missing option '-o'")
    dlatool("link", "solo.ptx", "-o").failed(2, "requires an argument")
    assert "-isystem" in dlatool("link", "solo.ptx", "-h").succeeded().stdout
