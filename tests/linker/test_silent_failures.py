"""Each way in which bare nvJitLink reports success wrongly, crashes or hangs."""

import os
import subprocess
from pathlib import Path

import pytest

from dlatool.native.toolchain import compilers
from tests.doubles.build import compile_library
from tests.support import faulty
from tests.support.device_code import (
    archive,
    host_object,
    kernels_of,
    sections_of,
    symbols_of,
    write,
)


@pytest.mark.parametrize(
    ("first", "second"),
    [(kind, kind) for kind in ("ptx", "cubin", "fatbin", "o", "ltoir")] + [("ltoir", "ptx")],
)
@pytest.mark.parametrize("caller", ["ptx", "ltoir"])
def test_a_function_defined_twice(link, caller, first, second):
    outcome = link(f"kernel.{caller} scale.{first} scale_dup.{second}")
    outcome.failed(5, "'scale' is defined in both", f"scale.{first}", f"scale_dup.{second}")
    assert not os.path.exists("out.cubin")


def test_other_things_defined_twice(link, build_input):
    link("solo.ptx solo.cubin").failed(5, "'fill' is defined in both")
    link("globals.ptx globals.ltoir").failed(5, "'host_table' is defined in both")
    archive("libdup.a", *build_input("scale_dup.o"))
    link("kernel.o scale.o libdup.a").failed(5, "libdup.a(scale_dup.o)")


@pytest.mark.parametrize("caller", ["ptx", "ltoir", "cubin"])
@pytest.mark.parametrize("callee", ["ptx", "ltoir", "cubin"])
def test_signatures_that_disagree(link, caller, callee):
    outcome = link(f"kernel.{caller} scale_badsig.{callee}")
    outcome.failed(5, "signature", f"kernel.{caller}", f"scale_badsig.{callee}")


@pytest.mark.parametrize("kind", ["ptx", "ltoir", "cubin"])
def test_undefined_symbols(link, kind):
    link(f"solo.{kind} extern_var.{kind}").failed(
        5, f"'counter' is not defined; needed by extern_var.{kind}"
    )
    link(f"kernel.{kind} solo.{kind}").failed(5, f"'scale' is not defined; needed by kernel.{kind}")


def test_why_a_symbol_is_undefined(link):
    link("cxx_kernel.ptx scale.ptx").failed(5, "'scale(float)'", 'extern "C"')
    link("kernel.ptx scale-nordc.ptx").failed(5, "-rdc=true")


@pytest.mark.parametrize("name", ["solo-nordc.cubin", "solo-nordc.o", "solo-nordc.fatbin"])
@pytest.mark.parametrize("arch", [80, 87])
def test_code_that_is_already_linked(link, name, arch):
    link(f"kernel.ptx scale.ptx {name} --arch {arch}").failed(5, name, "-dc")


def test_archive_members_that_are_not_objects(link, build_input):
    archive("libmixed.a", *build_input("solo.cubin", "kernel.ptx", "scale.ltoir"), flags="rcS")
    link("libmixed.a").succeeded()
    assert kernels_of() == {"fill", "apply"}


def test_a_cubin_named_as_an_object(link, build_input):
    os.rename(*build_input("solo.cubin"), "named.o")
    link("named.o").succeeded()
    assert kernels_of() == {"fill"}


def test_an_object_merged_by_ld(link, build_input):
    subprocess.run(
        ["ld", "-r", *build_input("kernel.o", "scale.o", "solo.o"), "-o", "merged.o"], check=True
    )
    link("merged.o").succeeded()
    assert kernels_of() == {"fill", "apply"}


def test_inputs_without_device_code(link):
    Path("none.a").write_text("!<arch>\n")
    names = [
        host_object(),
        archive("libhost.a", "host.o"),
        host_object("host.so", "-shared"),
        "none.a",
    ]
    warnings = link(f"solo.ptx {' '.join(names)}").succeeded().stderr
    assert warnings == "".join(f"warning: {name} holds no device code\n" for name in names)
    link("host.o").failed(5, "no device code")


def test_nothing_to_output(link):
    link("").failed(2, "no inputs")
    link("library_only.ptx scale.ltoir").failed(5, "no kernel")


@pytest.mark.parametrize("joint", [b"\0", b""])
def test_two_modules_in_one_ptx_file(link, build_input, joint):
    parts = [Path(name).read_bytes() for name in build_input("solo.ptx", "globals.ptx")]
    Path("joined.ptx").write_bytes(joint.join(parts))
    link("joined.ptx").failed(3, "joined.ptx", "a separate input")


def test_kernels_used(link):
    link("solo.ptx globals.ptx fp.ptx -kernels-used=fill,check").succeeded()
    assert kernels_of() == {"fill", "check"}
    link("shapes.ptx --kernels-used image::blur").succeeded()
    assert len(kernels_of()) == 1
    link("solo.ptx --kernels-used typo").failed(5, "matches no kernel", "'fill'")


@pytest.mark.parametrize(
    "option", ["-kernels-used=check", "-optimize-unused-variables", "-variables-used=error_flag"]
)
def test_lto_keeps_what_the_host_sets_and_reads(link, option):
    link("globals.ltoir", "plain.cubin").succeeded()
    outcome = link(f"globals.ltoir {option}").succeeded()
    assert {"host_table", "error_flag"} <= symbols_of("out.cubin").keys()
    assert sections_of("out.cubin")[".text.check"] == sections_of("plain.cubin")[".text.check"]
    assert ("never_used" in outcome.stderr) == ("never_used" not in symbols_of("out.cubin"))


def test_ltoir_built_without_fma_stays_without(link):
    link("fp-lto.o", "fused.ptx").succeeded()
    link("fp-lto-nofma.o", "unfused.ptx").succeeded()
    link("fp-nofma.ltoir -fmad=false", "told.ptx").succeeded()
    assert ["fma." in Path(f"{name}.ptx").read_text() for name in ("fused", "unfused", "told")] == [
        True,
        False,
        False,
    ]


def test_float_options_on_ptx_are_not_silently_idle(link):
    assert "fp.ptx" in link("fp.ptx -ftz=true").succeeded().stderr


def test_each_units_constants_keep_their_own_offset(link):
    link("const_unit1.ptx const_unit2.ptx").succeeded()
    sections = sections_of("out.cubin")
    assert sections[".text.read1"] != sections[".text.read2"]


@pytest.mark.parametrize(
    "name",
    ["scale.cubin", "scale.fatbin", "scale-ltoonly.fatbin", "scale.o", "lib.a", "scale.ltoir"],
)
@pytest.mark.parametrize("share", [0, 0.03, 0.1, 0.5, 0.75, 0.9, 0.99])
def test_truncated_inputs(link, build_input, name, share):
    whole = Path(
        archive(name, *build_input("scale.o")) if name == "lib.a" else build_input(name)[0]
    ).read_bytes()
    Path("cut").write_bytes(whole[: int(len(whole) * share)])
    outcome = link("solo.ptx cut")
    # Only the library can tell that LTO-IR is cut short.
    assert outcome.code in ((3, 5) if name.endswith("ltoir") else (3,))
    outcome.failed(outcome.code, "cut")


def test_an_archive_cut_between_members(link, build_input):
    whole = Path(archive("lib.a", *build_input("scale.o", "solo.o"))).read_bytes()
    Path("lib.a").write_bytes(whole[: whole.rindex(b"solo.o/")])
    link("kernel.o lib.a").failed(3, "truncated")


def test_truncated_ptx(link, build_input):
    text = Path(*build_input("solo.ptx")).read_text()
    for end in (text.index("ret;"), text.index("fill_param_1")):
        Path("cut.ptx").write_text(text[:end])
        link("fp.ptx cut.ptx").failed(3, "cut.ptx: truncated")
    Path("cut.ptx").write_text(text[: text.index(".visible")])
    assert "cut.ptx defines nothing" in link("fp.ptx cut.ptx").succeeded().stderr


def test_a_duplicate_after_an_lto_link_in_one_process(link):
    link("kernel.ltoir scale.ltoir").succeeded()
    link("kernel.cubin scale_badsig.cubin").failed(5, "signature")


def test_errors_give_the_place(link, build_input):
    lines = Path(*build_input("solo.ptx")).read_text().splitlines()
    Path("typo.ptx").write_text("\n".join(lines).replace("ret;", "rett;"))
    link("fp.ptx typo.ptx globals.ptx").failed(
        5, f"typo.ptx:{lines.index(chr(9) + 'ret;') + 1}: error"
    )
    Path("bad.cu").write_text("\n__global__ void k() { nonsense; }")
    link("bad.cu").failed(5, "bad.cu:2: error", "nonsense")


def test_errors_give_the_fix(link, build_input):
    link("kernel.cubin scale-90.ptx").failed(
        5, "kernel.cubin: sm_80 cubin", "scale-90.ptx: sm_90 ptx"
    )
    link("regs_kernel.ptx regs_callee.ptx").failed(5, "'hungry'", "-maxrregcount")
    link("solo.ptx --arch 999").failed(5, "sm_999")
    Path("source.ptx").write_text("__global__ void k() {}")
    link("source.ptx").failed(3, "*.cu")
    Path("lfs.ltoir").write_text("version https://git-lfs.github.com/spec/v1\n")
    link("lfs.ltoir").failed(3, "git lfs pull")


def test_what_the_library_prints_stays_off_stdout(link):
    assert link("solo.ptx -Xptxas=--help --format json").failed(5).json["error"]["code"] == 5


def test_a_name_that_is_not_utf8(dlatool, build_input):
    os.rename(*build_input("solo.ptx"), b"caf\xe9.ptx")
    dlatool("link", os.fsdecode(b"caf\xe9.ptx"), "-o", "out.cubin", "--summary").succeeded()


def test_a_failed_link_leaves_the_old_output(link):
    Path("out.cubin").write_text("old")
    link("kernel.ptx").failed(5)
    assert Path("out.cubin").read_text() == "old"


def test_a_dropped_kernel_is_noticed(link, monkeypatch):
    monkeypatch.setattr(compilers, "link", faulty.link_only_the_first)
    link("solo.ptx fp.ptx").failed(5, "dropped 'fp' of fp.ptx")


def test_an_error_that_is_only_printed_fails_the_link(link, monkeypatch):
    monkeypatch.setattr(compilers, "link", faulty.link_and_print_an_error)
    assert "garbage" not in link("solo.ptx fp.ptx").failed(5, "Multiple definition of 'f()'").stderr


@pytest.mark.parametrize(
    ("minor", "code", "phrase"), [(6, 5, "crashed (Segmentation fault)"), (2, 4, "12.3")]
)
def test_a_library_that_crashes_or_is_too_old(link, tmp_path, minor, code, phrase):
    library = compile_library("libnvjitlink.c", tmp_path / "libnvJitLink.so.12", f"-DMINOR={minor}")
    link(f"solo.ptx --nvjitlink {library}").failed(code, phrase)


def test_naming_a_variable_keeps_the_kernels_of_plain_ptx(link):
    write({"k.cu": '__device__ int kept;\nextern "C" __global__ void one() {}'})
    link("k.cu --arch 87", "k.ptx").succeeded()
    link("k.ptx --variables-used kept").succeeded()
    assert kernels_of() == {"one"}
