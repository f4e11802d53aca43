"""Tensors as ONNX, Polygraphy and trtexec save them. Nothing is ever unpickled."""

import base64
import contextlib
import io
import json
import re
from typing import Any

import numpy as np

from dlatool.data.array_files import Archive, HeldArray, Series, StoredArray
from dlatool.errors import FileError, about
from dlatool.files.text import decode_text
from dlatool.formats import detect
from dlatool.formats.tensor_proto import parse_tensor_proto
from dlatool.messages import quoted
from dlatool.tensors.placement import Array

MAX_FILE_BYTES = 2 << 30

_SAVE_AGAIN = "Save it again."


def read_tensor_proto(data: bytes, path: str) -> HeldArray:
    with about(path, _SAVE_AGAIN):
        tensor = parse_tensor_proto(data)
    return HeldArray(
        np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape), path, tensor.name
    )


def is_tensor_json(head: bytes) -> bool:
    text = decode_text(head)
    return text.lstrip()[:1] in ("[", "{") and bool(
        re.search(r'"(array|lst|tensor|dimensions)"\s*:', text)
    )


class TensorJson:
    """Polygraphy's --save-inputs or --save-outputs, or trtexec's --exportOutput."""

    def __init__(self, data: bytes, path: str) -> None:
        self._path = path
        try:
            with about(path):
                self._iterations = _iterations_of(json.loads(decode_text(data)))
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
            OverflowError,
        ) as error:
            raise FileError(
                f"{path} is damaged, or not Polygraphy's or trtexec's JSON: {error!r}", _SAVE_AGAIN
            ) from error
        self.names = list(self._iterations[0]) if self._iterations else []
        if not self.names or any(set(each) != set(self.names) for each in self._iterations):
            raise FileError(
                f"{path} has no tensors, or not the same in each iteration", _SAVE_AGAIN
            )

    def open(self, name: str) -> HeldArray | Series:
        label = f"{self._path}[{name}]"
        arrays = [HeldArray(each[name], label) for each in self._iterations]
        if len(arrays) == 1:
            return arrays[0]
        return Series(label, len(arrays), lambda index: contextlib.nullcontext(arrays[index]))


def _iterations_of(document: Any) -> list[dict[str, Array]]:
    if isinstance(document, dict):
        runners = dict(document["lst"])
        if len(runners) != 1:
            raise FileError(
                f"it has the outputs of several runners: {quoted(runners)}",
                "Save those of the reference alone, as in polygraphy run --onnxrt --save-outputs.",
            )
        document = [each["outputs"] for results in runners.values() for each in results]
    elif all(isinstance(each.get("dimensions"), str) for each in document):
        return [{each["name"]: _from_trtexec(each) for each in document}]
    return [{name: _from_polygraphy(each) for name, each in named.items()} for named in document]


def _from_trtexec(tensor: Any) -> Array:
    shape = [int(each) for each in tensor["dimensions"].split("x")]
    return np.array(tensor["values"], np.float32).reshape(shape)


def _from_polygraphy(encoded: Any) -> Array:
    encoded = encoded.get("values", encoded)
    if "array" not in encoded:
        raise FileError(
            "it holds PyTorch tensors, which are pickled and so never loaded",
            "Save it again with --data-loader-backend-module numpy.",
        )
    data = base64.b64decode(encoded["array"], validate=True)
    if detect.identify(data) != detect.ZIP:
        return StoredArray(io.BytesIO(data), len(data), "an array").read_all()
    # As older releases wrapped each array.
    with contextlib.ExitStack() as stack:
        archive = Archive(io.BytesIO(data), "an array", stack)
        return archive.open(archive.names[0]).read_all()
