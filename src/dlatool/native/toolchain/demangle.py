"""C++ names as people wrote them, through the C++ runtime's own demangler."""

import functools
from collections.abc import Callable


def demangle(name: str) -> str:
    """The name unchanged if it is not mangled, or if this machine has no demangler."""
    return _demangler()(name) if name.startswith("_Z") else name


def base_name(demangled: str) -> str:
    """`void ns::scale<int>(int*)` gives `ns::scale<int>`."""
    text = demangled.replace("(anonymous namespace)::", "")
    depth = start = 0
    for position, char in enumerate(text):
        if char == "(" and not depth:
            return text[start:position]
        depth += (char == "<") - (char == ">")
        if char == " " and not depth:
            start = position + 1
    return text[start:]


def parameter_types(mangled: str) -> list[str]:
    """List a function's parameter types. Empty for extern "C", whose names do not hold them."""
    text = demangle(mangled).replace("(anonymous namespace)::", "")
    listed = text.partition(f"{base_name(text)}(")[2].rpartition(")")[0]
    types = [""]
    depth = 0
    for char in listed:
        depth += (char in "<(") - (char in ">)")
        if char == "," and not depth:
            types.append("")
        else:
            types[-1] += char
    return [spelling.strip() for spelling in types if spelling]


def answers_to(mangled: str, wanted: str) -> bool:
    """Whether `wanted` is the symbol's name: mangled, in full, or without some of its parts."""
    demangled = demangle(mangled)
    base = base_name(demangled)
    plain = base.partition("<")[0]
    spellings = (
        mangled,
        demangled,
        demangled.removeprefix("void "),
        base,
        plain,
        plain.rpartition("::")[2],
    )
    return wanted.replace(" ", "") in (spelling.replace(" ", "") for spelling in spellings)


@functools.cache
def _demangler() -> Callable[[str], str]:
    import ctypes

    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return str
    function.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def call(name: str) -> str:
        text = function(name.encode(errors="replace"), None, None, None)
        if not text:
            return name
        demangled = ctypes.string_at(text).decode(errors="replace")
        free(ctypes.c_void_p(text))
        return demangled

    return call
