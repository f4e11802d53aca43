"""The `onnx` extra, which a Jetson often has its own build of."""

import importlib
import importlib.util
import shlex
import sys

from dlatool.errors import UnavailableError


def require(package: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        python = shlex.quote(sys.executable)
        has_pip = importlib.util.find_spec("pip")
        install = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
        raise UnavailableError(
            f"ONNX models need dlatool's `onnx` extra: {error}",
            f"Run: {install} onnx onnxruntime",
        ) from error
