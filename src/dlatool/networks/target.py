"""The board that a model is meant for."""

from typing import NamedTuple

from dlatool.errors import UsageError
from dlatool.native.board.facts import read_board
from dlatool.native.board.sysroot import Sysroot

# As trtexec's banner and a calibration cache's header have them.
_TENSORRT = {5: 8502, 6: 100300, 7: 110401}
_TENSORRT_OF_JETPACK_6_0 = 8602


class DlaTarget(NamedTuple):
    chip: str  # "orin" or "xavier"
    jetpack: int
    tensorrt: int

    def __str__(self) -> str:
        return f"{self.chip.title()} on JetPack {self.jetpack}"

    @property
    def is_xavier(self) -> bool:
        return self.chip == "xavier"


def choose_target(chip: str | None, jetpack: int | None) -> DlaTarget:
    """What is not given is this board's, or else Orin's on JetPack 6."""
    board = read_board(Sysroot())
    release = (board and board.jetpack) or ""
    own = next((each for each in _TENSORRT if release.startswith(str(each))), 6)
    is_xavier = board is not None and board.soc == "tegra194" and jetpack in (None, 5)
    chip = chip or ("xavier" if is_xavier else "orin")
    jetpack = jetpack or (5 if chip == "xavier" else own)
    if chip == "xavier" and jetpack != 5:
        raise UsageError("Xavier's last JetPack is 5", "Use --jetpack 5, or --target orin.")
    is_6_0 = jetpack == 6 and release.startswith("6.0")
    return DlaTarget(chip, jetpack, _TENSORRT_OF_JETPACK_6_0 if is_6_0 else _TENSORRT[jetpack])
