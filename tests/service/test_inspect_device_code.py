from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings

from dlatool.formats.elf import Elf
from tests.linker.test_link import needs_cuda_12
from tests.support.damage import damaged
from tests.support.device_code import archive, host_object, resource_usage, symbols_of


@pytest.fixture
def inspect(dlatool):
    return lambda path, *options: dlatool("inspect-module", path, "--format", "json", *options)


def assert_as_cuobjdump_says(report, path):
    usage = resource_usage(path)
    assert report["kernels"]
    for kernel in report["kernels"]:
        figures = [
            kernel[key] for key in ("registers", "stack_bytes", "shared_bytes", "constant_bytes")
        ]
        assert figures == [
            int(usage[kernel["name"]][key]) for key in ("REG", "STACK", "SHARED", "CONSTANT[0]")
        ]


@pytest.mark.parametrize(
    "line",
    [
        "shapes.ptx",
        "shapes.ptx --arch 90",
        "shapes.ptx --arch 120",
        "heavy1.ptx scale.ptx",
        "shared_const1.ptx shared_const2.ptx",
        pytest.param("shapes.cu --cuda 12 --arch 87", marks=needs_cuda_12),
    ],
)
def test_resources(link, inspect, line):
    link(line).succeeded()
    assert_as_cuobjdump_says(inspect("out.cubin").succeeded().json, "out.cubin")


@needs_cuda_12
def test_the_old_abis_arch(link, inspect):
    for arch in ("sm_72", "sm_90", "sm_90a"):
        link(f"solo.cu --cuda 12 --arch {arch}").succeeded()
        assert inspect("out.cubin").json["arch"] == arch


@pytest.mark.parametrize("kind", ["ptx", "ltoir", "cubin", "fatbin", "o"])
def test_names_and_parameters_in_each_kind(inspect, build_input, kind):
    report = inspect(*build_input(f"shapes.{kind}"), "--max-registers", 255).succeeded().json
    assert (report["kind"], report["arch"]) == ("object" if kind == "o" else kind, "sm_80")
    layouts = {
        kernel["demangled"]: [
            (each["offset_bytes"], each["size_bytes"]) for each in kernel["parameters"]
        ]
        for kernel in report["kernels"]
    }
    assert layouts == {
        "void image::blur<float>(float*, char, Pair, short)": [(0, 8), (8, 1), (16, 16), (32, 2)],
        "deep(int*)": [(0, 8)],
        "large": [(0, 8), (8, 8000)],
    }
    assert max(kernel["shared_bytes"] for kernel in report["kernels"]) == 96 * 4
    assert max(kernel["stack_bytes"] for kernel in report["kernels"]) == 40 * 4
    assert report["undefined_symbols"] == []


@pytest.mark.parametrize("kind", ["ptx", "ltoir", "cubin", "o"])
def test_undefined_symbols(inspect, build_input, kind):
    assert inspect(*build_input(f"kernel.{kind}")).json["undefined_symbols"] == ["scale"]


def test_containers_list_their_members(inspect, build_input):
    archive("lib.a", host_object(), *build_input("kernel.o", "scale-lto.o"))
    report = inspect("lib.a").succeeded().json
    assert {(each["name"], each["kind"]) for each in report["members"]} == {
        ("lib.a(kernel.o)", "cubin"),
        ("lib.a(kernel.o)", "ptx"),
        ("lib.a(scale-lto.o)", "ptx"),
        ("lib.a(scale-lto.o)", "ltoir"),
    }
    assert ([each["name"] for each in report["kernels"]], report["undefined_symbols"]) == (
        ["apply"],
        [],
    )


def test_limits(link, dlatool, inspect, build_input):
    link("shapes.ptx").succeeded()
    assert (
        inspect("out.cubin", "--max-stack-bytes", 160, "--max-shared-bytes", 384)
        .succeeded()
        .json["passed"]
    )
    for flag, limit in (
        ("--max-stack-bytes", 159),
        ("--max-shared-bytes", 383),
        ("--max-registers", 4),
    ):
        assert inspect("out.cubin", flag, limit).failed(1).json["violations"]
    assert (
        "deep(int*) (sm_80) has 160"
        in dlatool("inspect-module", "shapes.ptx", "--max-stack-bytes", 0).stdout
    )


def test_a_limit_that_cannot_be_checked_does_not_pass(link, inspect, build_input):
    for name in build_input("kernel.ptx", "kernel.cubin", "kernel.o"):
        inspect(name, "--max-registers", 255).failed(4, "'scale'", "Link the file first")
    link("recursive.ptx").succeeded()
    inspect("out.cubin", "--max-stack-bytes", 1_000_000).failed(1)


@pytest.mark.parametrize("name", ["shapes.cubin", "shapes.o"])
def test_the_elf_reader_agrees_with_pyelftools(build_input, name):
    ours = Elf(Path(*build_input(name)).read_bytes())
    with open(name, "rb") as file:
        theirs = [(section.name, section["sh_size"]) for section in ELFFile(file).iter_sections()]
    assert [(section.name, section.size) for section in ours.sections] == theirs
    assert {each.name: (each.size, each.is_defined) for each in ours.symbols()} == {
        name: (each["st_size"], each["st_shndx"] != "SHN_UNDEF")
        for name, each in symbols_of(name).items()
    }


@pytest.mark.parametrize(
    "name", ["kernel.ptx", "kernel.cubin", "kernel.fatbin", "kernel-lz4.o", "lib.a"]
)
def test_damaged_files(inspect, build_input, name):
    path = archive(name, *build_input("kernel.o")) if name == "lib.a" else build_input(name)[0]

    @settings(max_examples=150)
    @given(damaged(Path(path).read_bytes()))
    def check(data):
        Path("damaged").write_bytes(data)
        outcome = inspect("damaged")
        assert outcome.code in (0, 3), outcome.stderr

    check()
