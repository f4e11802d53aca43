"""$case and $board in a suite's paths."""

import os
import re
from typing import NamedTuple

from dlatool.native.board.facts import Board
from dlatool.tensors.names import NamedFile

# Not string.Template, which would read $board_$case as a name that ends in an underscore.
_VARIABLE = r"\$(?:\{(case|board)\}|(case|board)(?![A-Za-z0-9]))"


def board_slug(board: Board | None) -> str:
    """What $board stands for: the module and its power mode, in a form fit for a file name."""
    if board is None:
        return "pc"
    words = f"{board.module or board.model or 'jetson'} {board.power_mode or ''}"
    return "-".join(re.findall(r"[a-z0-9]+", words.lower())) or "jetson"


class PathVariables(NamedTuple):
    """The values of the variables, for one case."""

    suite_folder: str
    board: str
    case: str

    def expand(self, text: str) -> str:
        """Replace the variables in a path or in NAME=PATH, unless the path exists as written."""
        if not re.search(_VARIABLE, text):
            return text
        if any(map(self._exists_as_written, NamedFile.parse(text).paths)):
            return text
        # A case's name must stay within one part of the path.
        values = {"board": self.board, "case": re.sub(r"[^\w .+-]|^\.", "_", self.case)}
        return re.sub(_VARIABLE, lambda match: values[match[1] or match[2]], text)

    def _exists_as_written(self, path: str) -> bool:
        """Only the parts up to the last one with a variable have to exist."""
        parts = path.split("/")
        while parts and not re.search(_VARIABLE, parts[-1]):
            parts.pop()
        return bool(parts) and os.path.lexists(os.path.join(self.suite_folder, "/".join(parts)))
