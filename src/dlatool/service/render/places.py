"""Where a model ran, in words."""

from collections.abc import Sequence


def place_in_words(
    backend: str, emulated: bool, simulated: str | None, cores: Sequence[int] = ()
) -> str:
    """Complete "ran on ...". A simulation or an emulator is always called one."""
    if emulated:
        return f"the {backend} emulator"
    if cores:
        noun = "core" if len(cores) == 1 else "cores"
        return f"DLA {noun} {' and '.join(map(str, cores))}"
    place = f"the {backend.upper()}"
    if backend == "onnx":
        place = "the CPU, with ONNX Runtime"
    if simulated:
        return f"{place}, simulating {simulated}"
    return place
