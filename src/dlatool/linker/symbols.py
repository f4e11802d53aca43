"""Checks on the inputs' own symbols, for mistakes that nvJitLink lets through or misreports."""

import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dlatool.errors import LinkError
from dlatool.formats.device_code import Symbol
from dlatool.linker.inputs import Input
from dlatool.linker.units import Code, units_of, unpacked
from dlatool.messages import quoted
from dlatool.native.toolchain.demangle import answers_to, base_name, demangle

_MAX_PROBLEMS = 20
_ONE_DEFINITION = "Keep one definition, or make them static or inline."
_SAME_DECLARATION = "Declare it once, in a header that both files include."


class SymbolUse(NamedTuple):
    """Pairs a definition or declaration of a symbol with the input that has it."""

    code: Code
    symbol: Symbol

    def __str__(self) -> str:
        # A line of PTX means nothing to someone who gave source, LTO-IR or a container.
        is_own_text = (
            self.code.kind == "ptx" and not self.code.entry and not self.code.name.endswith(".cu")
        )
        return f"{self.code.name}:{self.symbol.line}" if is_own_text else self.code.name


class SymbolTable:
    """Indexes the symbols of all inputs, and explains clashes and gaps between them."""

    def __init__(self, codes: Sequence[Code], left_out: Sequence[Input] = ()) -> None:
        self.codes = [code for code in codes if code.module]
        self._left_out = left_out
        self.definitions: dict[str, list[SymbolUse]] = {}
        self.references: dict[str, list[SymbolUse]] = {}
        self._locals: dict[str, SymbolUse] = {}
        for use in self._uses():
            if use.symbol.binding == "local":
                self._locals[use.symbol.name] = use
            else:
                table = self.references if use.symbol.binding == "undefined" else self.definitions
                table.setdefault(use.symbol.name, []).append(use)

    def defined(self, kind: str) -> dict[str, SymbolUse]:
        uses = (use for use in self._uses() if use.symbol.binding != "undefined")
        return {use.symbol.name: use for use in uses if use.symbol.kind == kind}

    def unresolved(self) -> list[str]:
        names = (name for code in self.codes if code.module for name in code.module.unresolved)
        return [name for name in dict.fromkeys(names) if name not in self.definitions]

    def unresolved_functions(self) -> list[str]:
        names = self.unresolved()
        return [name for name in names if self.references[name][0].symbol.kind != "variable"]

    def calls_into_ltoir(self) -> list[tuple[Code, Code]]:
        """Pair each input that LTO does not see with the LTO-IR whose function it calls."""
        calls = []
        for use, definition in self._resolved_uses():
            crosses_into_lto = definition.code.kind == "ltoir" and use.code.kind != "ltoir"
            if crosses_into_lto and use.symbol.kind != "variable":
                calls.append((use.code, definition.code))
        return calls

    def check(self) -> None:
        if duplicates := list(self._duplicates()):
            raise LinkError(_format_problems(duplicates), _ONE_DEFINITION)
        if mismatches := list(self._mismatches()):
            raise LinkError(_format_problems(mismatches), _SAME_DECLARATION)

    def undefined_error(self, names: Sequence[str]) -> LinkError:
        problems = [
            f"'{demangle(name)}' is not defined; needed by {self.files(self.references, name)}"
            for name in names
        ]
        hints = (hint for name in names[:_MAX_PROBLEMS] if (hint := self._why_undefined(name)))
        general = (
            "Add the input that defines it, or leave its callers out with --kernels-used. "
            "A file built without -dc or -rdc=true exports nothing."
        )
        return LinkError(_format_problems(problems), next(hints, general))

    def duplicate_error(self, name: str, libraries: Sequence[str]) -> LinkError:
        """Build the error for a duplicate that nvJitLink found in libraries that were not read."""
        uses = [use for use in self.definitions.get(name, []) if use.code.name not in libraries]
        if uses:
            places = f"both {uses[0]} and {' or '.join(libraries)}"
        else:
            places = f"two of {quoted(libraries)}"
        return LinkError(f"'{demangle(name)}' is defined in {places}", _ONE_DEFINITION)

    def disagreement_error(self, name: str) -> LinkError:
        return LinkError(
            f"'{demangle(name)}' is declared in {self.files(self.references, name)} "
            f"with a different signature than in {self.files(self.definitions, name)}",
            _SAME_DECLARATION,
        )

    def matching(self, kind: str, patterns: Sequence[str], flag: str) -> list[str]:
        """The symbols that a list of names, parts of names or wildcards means."""
        names = list(self.defined(kind))
        chosen = []
        for pattern in patterns:
            found = [name for name in names if answers_to(name, pattern)]
            found = found or [name for name in names if fnmatch.fnmatchcase(name, f"*{pattern}*")]
            if not found:
                raise LinkError(
                    f"{flag} {pattern} matches no {kind}",
                    f"The inputs define: {quoted(map(demangle, names))}.",
                )
            chosen += found
        return list(dict.fromkeys(chosen))

    def _uses(self) -> Iterator[SymbolUse]:
        for code in self.codes:
            assert code.module is not None
            yield from (SymbolUse(code, symbol) for symbol in code.module.symbols)

    def files(self, table: dict[str, list[SymbolUse]], name: str) -> str:
        return ", ".join(map(str, table.get(name, [])[:_MAX_PROBLEMS])) or "an input"

    def _duplicates(self) -> Iterator[str]:
        for name, uses in self.definitions.items():
            strong = [str(use) for use in uses if use.symbol.binding == "global"]
            if len(strong) > 1:
                yield f"'{demangle(name)}' is defined in both {strong[0]} and {strong[1]}"

    def _mismatches(self) -> Iterator[str]:
        for use, definition in self._resolved_uses():
            if _disagree(use.symbol, definition.symbol):
                yield (
                    f"{use} declares '{demangle(use.symbol.name)}' with a different signature than "
                    f"{definition} defines: declared as {_shape(use.symbol)}, "
                    f"defined as {_shape(definition.symbol)}"
                )
            elif use.symbol.is_constant != definition.symbol.is_constant:
                yield (
                    f"{use} declares '{demangle(use.symbol.name)}' {_space(use.symbol)}, and "
                    f"{definition} defines it {_space(definition.symbol)}"
                )

    def _resolved_uses(self) -> Iterator[tuple[SymbolUse, SymbolUse]]:
        """Yield each use of a symbol that some input defines, with its first definition."""
        for name, uses in self.references.items():
            if name in self.definitions:
                for use in uses:
                    yield use, self.definitions[name][0]

    def _why_undefined(self, name: str) -> str | None:
        if name in self._locals:
            return (
                f"{self._locals[name].code.name} defines the symbol, but does not export it: "
                "build that file with -dc (or -rdc=true), and do not make the symbol static."
            )
        for given in self._left_out:
            if _mentions(given, name):
                return (
                    f"{given.name} defines the symbol, but is already linked, "
                    "so nothing can call into it: "
                    "build it with -dc (or -rdc=true), and device-link it only once."
                )
        wanted = base_name(demangle(name))
        for other, uses in self.definitions.items():
            if other != name and base_name(demangle(other)) == wanted:
                is_linkage = name.startswith("_Z") != other.startswith("_Z")
                fix = _SAME_DECLARATION
                if is_linkage:
                    fix = 'Use extern "C" in both files or in neither.'
                return f"{uses[0]} defines '{demangle(other)}'. {fix}"
        if name.startswith("__cudaCDP"):
            return "Add libcudadevrt.a as an input, from a toolkit of the linker's CUDA version."
        return None


def _disagree(use: Symbol, definition: Symbol) -> bool:
    if (use.kind == "variable") != (definition.kind == "variable"):
        return True
    # A kernel that is launched from the device is declared in ways of the compiler's own.
    comparable = use.sizes and definition.sizes and definition.kind != "kernel"
    return bool(comparable) and use.sizes != definition.sizes


def _mentions(given: Input, name: str) -> bool:
    """Tell whether the symbol is in the device code, or has a stub among the host's symbols."""
    codes = (unpacked(code) for unit in units_of(given) for code in unit.forms)
    symbols = (symbol for code in codes if code.module for symbol in code.module.symbols)
    return b"\0%s\0" % name.encode() in given.data or any(symbol.name == name for symbol in symbols)


def _space(symbol: Symbol) -> str:
    return "__constant__" if symbol.is_constant else "__device__"


def _shape(symbol: Symbol) -> str:
    if not symbol.sizes:
        return f"a {symbol.kind}"
    if symbol.kind == "variable":
        return f"a variable of {symbol.sizes[0]} bytes"
    return f"({', '.join(map(str, symbol.sizes[1:]))}) -> {symbol.sizes[0]} bytes"


def _format_problems(problems: list[str]) -> str:
    lines = problems[:_MAX_PROBLEMS]
    if len(problems) > _MAX_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_PROBLEMS} more")
    return "\n".join(lines)
