"""Reading more arguments from a response file, which @FILE names."""

import os
import re
import shlex
from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.files.reading import read_bytes
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text

# As in a shell, a comment starts only at the start of a word.
_QUOTED_OR_COMMENT = r"""('[^'\n]*'|"[^"\n]*")|(?<!\S)#.*"""
_MAX_BYTES = 16 << 20
_MAX_FILES = 256


def expand(arguments: Sequence[str], read: list[str]) -> list[str]:
    """Replace each @FILE with the arguments in it, and add its path to `read`."""
    expanded = []
    for argument in arguments:
        if not argument.startswith("@") or os.path.exists(argument):
            expanded.append(argument)
            continue
        read.append(argument[1:])
        if len(read) > _MAX_FILES:
            raise UsageError(
                f"{argument} is past the limit of {_MAX_FILES} response files",
                "Check whether the file names itself.",
            )
        expanded += expand(_arguments_in(argument[1:]), read)
    return expanded


def _arguments_in(path: str) -> list[str]:
    text = decode_text(read_bytes(path, _MAX_BYTES)).replace("\u00a0", " ")
    uncommented = re.sub(_QUOTED_OR_COMMENT, lambda match: match[1] or "", text)
    if UNREADABLE in uncommented:
        raise UsageError(f"an argument in {path} is not UTF-8", SAVE_AS_UTF8)
    try:
        if "\0" in text:
            raise ValueError("the file is not text")
        return shlex.split(uncommented.replace("\\\n", " "))
    except ValueError as error:
        raise UsageError(
            f"cannot read the arguments in {path}: {error}", "Quote the arguments as in a shell."
        ) from error
