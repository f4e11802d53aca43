"""Link inputs made by NVIDIA's own nvcc, and NVIDIA's own account of outputs.

A name says how to build it: SOURCE[UNIT][-VARIANT]....KIND, such as `scale-90-lto.o`.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from dlatool.native.toolchain import toolkit
from tests.support.commands import ROOT
from tests.support.once import build_once

SOURCES = ROOT / "tests" / "linker" / "sources"
_NAME = re.compile(r"([a-z_]+)(\d?)((?:-\w+)*)\.(cu|ptx|cubin|ltoir|fatbin|o)")
_KINDS = {
    "ptx": ["-ptx"],
    "cubin": ["-cubin"],
    "ltoir": ["-ltoir"],
    "fatbin": ["-fatbin"],
    "o": ["-c"],
}
_VARIANTS = {
    "nofma": ["-fmad=false"],
    "lz4": ["--compress-mode=speed"],
}


needs_cuda_12 = pytest.mark.skipif(
    not toolkit.find_library("nvjitlink", 12), reason="needs the cu12 extra"
)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def nvcc(line):
    """The oracle, on a line as a shell would split it."""
    subprocess.run([nvidia_tool("nvcc"), *shlex.split(line)], check=True)


def images_in(path):
    """As cuobjdump lists them, such as sm_87.cubin and sm_80.ptx."""
    command = [nvidia_tool("cuobjdump"), "-all", "-lelf", "-lptx", path]
    return sorted(re.findall(r"sm_\w+\.(?:cubin|ptx)", subprocess.check_output(command, text=True)))


def nvidia_tool(name):
    """From the toolkit that also has the linker's ptxas."""
    beside = (Path(each.path).with_name(name) for each in toolkit.find_assemblers(13))
    return next((str(path) for path in beside if path.exists()), name)


def can_provide(name):
    match = _NAME.fullmatch(name)
    return bool(match) and (SOURCES / f"{match[1]}.cu").exists() and not os.path.exists(name)


def provide(name, store):
    """Copy an input into the working folder, building it in `store` the first time."""
    if name.endswith(".cu"):
        shutil.copy(SOURCES / name, name)
    else:
        shutil.copy(build_once(store / name, _build), name)
    return name


def _build(path):
    source, unit, variants, kind = _NAME.fullmatch(path.name).groups()
    flags = [*_KINDS[kind], *_flags(kind, variants.split("-")[1:]), f"-DUNIT={unit or 1}"]
    if source == "heavy":
        flags.append(f"-DELEM={'int' if unit == '1' else 'float'}")
    else:
        # The code is the same, and C++17's <cmath> would be a third of nvcc's time.
        flags.append("-std=c++14")
    subprocess.run([nvidia_tool("nvcc"), *flags, SOURCES / f"{source}.cu", "-o", path], check=True)


def _flags(kind, variants):
    flags = [flag for variant in variants for flag in _VARIANTS.get(variant, [])]
    for arch in [variant for variant in variants if variant[0].isdigit()] or ["80"]:
        code = {"ptx": f"compute_{arch}", "cubin": f"sm_{arch}"}.get(
            kind, f"[sm_{arch},compute_{arch}]"
        )
        if kind == "ltoir" or "ltoonly" in variants:
            code = f"lto_{arch}"
        elif "lto" in variants:
            code = f"[lto_{arch},compute_{arch}]"
        flags.append(f"-gencode=arch=compute_{arch},code={code}")
    return flags if "nordc" in variants else [*flags, "-rdc=true"]


def resource_usage(path):
    """What cuobjdump says of each function: REG, STACK, SHARED and CONSTANT[0]."""
    printed = subprocess.check_output([nvidia_tool("cuobjdump"), "-res-usage", path], text=True)
    return {
        name: dict(re.findall(r"(\S+):(\w+)", figures))
        for name, figures in re.findall(r"Function (\S+):\n(.*)", printed)
    }


def sections_of(path):
    with open(path, "rb") as file:
        return {section.name: section.data() for section in ELFFile(file).iter_sections()}


def symbols_of(path):
    with open(path, "rb") as file:
        return {
            each.name: each for each in ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        }


def kernels_of(path="out.cubin"):
    return {
        name.removeprefix(".nv.constant0.")
        for name in sections_of(path)
        if name.startswith(".nv.constant0.")
    }


def archive(path, *members, flags="rcs"):
    subprocess.run(["ar", flags, path, *members], check=True)
    return path


def host_object(path="host.o", *flags):
    subprocess.run(
        ["cc", *(flags or ["-c"]), "-xc", "-", "-o", path], input=b"int host;", check=True
    )
    return path
