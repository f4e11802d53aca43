"""GPU architectures, such as sm_87 or sm_90a."""

import re
from typing import NamedTuple

_BOARDS = {"xavier": "72", "orin": "87", "thor": "110"}

OLDEST_IN_CUDA_13 = 75
ONLY_IN_CUDA_13 = (88, 110)


class Arch(NamedTuple):
    """Names a GPU architecture, and knows which others its code works on."""

    number: int
    suffix: str = ""  # "a": this chip alone. "f": its family.

    def __str__(self) -> str:
        return f"sm_{self.label}"

    @property
    def label(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def major(self) -> int:
        return self.number // 10

    def compiles_for(self, target: "Arch") -> bool:
        """Whether PTX or LTO-IR of this arch can become code for `target`."""
        if self.suffix == "a":
            return self == target
        if self.suffix == "f" and (self.major != target.major or not target.suffix):
            return False
        return self.number <= target.number

    def runs_on(self, target: "Arch") -> bool:
        """Whether machine code of this arch is valid as code for `target`."""
        return self.major == target.major and self.compiles_for(target)


def parse_arch(text: str) -> Arch | None:
    name = _BOARDS.get(text.lower(), text.lower())
    match = re.fullmatch(r"(?:sm_?|compute_|lto_)?(\d{1,2})\.?(\d)([af]?)", name)
    return Arch(int(match[1] + match[2]), match[3]) if match else None
