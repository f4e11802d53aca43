"""Modules that have a DLA which their JetPack's TensorRT does not support."""

from dlatool.errors import UnavailableError
from dlatool.native.board.facts import Board
from dlatool.native.board.releases import lacks_dla_support, supports_only_agx_orin


def why_tensorrt_lacks_dla(board: Board | None) -> UnavailableError | None:
    """By NVIDIA's notes for TensorRT 11.4.1. This only explains; cuDLA and trtexec are tried."""
    if board is None or not board.dla_cores_fitted or not supports_only_agx_orin(board.jetpack):
        return None
    if board.module != "AGX Orin":
        return UnavailableError(
            f"on JetPack 7, TensorRT supports the DLA of AGX Orin only, and this is {board.module}",
            "Install JetPack 6 to use this module's DLA.",
        )
    if lacks_dla_support(board.jetpack):
        return UnavailableError(
            f"the TensorRT of JetPack {board.jetpack} does not support the DLA",
            "Install JetPack 7.2.2 or later, or JetPack 6.",
        )
    return None
