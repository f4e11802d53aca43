"""Which macros decide a source's #if lines.

It reads text and evaluates nothing, so a condition counts even inside a branch that is not taken.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

_STRING = r'"(?:\\.|[^"\\\n])*"?'
_CHARACTER = r"'(?:\\.|[^'\\\n])*'?"
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_RAW_STRING = r'(?<!\w)(?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\(.*?(?:\)(?P=mark)"|\Z)'
_SEPARATED_NUMBER = r"(?<![\w.])\d[\w.]*(?:'\w[\w.]*)+"
# What is kept is matched too, so that a /* in a string does not start a comment.
_SKIPPED = rf"(?s){_COMMENT}|{_RAW_STRING}|(?P<kept>{_SEPARATED_NUMBER}|{_STRING}|{_CHARACTER})"
_DIRECTIVE = r"(?m)^[^\S\n]*(?:#|%:|\?\?=)[^\S\n]*(\w+)(.*)"
_DEFINITION = r"\s*([\w$]+)(?:\(([^()]*)\))?(.*)"
_PASTE = r"##|%:%:"
_DEFINED = rf"\bdefined\b[\s(]*([\w$]+)(?![\w$]|\s*(?:{_PASTE}))"
_HAS_INCLUDE = r'\b__has_include\s*\(\s*("[^"]*"|<[^<>]*>)\s*\)'
_ASKS_IF_DEFINED = ("ifdef", "ifndef", "elifdef", "elifndef")


class MacroConditions(NamedTuple):
    """Lists what the #if lines of a source and its headers depend on."""

    names: set[str]  # tested directly, or through other macros
    own_macros: Collection[str]  # that the source defines anywhere
    asked_headers: list[tuple[str, str]]  # each file, and the "name" or <name> of a __has_include
    extensions: list[str]  # gcc's directives, which NVRTC reads differently


class _Body(NamedTuple):
    """One definition of a macro."""

    parameters: list[str]
    text: str


def without_comments(data: bytes) -> str:
    """The text as a preprocessor sees it: lines joined, and no comment or raw string."""
    text = re.sub(r"\r\n?", "\n", data.decode(errors="replace"))
    text = re.sub(r"\\[ \t]*\n", "", text)
    return re.sub(_SKIPPED, lambda found: found["kept"] or " ", text)


def read_conditions(files: Iterable[tuple[str, str]], others: Collection[str]) -> MacroConditions:
    """Find what the #if lines depend on.

    `files` are paths with their text, without comments. `others` are macros from elsewhere.
    """
    bodies: dict[str, list[_Body]] = {}
    asked: set[str] = set()
    expressions = []
    asked_headers = []
    extensions = []
    for path, text in files:
        for keyword, rest in re.findall(_DIRECTIVE, text):
            if keyword == "define" and (found := re.match(_DEFINITION, rest)):
                bodies.setdefault(found[1], []).append(_Body(_words(found[2] or ""), found[3]))
            elif keyword in _ASKS_IF_DEFINED:
                asked.update(_words(rest)[:1])
            elif keyword in ("if", "elif"):
                asked_headers += [(path, name) for name in re.findall(_HAS_INCLUDE, rest)]
                expressions.append(re.sub(_HAS_INCLUDE, " ", rest))
            elif keyword == "include" and not rest.lstrip().startswith(('"', "<")):
                expressions.append(rest)
            if keyword in ("elifdef", "elifndef", "assert"):
                extensions.append(f"#{keyword}")
    names = asked | _reachable_words(expressions, bodies, others)
    return MacroConditions(names, bodies.keys(), asked_headers, extensions)


def _reachable_words(
    expressions: list[str], bodies: dict[str, list[_Body]], others: Collection[str]
) -> set[str]:
    """Every word in the expressions, and in the macros that they can expand."""
    asked: set[str] = set()
    expanded: set[str] = set()
    pastes = False
    waiting = [_Body([], text) for text in expressions]
    while waiting:
        words: set[str] = set()
        for parameters, text in waiting:
            pastes = pastes or bool(re.search(_PASTE, text))
            # The operand of `defined` is not expanded, so its body does not matter.
            asked.update(set(re.findall(_DEFINED, text)).difference(parameters))
            words.update(set(_words(re.sub(_DEFINED, " ", text))).difference(parameters))
        if pastes:
            words.update(_pastable_names(words | expanded, [*bodies, *others]))
        words -= expanded
        expanded |= words
        waiting = [body for word in words for body in bodies.get(word, ())]
    return asked | expanded


def _pastable_names(pieces: set[str], names: Iterable[str]) -> Iterator[str]:
    """The names that ## could make of the pieces, and of any number that a macro stands for."""
    pieces = pieces | set("0123456789")
    lengths = {len(piece) for piece in pieces}
    for name in names:
        ends = {0}
        for start in range(len(name)):
            if start in ends:
                ends.update(start + n for n in lengths if name[start : start + n] in pieces)
        if len(name) in ends:
            yield name


def _words(text: str) -> list[str]:
    return re.findall(r"[\w$]+", re.sub(rf"{_STRING}|(?<!\d){_CHARACTER}", " ", text))
