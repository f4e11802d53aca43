"""Giving a public function the signature and the documentation of its request's options."""

import functools
import inspect
import itertools
import logging
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from dlatool.api.calls import keyword_options
from dlatool.api.errors import Explaining, by_spelling, flags_as_keywords
from dlatool.api.wording import reword_log, reword_report
from dlatool.options.option import Option

_Function = TypeVar("_Function", bound=Callable[..., Any])

_DOC_COLUMNS = 76
_ABOUT_KEYWORDS = (
    "None leaves a keyword out, so that its [default] applies. A list repeats a keyword, a mapping "
    "gives NAME=VALUE, and a plain number of time is in seconds."
)

logging.getLogger("dlatool").addFilter(reword_log)


class _TypeName(str):
    """An annotation that `help` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def takes_options(
    *requests: type, parameters: Sequence[Option] = ()
) -> Callable[[_Function], _Function]:
    """Decorate a function whose `**options` are the fields of these requests.

    `help` then shows each keyword, and the errors and the report name keywords, not flags.
    `parameters` are the function's own that messages know by a flag.
    """
    options = keyword_options(*requests)
    explaining = Explaining([*options, *parameters])
    spellings = by_spelling([*options, *parameters])

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            with explaining:
                result = function(*arguments, **keywords)
            return reword_report(result, spellings)

        setattr(wrapper, "__signature__", _signature(function, options))  # noqa: B010
        wrapper.__doc__ = f"{inspect.getdoc(function)}\n\n{_describe(options)}"
        return cast(_Function, wrapper)

    return decorate


def python_type(option: Option) -> str:
    """The type of an option's keyword, as source text."""
    if option.value is None:
        return "bool | None" if option.has_opposite else "bool"
    types = [option.value.python_type]
    if option.many:
        types.append(f"Sequence[{option.value.python_type}]")
    if option.value.python_mapping_type:
        types.append(f"Mapping[str, {option.value.python_mapping_type}]")
    return " | ".join([*types, "None"])


def _parameter(option: Option) -> inspect.Parameter:
    annotation = _TypeName(python_type(option))
    default = False if annotation == "bool" else None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _signature(function: Callable[..., Any], options: Sequence[Option]) -> inspect.Signature:
    """The function's signature, with a parameter for each option in place of `**options`."""
    declared = inspect.signature(function)
    *parameters, _ = declared.parameters.values()
    for option in options:
        if option.name not in declared.parameters:
            parameters.append(_parameter(option))
    returned = declared.return_annotation
    if isinstance(returned, str):
        returned = _TypeName(returned)
    return inspect.Signature(parameters, return_annotation=returned)


def _describe(options: Sequence[Option]) -> str:
    """List the keywords under the headings of --help."""
    spellings = by_spelling(options)
    lines = _wrap(_ABOUT_KEYWORDS)
    for heading, group in itertools.groupby(options, lambda option: option.heading):
        lines += ["", f"{heading or 'Options'}:"]
        for option in group:
            lines.append(f"    {_parameter(option)}")
            help_line = flags_as_keywords(option.help, spellings)
            lines += _wrap(help_line or f"As nvcc's {option.spellings[0]}.", indent=8)
    return "\n".join(lines)


def _wrap(text: str, indent: int = 0) -> list[str]:
    lines = textwrap.wrap(
        text, _DOC_COLUMNS - indent, break_long_words=False, break_on_hyphens=False
    )
    return [" " * indent + line for line in lines]
