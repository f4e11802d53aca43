"""What to do on a machine that has no nvcc of the linker's CUDA."""

from collections.abc import Collection

from dlatool.formats.arch import OLDEST_IN_CUDA_13, ONLY_IN_CUDA_13, Arch
from dlatool.native.toolchain import toolkit

# Those of JetPack 6 and 7.
_RELEASES = {12: "12.6", 13: "13.0"}


def ways_to_an_nvcc(major: int | None, found: Collection[int], arch: Arch) -> str:
    """Write the hint on how to get an nvcc. `found` are the CUDA versions of those installed."""
    release = _RELEASES.get(major or 13, f"{major}.0")
    package = f"cuda-nvcc-{release.replace('.', '-')}"
    lines = [
        f"Install CUDA {release}'s nvcc, on a Jetson or with NVIDIA's apt repository:",
        f"  sudo apt install {package}",
        "Or in the active conda environment:",
        f"  conda install -c conda-forge cuda-nvcc={release}",
    ]
    if major == 12 and _would_serve(13, found) and arch.number >= OLDEST_IN_CUDA_13:
        lines.append("For JetPack 7, the installed nvcc works: give --jetpack 7, and no --cuda.")
    if major == 13 and _would_serve(12, found) and arch.number not in ONLY_IN_CUDA_13:
        lines.append("To use the installed nvcc, give --cuda 12, and no --jetpack.")
    return "\n".join(lines)


def _would_serve(major: int, found: Collection[int]) -> bool:
    return major in found and toolkit.find_library("nvjitlink", major) is not None
