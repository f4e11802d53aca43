"""Values as nvcc reads them."""

import os
import re
from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.options.values import ValueType, after_a_flag

_ITEM = r'(?s)(?:\\.?|"(?:\\.|[^"\\])*"?|[^,"\\])+'
_MACRO = r"(?s)[A-Za-z_$][\w$]*(\([\w\s,.]*\))?\s*(=.*)?"


class Gencode(NamedTuple):
    virtual: str | None  # what sources are compiled as
    codes: tuple[str, ...]  # each sm_N, lto_N or compute_N


def _items(text: str) -> list[str]:
    """Commas divide them, but not in double quotes (which stay) or after a backslash."""
    found = re.findall(_ITEM, after_a_flag(text))
    return [item for each in found if (item := re.sub(r"\\(.)", r"\1", each).strip())]


def _macros(text: str) -> list[str]:
    items = _items(text)
    # nvcc fails on -D'F(a,b)=a+b' and -DSIZES=1,2, which have only one reading.
    return items if all(re.fullmatch(_MACRO, each) for each in items) else [after_a_flag(text)]


def _paths(text: str) -> list[str]:
    if os.path.exists(whole := after_a_flag(text)):
        return [whole]
    return [each.replace('"', "") for each in _items(text)]


def _shell_words(text: str) -> list[str]:
    """nvcc hands these to a shell."""
    import shlex

    return [word for item in _items(text) for word in shlex.split(item)]


def _kernel(text: str) -> str:
    if not re.fullmatch(r"\s*&?[\w:]+\s*(<.*>)?\s*", text) or not text.isprintable():
        raise UsageError(
            f"'{text}' is not a kernel", "Write it as in 'scale<float, 4>', in quotes."
        )
    return text.strip()


def _codes(text: str) -> list[str]:
    codes = [each for each in re.split(r"""[\s,\[\]"'\\]+""", text) if each]
    if not codes or not all(re.fullmatch(r"(sm|lto|compute)_\w+", each) for each in codes):
        raise UsageError(f"'{text}' is not a list of such as sm_87 and compute_87")
    return codes


def _gencode(text: str) -> Gencode:
    virtual = re.search(r"arch=(\w+),?", text)
    rest = text.replace(virtual[0], "") if virtual else text
    if "code=" not in rest:
        raise UsageError("write it as arch=compute_87,code=sm_87")
    return Gencode(virtual[1] if virtual else None, tuple(_codes(rest.replace("code=", ""))))


ITEMS = ValueType("NAME", _items, is_list=True)
MACROS = ValueType(
    "NAME[=VALUE]", _macros, is_list=True, escape=lambda text: re.sub(r'[\\,"]', r"\\\g<0>", text)
)
FOLDERS = ValueType("DIR", _paths, is_path=True, is_list=True)
FILES = ValueType("FILE", _paths, is_path=True, is_list=True)
SHELL_WORDS = ValueType("OPT", _shell_words, is_list=True)
KERNEL = ValueType("KERNEL", _kernel)
CODES = ValueType("CODE", _codes, is_list=True)
GENCODE = ValueType("SPEC", _gencode)
