"""What links, and how it is asked for."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dlatool.native.toolchain import toolkit
from tests.support.commands import DLATOOL, ROOT, environment
from tests.support.device_code import (
    archive,
    host_object,
    kernels_of,
    needs_cuda_12,
    nvidia_tool,
    resource_usage,
    sections_of,
)


@pytest.mark.parametrize("caller", ["ptx", "ltoir", "cubin", "fatbin", "o", "cu"])
@pytest.mark.parametrize(
    "callee", ["scale.ptx", "scale.ltoir", "scale-lz4.o", "scale-ltoonly.fatbin"]
)
def test_any_mix_of_kinds(link, caller, callee):
    report = link(f"kernel.{caller} {callee} --format json").succeeded().json
    assert kernels_of() == {"apply"}
    assert (report["arch"], report["lto"]) == ("sm_80", "lto" in caller + callee)


def test_success_is_silent(link):
    outcome = link("kernel.ptx scale.ltoir").succeeded()
    assert outcome.stdout == outcome.stderr == ""
    assert "apply" in link("kernel.ptx scale.ltoir --summary").stdout


def test_ptx_can_call_into_ltoir_that_has_kernels_of_its_own(link):
    link("kernel.ptx scale.ltoir solo.ltoir").succeeded()
    assert kernels_of() == {"apply", "fill"}


def test_kinds_are_known_by_content(link, build_input):
    shutil.copy(*build_input("scale.ltoir"), "sp ace é.ptx")
    assert link("kernel.ptx 'sp ace é.ptx' --format json").json["lto"]


def test_an_input_given_twice_counts_once(link, build_input):
    archive("libscale.a", *build_input("scale.o"))
    shutil.copy("scale.o", "copy.o")
    link("kernel.o scale.o ./scale.o copy.o libscale.a").succeeded()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"// café — {{\n/* .version }} */\n{text}".encode(),
        lambda text: text.encode() + b"\0",
    ],
)
def test_ptx_as_it_is_saved(link, save):
    link("solo.ptx", "clean.cubin").succeeded()
    Path("saved.ptx").write_bytes(save(Path("solo.ptx").read_text()))
    link("saved.ptx").succeeded()
    assert Path("out.cubin").read_bytes() == Path("clean.cubin").read_bytes()


def test_libraries(link, build_input):
    os.mkdir("lib")
    archive("lib/libscale.a", host_object(), *build_input("scale.o"))
    assert link("kernel.o -L lib -lscale").succeeded().stderr == ""
    link("kernel.o -lscale").failed(3, "libscale.a", "-L")


def test_a_thin_archives_members_are_relative_to_it(link, build_input):
    os.mkdir("lib")
    shutil.move(*build_input("scale.o"), "lib/member.o")
    archive("lib/libthin.a", "lib/member.o", flags="rcsT")
    link("kernel.o lib/libthin.a").succeeded()
    shutil.copy(*build_input("scale_badsig.o"), "lib/member.o")
    link("kernel.o lib/libthin.a").failed(5, "lib/libthin.a(member.o)")
    os.remove("lib/member.o")
    link("kernel.o lib/libthin.a").failed(3, "member.o")


def test_response_files(link, build_input):
    os.rename(build_input("kernel.ptx", "scale.ptx")[1], "my scale.ptx")
    Path("more").write_text("'my scale.ptx'")
    Path("args").write_bytes(
        "# inputs\r\nkernel.ptx \\\r\n@more\r\n-arch=sm_87".encode("utf-8-sig")
    )
    assert link("@args --format json").succeeded().json["arch"] == "sm_87"
    Path("more").write_text("@args")
    link("@args").failed(2, "names itself")
    link("@absent").failed(3, "absent")


@pytest.mark.parametrize(
    ("line", "arch"),
    [
        ("kernel.ptx scale-90.ptx", "sm_90"),
        ("kernel.cubin scale-86.cubin", "sm_86"),
        ("solo-90a.ptx", "sm_90a"),
        ("solo-90a.cubin", "sm_90a"),
        ("solo-90a.ltoir", "sm_90a"),
        ("kernel-90.ptx scale-90a.ptx", "sm_90a"),
        ("solo-100f.cubin", "sm_100f"),
        ("solo-120a-ltoonly.fatbin", "sm_120a"),
        ("kernel.ptx scale-80-90.fatbin", "sm_80"),
        ("solo.cu", "sm_87"),
        ("solo.ptx -arch=sm_87", "sm_87"),
        ("solo.ptx -arch compute_89", "sm_89"),
        ("solo.ptx --arch 87", "sm_87"),
        ("solo.o --arch orin --jetpack 7", "sm_87"),
        ("solo.ptx --arch thor", "sm_110"),
        ("solo.ptx -gencode arch=compute_86,code=sm_86", "sm_86"),
    ],
)
def test_arch(link, line, arch):
    assert link(f"{line} --format json").succeeded().json["arch"] == arch
    printed = subprocess.check_output([nvidia_tool("cuobjdump"), "-elf", "out.cubin"], text=True)
    assert f"sm={arch[3:].rstrip('af')}" in printed


def test_native_arch(board, build_input):
    arguments = (
        "link",
        *build_input("solo.ptx"),
        "--arch",
        "native",
        "-o",
        "out.cubin",
        "--format=json",
    )
    assert board(*arguments, driver_version=13020).succeeded().json["arch"] == "sm_87"
    board(*arguments, gpus=0).failed(4, "CUDA_ERROR_NO_DEVICE", "--arch orin")


def test_a_fatbin_for_several_archs(link):
    link("kernel.ptx scale.ltoir --arch 87 --arch 90a", "out.fatbin").succeeded()
    listed = subprocess.check_output([nvidia_tool("cuobjdump"), "-lelf", "out.fatbin"], text=True)
    assert "sm_87" in listed
    assert "sm_90a" in listed
    link("solo.ptx --arch 87,90").failed(2, "fatbin")


def test_ptx_output(link):
    link("kernel.cu scale.ltoir", "out.ptx").succeeded()
    assert b"\0" not in Path("out.ptx").read_bytes()
    subprocess.run([nvidia_tool("ptxas"), "-arch=sm_80", "out.ptx", "-o", "out.cubin"], check=True)
    assert kernels_of() == {"apply"}
    link("kernel.ptx scale.ltoir", "out.ptx").failed(5, "kernel.ptx", "-dlto")
    link("kernel.ltoir", "out.ptx").failed(5, "'scale' is not defined")


def test_lto_is_on_exactly_when_an_input_holds_it(link):
    assert link("kernel-lto.o scale.o --format json").json["lto"]
    assert not link("kernel-lto.o scale.o --no-lto --format json").json["lto"]
    assert link("solo.cu -dlto --format json").json["lto"]
    assert "no effect" in link("solo.ptx --lto").succeeded().stderr
    link("solo.ltoir --no-lto").failed(5, "only LTO-IR")


def test_the_device_runtime_only_when_needed(link):
    link("cdp.ptx").succeeded()
    assert "parent" in kernels_of()
    shutil.copy(toolkit.find_device_runtime(toolkit.require_library("nvjitlink")), ".")
    for line in ("solo.ptx -lcudadevrt", "solo.ptx libcudadevrt.a", "solo.ptx -L. -lcudadevrt"):
        link(line).succeeded()
        assert kernels_of() == {"fill"}


@pytest.mark.parametrize("kind", ["ptx", "ltoir"])
def test_what_the_driver_supplies_may_stay_undefined(link, kind):
    link(f"syscalls.{kind}").succeeded()


def test_code_generation_options(link):
    link("regs_callee.ptx regs_kernel.ptx -maxrregcount=32").succeeded()
    assert int(resource_usage("out.cubin")["tight"]["REG"]) <= 32
    link("solo.cu -lineinfo").succeeded()
    assert ".debug_line" in sections_of("out.cubin")
    link("solo.cu -G -O0").succeeded()
    assert ".debug_info" in sections_of("out.cubin")
    assert "registers" in link("solo.ptx -Xptxas -v,-O1").succeeded().stderr
    link("fp.ltoir -use_fast_math", "out.ptx").succeeded()
    assert "fma.rn.ftz" in Path("out.ptx").read_text()


def test_source_with_headers_and_macros(link):
    os.mkdir("include")
    Path("include/name.h").write_text("#include <cuda_fp16.h>\n#define KERNEL(x) x##_half\n")
    source = '#include "name.h"\n#define JOIN(x) KERNEL(x)\n'
    source += 'extern "C" __global__ void JOIN(STEM)(__half *p) { *p = 1; }'
    Path("k.cu").write_bytes(source.encode("utf-8-sig"))
    link("k.cu -Iinclude -DSTEM=set").succeeded()
    assert kernels_of() == {"set_half"}
    link("k.cu").failed(5, "k.cu:1:", "-I")


def test_werror(link):
    Path("k.cu").write_text("__global__ void k() { int unused; }")
    assert "k.cu:1:" in link("k.cu --arch 87").succeeded().stderr
    link("k.cu --arch 87 --werror", "strict.cubin").failed(5, "--werror")
    assert not os.path.exists("strict.cubin")


@needs_cuda_12
def test_cuda_12(link):
    link("kernel.cu scale.cu --cuda 12 --arch xavier --lto").succeeded()
    old_abi = 7
    assert (Path("out.cubin").read_bytes()[8], kernels_of()) == (old_abi, {"apply"})
    link("solo.ptx --cuda 12").failed(5, "Unsupported .version", "newer CUDA")
    link("solo.ltoir --cuda 12").failed(5, "solo.ltoir", "newer CUDA")
    link("solo.cubin --cuda 12").failed(5, "CUDA 13")
    Path("old.ptx").write_text(
        ".version 7.0\n.target sm_72\n.address_size 64\n.visible .entry k() { ret; }"
    )
    link("old.ptx").failed(5, "--cuda 12")


def test_the_output_is_never_an_input(link):
    link("solo.cubin", "solo.cubin").failed(2, "would overwrite")


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_the_depfile_drives_rebuilds(link, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    header = Path("a b#$:.h")
    header.write_text("\n")
    Path("k.cu").write_text(f'#include "{header}"\n__global__ void k() {{}}')
    link("k.cu --arch 87 --depfile saved.d", "saved").succeeded()
    Path("out.d").write_text(Path("saved.d").read_text().replace("saved:", "out:"))
    Path("Makefile").write_text("out:\n\techo >> out\n-include out.d\n")
    Path("build.ninja").write_text(
        "rule r\n  command = echo >> out\n  depfile = out.d\nbuild out: r\n"
    )

    def builds_so_far():
        subprocess.run([tool], check=True, capture_output=True)
        return len(Path("out").read_text())

    assert (builds_so_far(), builds_so_far()) == (1, 1)
    os.utime(header, (0, os.stat("out").st_mtime + 1))
    assert builds_so_far() == 2
    header.unlink()
    assert builds_so_far() == 3


def test_the_example_makefile():
    shutil.copytree(ROOT / "examples" / "link", "example", ignore=shutil.ignore_patterns("*.cubin"))
    tools = [f"NVCC={nvidia_tool('nvcc')}", f"DLATOOL={' '.join(DLATOOL)}"]
    subprocess.run(["make", "-C", "example", *tools], env=environment(), check=True)
    assert kernels_of("example/out.cubin") == {"_Z7convertPfi"}


def test_an_nvcc_line(link):
    link("-dlink -cubin -rdc=true -m64 -arch=sm_87 kernel.o scale.o -lm -lcudadevrt").succeeded()
    link("solo.ptx -Xunheard-of").failed(2, "'-Xunheard-of'")
    link("solo.ptx", "out.o").failed(2, "--emit")
    link("solo.ptx", "folder/").failed(3, "folder")


@pytest.mark.parametrize(
    "option", ["--arch ''", "-I ''", "-D ''", "--depfile ''", "-Xptxas \udcff"]
)
def test_empty_or_unreadable_values(link, option):
    link(f"solo.ptx {option}").failed(2)
