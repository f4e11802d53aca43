"""$case and $board in a suite's paths."""

import os
import re
from typing import NamedTuple

from dlatool.native.board.facts import Board
from dlatool.tensors.names import NamedFile

# Not string.Template, which would read $board_$case as a name that ends in an underscore.
_VARIABLE = r"\$(?:\{(case|board)\}|(case|board)(?![A-Za-z0-9]))"


def slug_of(board: Board | None) -> str:
    if board is None:
        return "pc"
    words = f"{board.module or board.model or 'jetson'} {board.power_mode or ''}"
    return "-".join(re.findall(r"[a-z0-9]+", words.lower())) or "jetson"


class Places(NamedTuple):
    folder: str  # the suite's
    board: str
    case: str

    def filled(self, text: str) -> str:
        """`text` is a path, or ends in one after an equals sign."""
        if not re.search(_VARIABLE, text) or any(map(self._is_stored, NamedFile.parse(text).paths)):
            return text
        # A name must stay one part of a path.
        values = {"board": self.board, "case": re.sub(r"[^\w .+-]|^\.", "_", self.case)}
        return re.sub(_VARIABLE, lambda found: values[found[1] or found[2]], text)

    def _is_stored(self, path: str) -> bool:
        """Whether it exists just as it is written, up to the last part that has a variable."""
        parts = path.split("/")
        while parts and not re.search(_VARIABLE, parts[-1]):
            parts.pop()
        return bool(parts) and os.path.lexists(os.path.join(self.folder, "/".join(parts)))
