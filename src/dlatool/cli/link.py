"""`dlatool link`, whose command line is read as nvcc reads its own.

click cannot do that, and importing it would add a quarter to a small link.
"""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from dlatool import messages
from dlatool.cli.output import COMMON, show
from dlatool.errors import UsageError
from dlatool.options import nvcc, nvcc_values
from dlatool.options.linking import LINK
from dlatool.options.option import Option, closest

_HELP = Option("-h --help", None, "")
_SEE_HELP = "See `dlatool link --help`."
_FOR_THE_HOST = r"-([fmW]\w|pthread$|pedantic|pipe$|g\w)"


def _spellings() -> dict[str, Option]:
    theirs = {
        each: row
        for row in (*nvcc.MORE, *nvcc.COMMAND_LINE_ONLY)
        for spelling in row.flags.split()
        for each in _either_way(spelling)
    }
    ours = (*LINK, *COMMON, _HELP)
    return theirs | {each: row for row in ours for each in row.flags.replace("/", " ").split()}


def _either_way(spelling: str) -> tuple[str, ...]:
    """nvcc has most flags with two dashes and with one."""
    return (spelling, spelling[1:] if spelling.startswith("--") else f"-{spelling}")


_ROWS = _spellings()
_SYNONYMS = {each: ours for theirs, ours in nvcc.SYNONYMS.items() for each in _either_way(theirs)}
_LONG_NAMES = {
    each: flag
    for flag in (*nvcc.PASSED_ON, *nvcc.IDLE, *nvcc.OTHER_WORK, *nvcc.UNSUPPORTED)
    for each in (flag, nvcc.short_name(flag))
}


class CommandLine:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.inputs: list[str] = []
        self.given: dict[str, Any] = {}
        self.response_files: list[str] = []
        self._words = deque(self._expanded(arguments))
        self._forwards = any(each.lstrip("-").startswith("forward-unknown") for each in self._words)
        while self._words and not self.wants_help:
            self._read(self._words.popleft())

    @property
    def wants_help(self) -> bool:
        return _HELP.name in self.given

    def _expanded(self, words: Sequence[str]) -> Sequence[str]:
        if not any(word.startswith("@") for word in words):
            return words
        from dlatool.cli.response_files import expand

        return expand(words, self.response_files)

    def _read(self, word: str) -> None:
        flag, equals, value = word.partition("=")
        attached = value if equals else None
        if word == "--":
            self.inputs += [self._words.popleft() for _ in range(len(self._words))]
        elif not word.startswith("-") or word == "-":
            self.inputs.append(word)
        elif flag in nvcc.OPTIONS_FILE:
            paths = nvcc_values.FILES.parse(self._value_of(flag, attached))
            self._words.extendleft(reversed(self._expanded([f"@{path}" for path in paths])))
        elif flag in _SYNONYMS:
            if _SYNONYMS[flag]:
                self._read(_SYNONYMS[flag] + equals + value)
        elif flag == "-Werror" and (equals or self._comes_an_error_kind()):
            self._read(f"-{word}")
        elif flag in _ROWS:
            self._take(flag, attached)
        elif flag in _LONG_NAMES:
            self._take_nvccs(flag, attached)
        else:
            self._read_joined(word)

    def _comes_an_error_kind(self) -> bool:
        """Without one, it is our own switch."""
        return bool(self._words) and self._words[0].partition(",")[0] in nvcc.ERROR_KINDS

    def _read_joined(self, word: str) -> None:
        """A letter with its value, as in -Iinclude, or switches together, as in -gv."""
        short, rest = _SYNONYMS.get(word[:2], word[:2]), word[2:]
        switches = [_ROWS.get(f"-{letter}") for letter in word[1:]]
        is_for_the_host = self._forwards and re.match(_FOR_THE_HOST, word) and word != "-m64"
        if short in _ROWS and _ROWS[short].value and not is_for_the_host:
            self._take(short, rest)
        elif all(row and not row.value for row in switches):
            self._words.extendleft(f"-{letter}" for letter in word[1:])
        elif is_for_the_host:
            self._take("-Xcompiler", nvcc_values.MACROS.escape(word))
        else:
            flag = word.partition("=")[0]
            import difflib

            close = difflib.get_close_matches(flag, _ROWS, 1, 0.8)
            raise UsageError(
                f"No such option '{flag}'.", f"Did you mean '{close[0]}'?" if close else _SEE_HELP
            )

    def _take_nvccs(self, flag: str, attached: str | None) -> None:
        """One for which dlatool has no option of its own."""
        name = _LONG_NAMES[flag]
        if name in nvcc.OTHER_WORK:
            raise UsageError(
                f"'{flag}' is for other work of nvcc's",
                "dlatool links device code. Leave objects to nvcc -dc, and the program to g++.",
            )
        if name in nvcc.UNSUPPORTED:
            raise UsageError(
                f"dlatool cannot do what nvcc does for '{flag}'", nvcc.UNSUPPORTED[name]
            )
        takes_value = (nvcc.PASSED_ON | nvcc.IDLE)[name]
        if attached is not None and not takes_value:
            raise UsageError(f"Option '{flag}' does not take a value.", _SEE_HELP)
        value = f"={self._value_of(flag, attached)}" if takes_value else ""
        if name in nvcc.IDLE:
            self.given["idle"] = (*self.given.get("idle", ()), name)
        else:
            text = nvcc.short_name(name) + value
            self.given["nvcc_options"] = (*self.given.get("nvcc_options", ()), text)

    def _take(self, flag: str, attached: str | None) -> None:
        row = _ROWS[flag]
        if row.value is None:
            if attached is not None:
                raise UsageError(f"Option '{flag}' does not take a value.", _SEE_HELP)
            self.given[row.name] = not (row.has_opposite and flag.startswith("--no-"))
            return
        text = self._value_of(flag, attached)
        if row.name == "error_kinds" and text.partition(",")[0] not in nvcc.ERROR_KINDS:
            if not self._forwards:
                raise UsageError(
                    f"-Werror has no kind '{text}'", closest(text, nvcc.ERROR_KINDS, "kinds")
                )
            row, text = _ROWS["-Xcompiler"], f"-Werror={text}"
        try:
            parsed = row.parse([text])
        except UsageError as error:
            error.hint = error.hint or _SEE_HELP
            raise
        if row.name == "undefine" and "define" in self.given:
            kept = (
                each for each in self.given["define"] if re.split("[=(]", each)[0] not in parsed
            )
            self.given["define"] = tuple(kept)
        if not row.many and self.given.get(row.name, parsed) != parsed:
            messages.warn(f"{row.flag} is given more than once; only the last counts")
        self.given[row.name] = self.given.get(row.name, ()) + parsed if row.many else parsed

    def _value_of(self, flag: str, attached: str | None) -> str:
        if attached is None and not self._words:
            raise UsageError(f"Option '{flag}' requires an argument.", _SEE_HELP)
        return self._words.popleft() if attached is None else attached


def run_link(line: CommandLine) -> None:
    from dlatool.service.link.link import link
    from dlatool.service.link.request import link_request

    given = line.given
    if given.get("verbose"):
        messages.be_verbose()
    if "" in line.inputs:
        raise UsageError("the name of an input is empty; is a variable unset?", _SEE_HELP)
    if "output" not in given:
        raise UsageError("Missing option '-o' / '--output'.", _SEE_HELP)
    wants_report = "summary" in given or "format" in given
    if wants_report and "-" in (given["output"], given.get("depfile")):
        raise UsageError(
            "stdout cannot hold both an output and the report", "Name a file for the output."
        )
    linking = link(link_request(line.inputs, given, line.response_files))
    if wants_report:
        from dlatool.service.link.report import link_report

        show(link_report(linking), given.get("format"), "link")
