"""The declarations at the top level of PTX. Checking its instructions is left to the assembler."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from dlatool.files.text import decode_text
from dlatool.formats.arch import parse_arch
from dlatool.formats.binary import FormatError
from dlatool.formats.device_code import Kernel, Module, Parameter, Symbol

_BINDINGS = {"visible": "global", "extern": "undefined", "weak": "weak", "common": "weak"}
_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT_OR_STRING = r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"'
_DECLARATION = r"(?:\.(visible|extern|weak|common)\s+)?\.(entry|func|global|const)\b"
_FUNCTION = rf"\s*(?:\(([^()]*)\)\s*)?({_NAME})\s*(?:\(([^()]*)\))?"
_ATTRIBUTE = r"\.attribute\s*\((?:[^()]|\([^()]*\))*\)"
_OPAQUE_TYPE_BYTES = 8


def normalise_ptx(data: bytes) -> bytes:
    """Clean PTX up so that every assembler accepts it, without moving any line."""
    data = decode_text(data).encode().rstrip(b"\0")
    if b"\0" in data:
        raise FormatError(
            "the PTX has a NUL byte in the middle, after which everything would be dropped",
            "If it was joined from several PTX files, give each as a separate input.",
        )
    # Older assemblers refuse such bytes even in comments. Elsewhere "?" is still an error.
    return data if data.isascii() else re.sub(rb"[\x80-\xff]", b"?", data)


def parse_ptx(normalised: bytes) -> Module:
    text = re.sub(_COMMENT_OR_STRING, _line_breaks_of, normalised.decode(), flags=re.DOTALL)
    if len(re.findall(r"\.version\s", text)) > 1:
        raise FormatError(
            "the file holds several PTX modules", "Give each module as a separate input."
        )
    target = re.search(r"\.target\s[\w\s,]{0,200}?\b((?:sm|compute)_\w+)", text)
    if not target:
        raise FormatError("truncated or damaged: the PTX has no .target")
    symbols: dict[str, Symbol] = {}
    kernels = []
    for statement, line, has_body in _top_level(text):
        declaration = re.search(_DECLARATION, statement)
        if not declaration:
            continue
        line += statement.count("\n", 0, declaration.start())
        binding = _BINDINGS.get(declaration[1], "local")
        rest = re.sub(_ATTRIBUTE, " ", statement[declaration.end() :])
        if declaration[2] in ("global", "const"):
            for name, size in _variables(rest):
                known = (size,) if size else None
                is_constant = declaration[2] == "const"
                symbols[name] = Symbol(name, "variable", binding, known, line, is_constant)
        elif function := re.match(_FUNCTION, rest):
            result = _layout(function[1])
            name = function[2]
            parameters = _layout(function[3])
            sizes = (
                sum(parameter.size_bytes for parameter in result),
                *(parameter.size_bytes for parameter in parameters),
            )
            kind = "kernel" if declaration[2] == "entry" else "function"
            if has_body or (binding == "undefined" and name not in symbols):
                symbols[name] = Symbol(name, kind, binding, sizes, line)
            if has_body and kind == "kernel":
                kernels.append(Kernel(name, parameters))
    return Module(parse_arch(target[1]), tuple(symbols.values()), tuple(kernels))


def count_names(normalised: bytes) -> Counter[str]:
    """Count how often each name is mentioned, its declaration included."""
    text = re.sub(_COMMENT_OR_STRING, " ", normalised.decode(), flags=re.DOTALL)
    return Counter(re.findall(_NAME, text))


def ptx_variables(normalised: bytes, space: str) -> dict[str, int]:
    """The bytes of each variable defined in "const" or "shared" memory, inside functions too."""
    text = re.sub(_COMMENT_OR_STRING, " ", normalised.decode(), flags=re.DOTALL)
    declarations = re.findall(rf"(\.extern\s+)?(?<![\w:])\.{space}\s([^;(){{}}]*)", text)
    return dict(
        variable for extern, rest in declarations if not extern for variable in _variables(rest)
    )


def _line_breaks_of(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n") or " "


def _top_level(text: str) -> Iterator[tuple[str, int, bool]]:
    """Each statement outside all braces, its first line, and whether a body follows it."""
    depth = 0
    start = 0
    line = 1
    for brace in re.finditer(r"[{}]", text + "{}"):
        if brace[0] == "}":
            depth -= 1
            if depth < 0:
                break
            if depth == 0:
                line += text.count("\n", start, brace.end())
                start = brace.end()
            continue
        depth += 1
        if depth == 1:
            statements = text[start : brace.start()].split(";")
            if brace.start() == len(text) and re.search(_DECLARATION, statements[-1]):
                break
            for index, statement in enumerate(statements, 1):
                yield statement, line, index == len(statements)
                line += statement.count("\n")
            start = brace.start()
    if depth:
        raise FormatError(
            f"truncated or damaged: the block that starts near line {line} does not end properly"
        )


def _variables(declaration: str) -> Iterator[tuple[str, int]]:
    """Each one's name and bytes."""
    declared = declaration.partition("=")[0]
    element_bytes = _element_bytes(declared)
    for part in re.sub(r"\.align\s+\w+|\.\w+", " ", declared).split(","):
        if name := re.search(_NAME, part):
            yield name[0], element_bytes * _array_length(part)


def _layout(parameters: str | None) -> tuple[Parameter, ...]:
    layout = []
    offset = 0
    for parameter in filter(str.strip, (parameters or "").split(",")):
        # An alignment after .ptr is that of what is pointed to.
        own = parameter.partition(".ptr")[0]
        element_bytes = _element_bytes(own)
        stated = re.search(r"\.align\s+([1-9]\d{0,8})", own)
        offset += -offset % (int(stated[1]) if stated else element_bytes)
        layout.append(Parameter(offset, element_bytes * _array_length(parameter)))
        offset += layout[-1].size_bytes
    return tuple(layout)


def _element_bytes(declaration: str) -> int:
    bits = re.search(r"\.(?:[busf]|bf)(8|16|32|64|128)(x2)?\b", declaration)
    vector = re.search(r"\.v([248])\b", declaration)
    size = _OPAQUE_TYPE_BYTES
    if bits:
        size = int(bits[1]) // 8
        if bits[2]:
            size *= 2
    if vector:
        size *= int(vector[1])
    return size


def _array_length(declaration: str) -> int:
    """Zero if it is not stated in decimal."""
    lengths = [length.strip() for length in re.findall(r"\[([^\[\]]*)\]", declaration)[:8]]
    if not all(re.fullmatch(r"\d{1,15}", length) for length in lengths):
        return 0
    return math.prod(map(int, lengths))
