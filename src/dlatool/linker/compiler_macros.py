"""The macros that nvcc and NVRTC do not agree on.

nvcc preprocesses with the host's compiler, after reading much of the C and C++ libraries. NVRTC
has a few macros of its own instead. compiler_macros.txt names those of both, so that telling them
from a user's takes neither nvcc nor a host compiler. tests/linker/compiler_macros.py extends it.
"""

import functools
import os
import re
from collections.abc import Sequence

from dlatool.files.reading import read_bytes
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.linker.conditions import MacroConditions

LIST_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "compiler_macros.txt")
# These families grow with every release, so the list leaves them to their prefixes.
FAMILIES = (
    *("__GNUC", "__GCC_", "__GXX_", "__GLIBC", "__glibc", "_GLIBCXX", "__GLIBCXX", "_PSTL_"),
    *("__cpp_", "__has_", "__STDC", "__SIZEOF_", "__FLT", "__HAVE_FLOAT", "__ARM_", "__EDG"),
    *("__CUDACC_RTC", "__CUDACC_VER", "__CUDA_ARCH_", "__NVCC", "__NV_", "_NV_", "__cuda"),
    *("_CCCL_", "__cccl_", "_LIBCUDACXX_", "_CUDA_STD_", "_CUDA___", "__LIBCUDACXX_"),
    *("__CCCL_", "__NR_", "__DECL_SIMD_"),
)
_GUARD_ENDING = r"(?i)_(h|hpp|cuh|included)_*$"
# Both compilers define these alike, in some cases through include/constants.h.
AGREED = frozenset(
    (
        *("__CUDACC__", "__CUDACC_RDC__", "__CUDACC_DEBUG__", "__CUDACC_VER_MAJOR__"),
        *("__CUDA_ARCH__", "__CUDA_ARCH_FEAT_SM90_ALL", "__NVCC_DIAG_PRAGMA_SUPPORT__"),
        *("__cplusplus", "__FILE__", "__LINE__", "__LP64__", "NULL", "assert"),
        *("__BYTE_ORDER__", "__ORDER_LITTLE_ENDIAN__", "__ORDER_BIG_ENDIAN__"),
        *("__host__", "__device__", "__global__", "__constant__", "__shared__"),
        *("__forceinline__", "__launch_bounds__", "__align__"),
        *("M_E", "M_LOG2E", "M_LOG10E", "M_LN2", "M_LN10", "M_PI", "M_PI_2", "M_PI_4"),
        *("M_1_PI", "M_2_PI", "M_2_SQRTPI", "M_SQRT2", "M_SQRT1_2"),
    )
)


@functools.cache
def listed_macros() -> frozenset[str]:
    return frozenset(read_bytes(LIST_PATH, MAX_FILE_BYTES).decode().split())


def disputed_macros(conditions: MacroConditions, system_headers: Sequence[str]) -> set[str]:
    """Return the tested macros that can differ between nvcc and NVRTC."""
    names = conditions.names - AGREED
    # A user's guard, such as __NV_UTILS_H__, may begin as a family does.
    guards = {name for name in conditions.own_macros if re.search(_GUARD_ENDING, name)}
    disputed = {name for name in names - guards if name.startswith(FAMILIES)}
    disputed |= names & listed_macros()
    if not names:
        return disputed
    # A toolkit's header may define any macro for one compiler only.
    for path in system_headers:
        defined = re.findall(rb"#[ \t]*define[ \t]+(\w+)", read_bytes(path, MAX_FILE_BYTES))
        disputed |= names.intersection(map(bytes.decode, defined))
    return disputed
