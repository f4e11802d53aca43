"""Checks for the packages of the `onnx` extra, of which a Jetson often has its own builds."""

import importlib

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native.toolchain.toolkit import install_command


def require(package: str) -> None:
    """Import a package of the extra, or fail with the command that installs it."""
    try:
        importlib.import_module(package)
    except ImportError as error:
        install = install_command(["onnx", "onnxruntime"])
        raise UnavailableError(
            f"ONNX models need dlatool's `onnx` extra: {error}",
            messages.with_command("Install the extra:", install),
        ) from error
