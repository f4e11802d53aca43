"""Asks the real compilers for the names of their macros.

To add those of another release or host to dlatool's list:

    python -m tests.linker.compiler_macros [NVCC_OPTION...]
"""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from dlatool.linker.compiler_macros import FAMILIES, LIST_PATH, listed_macros
from dlatool.linker.sources import C_HEADERS
from dlatool.native.toolchain import compilers, toolkit
from dlatool.process.isolated import run_isolated
from tests.support.device_code import nvidia_tool

STAND_INS = sorted(
    {path.name for path in Path(C_HEADERS).iterdir()} - {"constants.h", "implicit.h"}
)
# NVRTC takes these too, but only for nvcc do they bring in more of the host's headers.
TOOLKIT_HEADERS = [
    *("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "mma.h", "cuComplex.h", "cuda_pipeline.h"),
    *("cooperative_groups.h", "cooperative_groups/reduce.h", "cub/cub.cuh", "thrust/complex.h"),
    *("cuda/atomic", "cuda/barrier", "cuda/semaphore", "cuda/std/chrono", "cuda/std/complex"),
]
OPTIONS_WITH_MACROS = [
    *("-std=c++20", "-O2", "-use_fast_math", "-rdc=true", "--default-stream=per-thread"),
    *("--extended-lambda", "--expt-relaxed-constexpr", "-Xcompiler=-pthread,-fopenmp,-fPIC"),
]
# The preprocessor works these out, and does not print them.
BUILT_IN = {"__COUNTER__", "__TIMESTAMP__", "__FILE_NAME__", "_Pragma"}


def including(headers):
    return "".join(f"#include <{header}>\n" for header in headers)


def macros_of_nvcc(headers, options=()):
    with tempfile.NamedTemporaryFile("w", suffix=".cu") as source:
        source.write(including(headers))
        source.flush()
        command = [nvidia_tool("nvcc"), "-arch=sm_87", "-E", "-Xcompiler=-dM", *options]
        printed = subprocess.check_output([*command, source.name], text=True)
    return set(re.findall(r"(?m)^#define (\w+)", printed))


def macros_of_nvrtc(library):
    """NVRTC lists none, so it is asked about every word in its own files."""
    words = set()
    for path in Path(library).parent.glob("libnvrtc*.so.*"):
        words.update(re.findall(rb"[A-Za-z_]\w{1,70}", path.read_bytes()))
    # A linker stores a string inside another that ends with it.
    words |= {word[found.start() :] for word in words for found in re.finditer(b"_", word)}
    reserved = rb"__VA_\w+|defined|(and|x?or|not)(_eq)?|bitand|bitor|compl"
    source = b"".join(
        b"#ifdef %s\n__device__ int is_%s;\n#endif\n" % (word, word)
        for word in words
        if not re.fullmatch(reserved, word)
    )
    options = ["-arch=compute_90a", "-std=c++20", "-use_fast_math", "-rdc=true", "-device-int128"]
    compiled = run_isolated(partial(compilers.compile_source, library, source, "k.cu", options))
    return set(re.findall(r"\bis_(\w+)", compiled.value.data.decode()))


def extend_list(names):
    kept = sorted(name for name in listed_macros() | names if not name.startswith(FAMILIES))
    Path(LIST_PATH).write_text("".join(f"{name}\n" for name in kept))


def main(options):
    names = BUILT_IN | macros_of_nvcc(STAND_INS + TOOLKIT_HEADERS, options)
    names |= macros_of_nvcc(STAND_INS + TOOLKIT_HEADERS, OPTIONS_WITH_MACROS + options)
    for major in toolkit.MAJOR_VERSIONS:
        names |= macros_of_nvrtc(toolkit.require_library("nvrtc", major).path)
    extend_list(names)


if __name__ == "__main__":
    main(sys.argv[1:])
