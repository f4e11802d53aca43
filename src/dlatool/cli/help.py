"""The layout of --help. Unlike click's, it breaks lines only at spaces, so flags stay whole."""

import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import click

_MAX_TERM_COLUMNS = 30
_NO_BREAK = "\u00a0"
_CONTINUATION = " \\"


class HelpSection(NamedTuple):
    """Text that a command's help and manual page show after its options."""

    title: str
    text: str
    is_verbatim: bool = False  # its lines are kept as they are


class Example(NamedTuple):
    """A command line, and what it is for."""

    purpose: str
    command: str


class HelpLayout(click.HelpFormatter):
    """Writes the parts of a help page."""

    def write_text(self, text: str) -> None:
        for number, paragraph in enumerate(text.split("\n\n")):
            if number:
                self.write_paragraph()
            self.write_lines(_wrap(paragraph, self._room))

    def write_dl(
        self,
        rows: Iterable[tuple[str, str]],
        col_max: int = _MAX_TERM_COLUMNS,
        col_spacing: int = 2,
    ) -> None:
        """Write terms and their descriptions in two columns. A long term has a line to itself."""
        rows = list(rows)
        longest = max(len(term) for term, _ in rows)
        term_width = min(longest, col_max, self.width // 3)
        margin = " " * (term_width + col_spacing)
        for term, description in rows:
            lines = [margin + line for line in _wrap(description, self._room - len(margin))]
            if len(term) > term_width:
                lines.insert(0, term)
            else:
                lines[0] = term + lines[0][len(term) :]
            self.write_lines(lines)

    def write_section(self, section: HelpSection) -> None:
        with self.section(section.title):
            if section.is_verbatim:
                self.write_lines(section.text.splitlines())
            else:
                self.write_text(section.text)

    def write_example(self, example: Example) -> None:
        """Write a comment and its command. A long command is continued as a shell reads it."""
        self.write_lines(f"# {line}" for line in _wrap(example.purpose, self._room - len("# ")))
        if len(example.command) <= self._room:
            self.write_lines([example.command])
            return
        # Each flag stays with its value.
        first, *flags = example.command.split(" -")
        lines = [first]
        for flag in flags:
            if len(f"{lines[-1]} -{flag}{_CONTINUATION}") <= self._room:
                lines[-1] += f" -{flag}"
            else:
                lines[-1] += _CONTINUATION
                lines.append(f"    -{flag}")
        self.write_lines(lines)

    def write_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(f"{' ' * self.current_indent}{line}".rstrip() + "\n")

    @property
    def _room(self) -> int:
        return self.width - self.current_indent


class HelpContext(click.Context):
    """A context whose help is laid out by `HelpLayout`."""

    formatter_class = HelpLayout


def _wrap(text: str, width: int) -> list[str]:
    one_line = " ".join(text.split()).replace("[default: ", f"[default:{_NO_BREAK}")
    lines = textwrap.wrap(one_line, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace(_NO_BREAK, " ") for line in lines]
