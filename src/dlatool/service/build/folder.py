"""A build's folder. Its pipeline file holds the record that compiling needs, under `x-build`."""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import yaml

from dlatool.errors import FileError, UsageError, reporting
from dlatool.files.footprint import Footprint
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.files.writing import make_folder, writing
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.service.planning.pipeline_file import parse_pipeline

PIPELINE, DLA, TAIL, CACHE = "pipeline.yaml", "dla.onnx", "tail.onnx", "scales.cache"
LOADABLE, LOG = "model.loadable", "trtexec.log"
FILES = (DLA, TAIL, CACHE, PIPELINE, LOADABLE, LOG)
_RECORD = "x-build"
_PREPARE_IT = "Run `dlatool build MODEL.onnx -o DIR`, and copy that folder whole."


@dataclass(frozen=True, slots=True)
class Record:
    target: str
    jetpack: int
    precision: str
    fits: str
    cut: list[str]
    fp16_nodes: list[str]  # as dla.onnx names them
    fp16_io_nodes: list[str]
    dla_share: float | None
    cosine: float | None
    digest: str  # of what was proved and measured


@dataclass(frozen=True, slots=True)
class Folder:
    """All of it is held in memory, so that nothing is written until the outcome is known."""

    record: Record
    pipeline: dict[str, Any]
    files: dict[str, bytes]  # the others, by name

    def with_dla_stage(self, stage: Mapping[str, Any]) -> "Folder":
        """What the user has added to the pipeline, or to that stage, stays."""
        ours = ("model", "calib", "fp16-nodes")
        stages = [
            {**stage, **{key: each[key] for key in each if key not in ours}}
            if each.get("model") in (DLA, LOADABLE)
            else each
            for each in self.pipeline["stages"]
        ]
        return Folder(self.record, self.pipeline | {"stages": stages}, self.files)

    def pipeline_text(self) -> bytes:
        document = self.pipeline | {_RECORD: asdict(self.record)}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=100).encode()


def digest_of(dla: bytes, scales: Mapping[str, float]) -> str:
    """Of the scales and not their file, whose line ends may change on its way to a board."""
    listed = repr(sorted((name, f"{scale:.5g}") for name, scale in scales.items()))
    return hashlib.sha256(dla + listed.encode()).hexdigest()


def footprint_of(path: str) -> Footprint:
    return Footprint(writes=[os.path.join(path, name) for name in FILES], folders=[path])


def holds_a_build(path: str) -> bool:
    """A folder that has files of those names from elsewhere is refused."""
    present = [name for name in FILES if os.path.lexists(os.path.join(path, name))]
    if present and not (PIPELINE in present and f"{_RECORD}:".encode() in _read(path, PIPELINE)):
        raise UsageError(
            f"{path} has a {present[0]} that `dlatool build` did not write",
            "Choose another folder with -o, or move that file.",
        )
    return bool(present)


def read_folder(path: str) -> Folder:
    file = os.path.join(path, PIPELINE)
    if not os.path.exists(file):
        raise FileError(f"{path} is not a prepared folder: it has no {PIPELINE}", _PREPARE_IT)
    data = _read(path, PIPELINE)
    # This holds it to a pipeline's limits and keys, before YAML expands any alias.
    parse_pipeline(file, data)
    try:
        pipeline = yaml.safe_load(decode_text(data))
    except (yaml.YAMLError, ValueError) as error:
        raise FileError(f"{file} cannot be read: {error}", _PREPARE_IT) from error
    record = _record_in(file, pipeline.pop(_RECORD, None))
    models = [each.get("model") for each in pipeline["stages"]]
    if DLA not in models and LOADABLE not in models:
        raise FileError(f"{file} has no stage for {DLA} or {LOADABLE}", _PREPARE_IT)
    has_cache = record.precision == "int8" and record.jetpack < 7
    names = [DLA, *([TAIL] if TAIL in models else []), *([CACHE] if has_cache else [])]
    return Folder(record, pipeline, {name: _read(path, name) for name in names})


def write_folder(path: str, folder: Folder) -> list[str]:
    """Every draft is complete before any file is replaced, and the pipeline comes last."""
    files = {PIPELINE: folder.pipeline_text(), **folder.files}
    make_folder(path)
    with contextlib.ExitStack() as drafts:
        for name, data in files.items():
            draft = drafts.enter_context(writing(os.path.join(path, name)))
            draft.write(data)
            draft.flush()
        for name in (name for name in FILES if name not in files):
            stale = os.path.join(path, name)
            with reporting("remove", stale), contextlib.suppress(FileNotFoundError):
                os.unlink(stale)
    return [os.path.join(path, name) for name in FILES if name in files]


def _read(path: str, name: str) -> bytes:
    return read_bytes(os.path.join(path, name), MAX_FILE_BYTES)


def _record_in(file: str, written: object) -> Record:
    if not isinstance(written, dict):
        raise FileError(f"{file} was not written by `dlatool build`", _PREPARE_IT)
    record = Record(**{each.name: written.get(each.name) for each in fields(Record)})  # type: ignore[arg-type]
    is_whole = (
        record.target in ("orin", "xavier")
        and record.jetpack in (5, 6, 7)
        and record.precision in ("fp16", "int8")
        and _are_texts([record.fits, record.digest])
        and all(map(_are_texts, (record.cut, record.fp16_nodes, record.fp16_io_nodes)))
        and all(isinstance(each, int | float | None) for each in (record.dla_share, record.cosine))
    )
    if not is_whole:
        raise FileError(f"{file}: `{_RECORD}` is damaged", _PREPARE_IT)
    return record


def _are_texts(values: Sequence[object]) -> bool:
    return isinstance(values, list) and all(isinstance(each, str) for each in values)
