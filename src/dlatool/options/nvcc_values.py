"""The types of value that `link` reads as nvcc reads them."""

import os
import re
from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.options.values import ValueType, compiler_value

_ITEM = r'(?s)(?:\\.?|"(?:\\.|[^"\\])*"?|[^,"\\])+'
_MACRO = r"(?s)[A-Za-z_$][\w$]*(\([\w\s,.]*\))?\s*(=.*)?"


class Gencode(NamedTuple):
    """The value of one -gencode."""

    virtual: str | None  # the arch that sources are compiled as
    codes: tuple[str, ...]  # each is sm_N, lto_N or compute_N


def _items(text: str) -> list[str]:
    """Split at commas, except in double quotes (which stay) or after a backslash."""
    items = []
    for escaped in re.findall(_ITEM, compiler_value(text)):
        item = re.sub(r"\\(.)", r"\1", escaped).strip()
        if item:
            items.append(item)
    return items


def _escape_item(text: str) -> str:
    return re.sub(r'[\\,"]', r"\\\g<0>", text)


def _macros(text: str) -> list[str]:
    items = _items(text)
    if all(re.fullmatch(_MACRO, item) for item in items):
        return items
    # nvcc fails on -D'F(a,b)=a+b' and -DSIZES=1,2, although they have only one reading.
    return [compiler_value(text)]


def _paths(text: str) -> list[str]:
    whole = compiler_value(text)
    if os.path.exists(whole):
        return [whole]
    return [item.replace('"', "") for item in _items(text)]


def _shell_words(text: str) -> list[str]:
    """Split as the shell does, to which nvcc hands these."""
    import shlex

    return [word for item in _items(text) for word in shlex.split(item)]


def _kernel(text: str) -> str:
    if not re.fullmatch(r"\s*&?[\w:]+\s*(<.*>)?\s*", text) or not text.isprintable():
        raise UsageError(
            f"'{text}' is not a kernel", "Write the name in quotes, such as 'scale<float, 4>'."
        )
    return text.strip()


def _codes(text: str) -> list[str]:
    codes = re.findall(r"""[^\s,\[\]"'\\]+""", text)
    if not codes or not all(re.fullmatch(r"(sm|lto|compute)_\w+", code) for code in codes):
        raise UsageError(f"'{text}' is not a list of archs, such as sm_87,compute_87")
    return codes


def _gencode(text: str) -> Gencode:
    virtual = None
    match = re.search(r"arch=(\w+),?", text)
    if match:
        virtual = match[1]
        text = text.replace(match[0], "")
    if "code=" not in text:
        raise UsageError("write the value as arch=compute_87,code=sm_87")
    return Gencode(virtual, tuple(_codes(text.replace("code=", ""))))


ITEMS = ValueType("NAME", _items, is_list=True)
MACROS = ValueType("NAME[=VALUE]", _macros, "str", "object", is_list=True, escape=_escape_item)
FOLDERS = ValueType("DIR", _paths, "StrPath", is_path=True, is_list=True)
FILES = ValueType("FILE", _paths, "StrPath", is_path=True, is_list=True)
SHELL_WORDS = ValueType("OPT", _shell_words, is_list=True)
KERNEL = ValueType("KERNEL", _kernel)
CODES = ValueType("CODE", _codes, is_list=True)
GENCODE = ValueType("SPEC", _gencode)
