"""The header of NVVM's LTO-IR container, as inferred from samples. The rest is opaque."""

from dlatool.formats import binary
from dlatool.formats.arch import Arch

_LLVM_AT = 10
_TAGS_AT = 24
_OLD_LLVM = 7
_MAX_TAGS = 64
_ARCH = 1
_ONE_CHIP = 0x20


def is_for_newer_llvm(data: bytes) -> bool:
    """Tell whether the LTO-IR needs the newer LLVM, as for sm_100 or numba's debug builds."""
    return binary.integer("B", data, _LLVM_AT) > _OLD_LLVM


def ltoir_arch(data: bytes) -> Arch | None:
    tags: dict[int, int] = {}
    for position in range(_TAGS_AT, _TAGS_AT + 4 * _MAX_TAGS, 4):
        tag, value = binary.unpack("2H", data, position)
        if not tag:
            break
        tags.setdefault(tag, value)
    if _ARCH not in tags:
        return None
    return Arch(tags[_ARCH] // 10, "a" if tags.get(_ONE_CHIP) == 1 else "")
