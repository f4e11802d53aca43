"""ONNX Runtime, on the processor alone, so that its results are the same on every machine."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import onnx

from dlatool.errors import FileError, UnavailableError, ValuesError
from dlatool.native.board.offline_cores import why_onnx_runtime_aborts
from dlatool.native.board.sysroot import Sysroot
from dlatool.networks.extra import require
from dlatool.process import ownership

_ONLY_FATAL = 4
_LACKS = (
    "NOT_IMPLEMENTED",
    "is not a registered function/op",
    "No Op registered",
    "official support",
)


@functools.cache
def onnx_runtime() -> Any:
    """Imported at its first use, so that compiling a folder works where it cannot be."""
    if error := why_onnx_runtime_aborts(Sysroot()):
        raise error
    require("onnxruntime")
    import onnxruntime

    return onnxruntime


class OrtSession:
    """Any thread may run it."""

    def __init__(self, path: str, model: onnx.ModelProto, threads: int, optimises: bool) -> None:
        onnxruntime = onnx_runtime()
        self._path, options = path, onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, threads
        # A thread that spins between runs would take the core that reads the next image.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimises:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = False
            # The model's own order. The default puts off side branches, and holds what they read.
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
            _make_shared_arena()
            options.add_session_config_entry("session.use_env_allocators", "1")
        ownership.forbid_forks()
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        # Its errors have no base of their own.
        except Exception as error:
            message = f"{path}: ONNX Runtime cannot load it: {_brief(error)}"
            if any(words in str(error) for words in _LACKS):
                raise UnavailableError(
                    message, "Export it with standard operators, or upgrade onnxruntime."
                ) from error
            raise FileError(message, "Export it again.") from error

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        try:
            outputs: list[Any] = self._session.run(None, inputs)
        except Exception as error:
            raise ValuesError(
                f"{self._path}: ONNX Runtime failed: {_brief(error)}",
                "Check the inputs' values, and any --shape.",
            ) from error
        return outputs


@functools.cache
def _make_shared_arena() -> None:
    """Give all sessions one pool, in which a tensor takes the room of one that was freed.

    An arena for each would hold a tensor for every node. So would none at all: glibc seldom fits
    an aligned block into the hole that another has left.
    """
    onnxruntime = onnx_runtime()
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    # Some versions refuse if the calling program has made one, which serves as well.
    with contextlib.suppress(RuntimeError):
        onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


def _brief(error: Exception) -> str:
    return " ".join(str(error).removeprefix("[ONNXRuntimeError] : ").split())[:500]
