"""The camera example end to end, against its stages timed apart. It needs a GPU.

python benchmarks/pipeline.py
"""

import tempfile
from pathlib import Path

import numpy as np

import dlatool

EXAMPLES = Path(__file__).parents[1] / "examples"
CAMERA, DIGITS = EXAMPLES / "camera", EXAMPLES / "digits"
# Its own two kernels, and ours that pack and unpack. The network's time has its launch in it.
LAUNCHES = 4
ROUNDS = 5


def microseconds(path: Path, **options: object) -> float:
    return 1000 * dlatool.bench(path, backend="gpu", duration=0.5, **options).latency_ms.median


def apart(folder: str) -> list[float]:
    np.save(f"{folder}/frame.npy", np.fromfile(CAMERA / "seven.nv12", np.uint8))
    np.save(f"{folder}/digit.npy", np.zeros(10, np.float32))
    shrinking = [f"in={folder}/frame.npy", "out=float32:64", "int32=320", "int32=240"]
    decoding = [f"in={folder}/digit.npy", "out=int32:1", "out=float32:1", "int32=10"]
    return [
        microseconds(CAMERA / "shrink.cu", arg=shrinking, grid=[8, 8], block=128),
        microseconds(DIGITS / "digits.loadable"),
        microseconds(CAMERA / "decode.cu", arg=decoding, grid=1, block=1),
    ]


def main() -> None:
    launch = dlatool.bench(memory=True).queued_launch_us
    with tempfile.TemporaryDirectory() as folder:
        rounds = [
            [microseconds(CAMERA, input=CAMERA / "seven.nv12"), *apart(folder)]
            for _ in range(ROUNDS)
        ]
    whole, *stages = np.median(rounds, axis=0)
    allowed = sum(stages) + LAUNCHES * launch
    print(
        f"stages apart: {' + '.join(f'{each:.1f}' for each in stages)} us; a launch {launch:.1f} us"
    )
    print(
        f"whole: {whole:.1f} us, {whole / allowed:.2f}x those and {LAUNCHES} launches (target 1.1x)"
    )


if __name__ == "__main__":
    main()
