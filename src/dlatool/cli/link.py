"""`dlatool link`, whose command line is read as nvcc reads its own.

click cannot do that, and importing it would add a quarter to the time of a small link.
"""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from dlatool import messages
from dlatool.cli.output import show
from dlatool.cli.presentation import Presentation
from dlatool.errors import UsageError
from dlatool.options import nvcc, nvcc_values
from dlatool.options.fields import options_of
from dlatool.options.option import SWITCH, Option, closest
from dlatool.service.link.request import LinkRequest, link_request

_HELP = Option(SWITCH, "Show the help.", flags="-h --help", name="help")
_SEE_HELP = "See `dlatool link --help`."
_HOST_COMPILER_FLAG = r"-([fmW]\w|pthread$|pedantic|pipe$|g\w)"


def _with_one_dash_and_two(spelling: str) -> tuple[str, str]:
    """nvcc takes most of its flags in both forms."""
    if spelling.startswith("--"):
        return spelling, spelling[1:]
    return spelling, f"-{spelling}"


def _options_by_spelling() -> dict[str, Option]:
    """Where an option of dlatool's and one of nvcc's share a spelling, dlatool's has it."""
    options: dict[str, Option] = {}
    for option in (*options_of(LinkRequest, Presentation), _HELP):
        for spelling in option.spellings:
            if option.help:
                options[spelling] = option
            else:
                for variant in _with_one_dash_and_two(spelling):
                    options.setdefault(variant, option)
    return options


_OPTIONS = _options_by_spelling()
_SYNONYMS = {
    variant: meaning
    for spelling, meaning in nvcc.SYNONYMS.items()
    for variant in _with_one_dash_and_two(spelling)
}
_NVCC_LONG_NAMES = {
    variant: flag
    for flag in (*nvcc.PASSED_ON, *nvcc.IDLE, *nvcc.OTHER_WORK, *nvcc.UNSUPPORTED)
    for variant in (flag, nvcc.short_name(flag))
}


class CommandLine:
    """The inputs and the options of one command line."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.inputs: list[str] = []
        self.given: dict[str, Any] = {}
        self.response_files: list[str] = []
        self._words = deque(self._expand(arguments))
        self._forwards_unknown = any(
            word.lstrip("-").startswith("forward-unknown") for word in self._words
        )
        while self._words and not self.wants_help:
            self._read(self._words.popleft())

    @property
    def wants_help(self) -> bool:
        return _HELP.name in self.given

    def _expand(self, words: Sequence[str]) -> Sequence[str]:
        if not any(word.startswith("@") for word in words):
            return words
        from dlatool.cli.response_files import expand

        return expand(words, self.response_files)

    def _read(self, word: str) -> None:
        flag, equals, value = word.partition("=")
        attached = value if equals else None
        if word == "--":
            self.inputs += self._words
            self._words.clear()
        elif not word.startswith("-") or word == "-":
            self.inputs.append(word)
        elif flag in nvcc.OPTIONS_FILE:
            paths = nvcc_values.FILES.parse(self._value_of(flag, attached))
            self._words.extendleft(reversed(self._expand([f"@{path}" for path in paths])))
        elif flag in _SYNONYMS:
            if _SYNONYMS[flag]:
                self._read(_SYNONYMS[flag] + equals + value)
        elif flag == "-Werror" and (equals or self._next_is_error_kind()):
            # With a kind it is nvcc's --Werror, and without one it is dlatool's switch.
            self._read(f"-{word}")
        elif flag in _OPTIONS:
            self._take(flag, attached)
        elif flag in _NVCC_LONG_NAMES:
            self._take_nvcc_flag(flag, attached)
        else:
            self._read_joined(word)

    def _next_is_error_kind(self) -> bool:
        return bool(self._words) and _is_error_kind(self._words[0])

    def _read_joined(self, word: str) -> None:
        """Read a letter with its value, as in -Iinclude, or several switches, as in -gv."""
        short_flag = _SYNONYMS.get(word[:2], word[:2])
        takes_value = short_flag in _OPTIONS and _OPTIONS[short_flag].value is not None
        letters = [f"-{letter}" for letter in word[1:]]
        is_for_the_host = (
            self._forwards_unknown and re.match(_HOST_COMPILER_FLAG, word) and word != "-m64"
        )
        if takes_value and not is_for_the_host:
            self._take(short_flag, word[2:])
        elif all(map(_is_switch, letters)):
            self._words.extendleft(letters)
        elif is_for_the_host:
            self._take("-Xcompiler", nvcc_values.MACROS.escape(word))
        else:
            raise _no_such_option(word.partition("=")[0])

    def _take_nvcc_flag(self, flag: str, attached: str | None) -> None:
        """Take one of nvcc's flags for which dlatool has no option."""
        long_name = _NVCC_LONG_NAMES[flag]
        if long_name in nvcc.OTHER_WORK:
            raise UsageError(
                f"'{flag}' asks nvcc for other work than linking device code",
                "Compile objects with nvcc -dc, and link the program with g++.",
            )
        if long_name in nvcc.UNSUPPORTED:
            raise UsageError(
                f"dlatool cannot do what nvcc does for '{flag}'", nvcc.UNSUPPORTED[long_name]
            )
        text = nvcc.short_name(long_name)
        if (nvcc.PASSED_ON | nvcc.IDLE)[long_name]:
            text += f"={self._value_of(flag, attached)}"
        else:
            _refuse_value(flag, attached)
        if long_name in nvcc.IDLE:
            self._append("idle", (long_name,))
        else:
            self._append("nvcc_options", (text,))

    def _take(self, flag: str, attached: str | None) -> None:
        option = _OPTIONS[flag]
        if option.value is None:
            _refuse_value(flag, attached)
            self.given[option.name] = option.is_turned_on_by(flag)
            return
        text = self._value_of(flag, attached)
        if option.name == "error_kinds" and not _is_error_kind(text):
            if not self._forwards_unknown:
                raise UsageError(
                    f"-Werror has no kind '{text}'", closest(text, nvcc.ERROR_KINDS, "kinds")
                )
            option = _OPTIONS["-Xcompiler"]
            text = f"-Werror={text}"
        try:
            value = option.parse([text])
        except UsageError as error:
            error.hint = error.hint or _SEE_HELP
            raise
        self._store(option, value)

    def _store(self, option: Option, value: Any) -> None:
        if option.name == "undefine" and "define" in self.given:
            self.given["define"] = tuple(
                macro for macro in self.given["define"] if re.split("[=(]", macro)[0] not in value
            )
        if option.many:
            self._append(option.name, value)
            return
        if self.given.get(option.name, value) != value:
            messages.warn(f"{option.flag} is given more than once; only the last counts")
        self.given[option.name] = value

    def _append(self, name: str, values: tuple[Any, ...]) -> None:
        self.given[name] = self.given.get(name, ()) + values

    def _value_of(self, flag: str, attached: str | None) -> str:
        if attached is not None:
            return attached
        if not self._words:
            raise UsageError(f"Option '{flag}' requires an argument.", _SEE_HELP)
        return self._words.popleft()


def _is_switch(flag: str) -> bool:
    return flag in _OPTIONS and _OPTIONS[flag].value is None


def _is_error_kind(text: str) -> bool:
    return text.partition(",")[0] in nvcc.ERROR_KINDS


def _refuse_value(flag: str, attached: str | None) -> None:
    if attached is not None:
        raise UsageError(f"Option '{flag}' does not take a value.", _SEE_HELP)


def _no_such_option(flag: str) -> UsageError:
    import difflib

    close = difflib.get_close_matches(flag, _OPTIONS, 1, 0.8)
    hint = f"Did you mean '{close[0]}'?" if close else _SEE_HELP
    return UsageError(f"No such option '{flag}'.", hint)


def run_link(line: CommandLine) -> None:
    """Link, and print a report if one was asked for."""
    from dlatool.service.link.link import link

    given = line.given
    if given.get("verbose"):
        messages.be_verbose()
    if "" in line.inputs:
        raise UsageError("the name of an input is empty; is a shell variable unset?", _SEE_HELP)
    if "output" not in given:
        raise UsageError("Missing option '-o' / '--output'.", _SEE_HELP)
    request = link_request(line.inputs, given, line.response_files)
    wants_report = request.summary or "format" in given
    if wants_report and "-" in (given["output"], given.get("depfile")):
        raise UsageError(
            "stdout cannot hold both an output and the report", "Name a file for the output."
        )
    linking = link(request)
    if wants_report:
        from dlatool.service.link.report import link_report

        show(link_report(linking), given.get("format"), "link")
