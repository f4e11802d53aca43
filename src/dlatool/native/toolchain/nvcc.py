"""Compiling a source's device code with nvcc. Call it in a child, as any of `programs`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from dlatool.errors import LinkError
from dlatool.native.toolchain.compilers import CompilerOutput
from dlatool.native.toolchain.programs import run_program, scratch_folder

_SEARCH_LIST = r'(?s)#include "\.\.\." search starts here:(.*?)End of search list\.\n'
_ABSENT_FOLDER = r'(?m)^ignoring nonexistent directory "(.*)"$'
_ABOUT_THE_SEARCH = (
    r"(?m)^(ignoring \w+ directory |  as it is a non-system |clang -cc1 version ).*\n"
)
_ENTERED_FILE = rb'\n# 1 "((?:[^"\\\n]|\\.)*)" 1'


def first_of_major(candidates: Sequence[str], major: int | None) -> str | None:
    return next((nvcc for nvcc, found in with_majors(candidates) if major in (None, found)), None)


def with_majors(candidates: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield each nvcc that runs, with its major CUDA version."""
    for nvcc in candidates:
        with scratch_folder() as scratch:
            release = re.search(r"release (\d+)\.", run_program([nvcc, "--version"], scratch)[1])
        if release:
            yield nvcc, int(release[1])


def for_the_host(options: Sequence[str]) -> list[str]:
    """Wrap options for the host compiler, so that nvcc and its shell pass them on unchanged."""
    return [f"-Xcompiler={_escape(shlex.quote(option))}" for option in options]


def pre_including(paths: Sequence[str]) -> list[str]:
    return [f"-include={_escape(_check_path(path))}" for path in paths]


def compile_source(
    nvcc: str, path: str, options: Sequence[str], kernels: Sequence[str]
) -> CompilerOutput:
    """Compile with nvcc. `kernels` are templates to instantiate, such as "scale<float>"."""
    _check_path(os.path.abspath(path))
    with scratch_folder() as scratch:
        wrapper = _write_instantiating_wrapper(path, kernels, scratch) if kernels else None
        source = wrapper or (f"./{path}" if path.startswith("-") else path)
        # The preprocessed text names the headers. Asking with -M would add half to the time.
        kept = scratch / "kept"
        kept.mkdir()
        listing = ["--keep", f"--keep-dir={kept}", *for_the_host(["-Wp,-v"])]
        output = scratch / "output"
        command = [nvcc, *options, *listing, source, "-o", str(output)]
        compiled, printed = run_program(command, scratch)
        log = re.sub(_ABOUT_THE_SEARCH, "", re.sub(_SEARCH_LIST, "", printed))
        if not compiled:
            return CompilerOutput(None, log)
        folders = []
        for listed in re.findall(_SEARCH_LIST, printed):
            folders += [line[1:] for line in listed.splitlines() if line.startswith(" ")]
        files = [read for text in sorted(kept.glob("*.ii")) for read in _files_read_for(text)]
        if not files or not folders:
            return CompilerOutput(output.read_bytes(), log)
        folders += re.findall(_ABSENT_FOLDER, printed)
        return CompilerOutput(
            output.read_bytes(), log, files if wrapper else [source, *files], folders
        )


def _write_instantiating_wrapper(path: str, kernels: Sequence[str], scratch: Path) -> str:
    """Host code that takes a kernel's address instantiates it."""
    wrapper = scratch / "instantiate.cu"
    addresses = ", ".join(f"(void *)({kernel})" for kernel in kernels)
    text = f'#include "{os.path.abspath(path)}"\nvoid *dlatool_kernels[] = {{{addresses}}};\n'
    wrapper.write_bytes(os.fsencode(text))
    return str(wrapper)


def _files_read_for(preprocessed: Path) -> list[str]:
    """Its line markers have them as C strings. clang's also have such as <built-in>."""
    names = dict.fromkeys(re.findall(_ENTERED_FILE, preprocessed.read_bytes()))
    paths = (os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in names)
    return [path for path in paths if not re.fullmatch("<.*>", path)]


def _escape(text: str) -> str:
    return re.sub(r'[\\,"]', r"\\\g<0>", text)


def _check_path(path: str) -> str:
    if special := re.search(r'[$`"\\\n]', path):
        raise LinkError(
            f"nvcc cannot take {path}: nvcc passes paths to a shell, "
            f"which would misread {special[0]!r}",
            "Rename the file or its folder.",
        )
    return path
