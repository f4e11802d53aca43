import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dlatool.linker import assembling
from dlatool.linker.cache import Cache, key_of
from dlatool.native.toolchain import toolkit
from tests.support.commands import DLATOOL, environment
from tests.support.device_code import sections_of


@pytest.fixture
def through_ptxas(monkeypatch):
    monkeypatch.setattr(assembling, "_WORTH_ASSEMBLING_BYTES", 0)


def entries():
    return list(Path(".cache").glob("*/*"))


def test_a_hit_gives_the_same_bytes_and_report(link):
    first = link("kernel.ptx scale.ltoir --format json", "first.cubin").json
    second = link("kernel.ptx scale.ltoir --format json").json
    assert (first["cached"], second["cached"]) == (False, True)
    assert first["kernels"] == second["kernels"]
    assert Path("out.cubin").read_bytes() == Path("first.cubin").read_bytes()


def test_the_key_is_contents_options_and_tools(cached, build_input, tmp_path):
    assert not cached("kernel.ptx scale.ptx")
    shutil.copy("scale.ptx", "renamed.ptx")
    assert cached("kernel.ptx renamed.ptx")
    assert not cached("kernel.ptx scale.ptx -O0")
    assert not cached("kernel.ptx scale.ptx --no-cache")
    shutil.copy(*build_input("scale_dup.ptx"), "scale.ptx")
    assert not cached("kernel.ptx scale.ptx")
    copy = shutil.copy(toolkit.require_library("nvjitlink").path, tmp_path)
    assert [cached(f"solo.ptx --nvjitlink {copy}") for _ in range(2)] == [False, True]
    os.utime(copy, (0, 0))
    assert not cached(f"solo.ptx --nvjitlink {copy}")
    os.remove(copy)


def test_warnings_are_replayed(link, through_ptxas):
    first = link("solo.ptx -maxrregcount=16").succeeded().stderr
    assert "lower bound" in first
    assert link("solo.ptx -maxrregcount=16").stderr == first
    link("solo.ptx -maxrregcount=16 --werror").failed(5)
    # Now the whole link is a miss, and solo.ptx alone is a hit.
    assert link("solo.ptx fp.cubin -maxrregcount=16").stderr == first


def test_a_damaged_cache_is_a_miss(cached):
    cached("solo.ptx")
    good = Path("out.cubin").read_bytes()
    for damage in (lambda data: data[:-40] + b"x" + data[-39:], lambda data: data[:10]):
        for entry in entries():
            entry.write_bytes(damage(entry.read_bytes()))
        assert not cached("solo.ptx")
        assert Path("out.cubin").read_bytes() == good


def test_an_unwritable_cache_is_a_miss(link, monkeypatch):
    monkeypatch.setenv("DLATOOL_CACHE_DIR", "/proc/no/such/folder")
    assert link("solo.ptx").succeeded().stderr == ""


def test_the_cache_is_bounded_and_keeps_what_is_used(monkeypatch):
    monkeypatch.setenv("DLATOOL_CACHE_MAX_MB", "1")
    cache, favourite = Cache(), key_of("favourite")
    cache.put(favourite, b"kept")
    bystander = entries()[0].with_name("notes.txt")
    bystander.touch()
    for number in range(300):
        cache.put(key_of(number), bytes(10_000))
        assert cache.get(favourite) == b"kept"
    assert sum(entry.stat().st_size for entry in entries()) <= 1 << 20
    assert bystander.exists()


def test_parallel_links_share_a_cache(build_input):
    inputs = build_input("kernel.ptx", "scale.ltoir")
    commands = [[*DLATOOL, "link", *inputs, "-o", f"{number}.cubin"] for number in range(8)]
    processes = [subprocess.Popen(command, env=environment()) for command in commands]
    assert [process.wait() for process in processes] == [0] * 8
    assert len({Path(f"{number}.cubin").read_bytes() for number in range(8)}) == 1


@pytest.mark.parametrize("options", ["", "-O0 -lineinfo", "-maxrregcount=32 -Xptxas=-O2 --arch 90"])
@pytest.mark.parametrize(
    "inputs",
    ["const_unit1.ptx const_unit2.ptx shared_const1.ptx shared_const2.ptx", "heavy1.ptx scale.ptx"],
)
def test_ptxas_gives_the_code_of_a_direct_link(link, through_ptxas, monkeypatch, inputs, options):
    assert "ptxas -arch" in link(f"{inputs} {options} -v").succeeded().stderr
    monkeypatch.setattr(toolkit, "find_assemblers", lambda major: [])
    link(f"{inputs} {options}", "direct.cubin").succeeded()
    assemble_pipeline, direct = sections_of("out.cubin"), sections_of("direct.cubin")
    assert assemble_pipeline.keys() == direct.keys()
    # What may differ is the note of the tools used, and at -O0 the compiler's own helpers.
    ours = [name for name in direct if not name.startswith((".note.nv.tkinfo", ".text.__cuda_sm"))]
    assert [name for name in ours if assemble_pipeline[name] != direct[name]] == []


def test_a_ptxas_of_another_release_is_not_used(link, through_ptxas, monkeypatch, tmp_path):
    other = tmp_path / "ptxas"
    other.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 13.5, V13.5.1'\n")
    other.chmod(0o755)
    link("solo.ptx").succeeded()
    monkeypatch.setattr(
        toolkit, "find_assemblers", lambda major: [toolkit.Tool(str(other), "PATH")]
    )
    assert "linking PTX directly" in link("solo.ptx -v").succeeded().stderr


def test_an_assembler_error_names_the_input(link, build_input, through_ptxas):
    Path("typo.ptx").write_text(Path(*build_input("solo.ptx")).read_text().replace("ret;", "rett;"))
    link("fp.ptx typo.ptx").failed(5, "typo.ptx:3")


def test_ptxas_is_not_trusted_with_a_full_disk(link, through_ptxas, monkeypatch):
    full = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    assert "ptxas -arch" not in link("solo.ptx -v").succeeded().stderr
