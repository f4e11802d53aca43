"""Reading a build folder, and holding its files to its record."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from dlatool.errors import DlatoolError, FileError
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.options.yaml_tree import parse_yaml
from dlatool.runtime.pipeline.description import Description, ModelEntry
from dlatool.service.folder.folder import BuildFolder, prepared_stage
from dlatool.service.folder.hashes import changed_files, hash_of, migrated, read_present
from dlatool.service.folder.record import (
    DLA,
    LOADABLE,
    LOG,
    PIPELINE,
    PREPARE_HINT,
    BuildRecord,
    record_in,
)
from dlatool.service.folder.replacing import locked
from dlatool.service.planning.pipeline_file import parse_pipeline


def read_as_it_is(path: str, data: bytes) -> BuildFolder | None:
    """From its pipeline file, with those of its own files that are there. None with no record."""
    parse_pipeline(path, data)
    record = record_in(path, parse_yaml(decode_text(data)))
    if record is None:
        return None
    place = os.path.dirname(path)
    folder = BuildFolder(record, decode_text(data, "surrogateescape"), {})
    record = migrated(record, place, folder.is_compiled)
    return BuildFolder(record, folder.text, read_present(place, list(record.files)))


def read_prepared(place: str) -> BuildFolder:
    """As it was prepared, even if it has been compiled since."""
    path = os.path.join(place, PIPELINE)
    with locked(place, exclusive=False):
        if not os.path.exists(path):
            raise FileError(f"{place} is not a prepared folder: it has no {PIPELINE}", PREPARE_HINT)
        folder = read_as_it_is(path, read_bytes(path, MAX_FILE_BYTES))
    if folder is None:
        raise FileError(f"{path} was not written by `dlatool build`", PREPARE_HINT)
    folder.check_stages(path)
    names = [name for name in folder.record.files if name not in (LOADABLE, LOG)]
    if missing := [name for name in names if name not in folder.files]:
        raise FileError(f"{os.path.join(place, missing[0])} is missing", PREPARE_HINT)
    _check_files(place, folder)
    files = {name: folder.files[name] for name in names}
    return folder.with_files(files, prepared_stage(folder.record))


@contextlib.contextmanager
def opened_pipeline(path: str, data: bytes) -> Iterator[tuple[Description, BuildRecord | None]]:
    """Any pipeline, with its record if it has one. Inside, no build can replace its files."""
    description = parse_pipeline(path, data)
    if record_in(path, parse_yaml(decode_text(data))) is None:
        yield _with_other_folders_records(description), None
        return
    place = os.path.dirname(path) or "."
    with locked(place, exclusive=False):
        if os.path.isfile(path):
            data = read_bytes(path, MAX_FILE_BYTES)
        description, folder = parse_pipeline(path, data), read_as_it_is(path, data)
        if folder is None or not folder.dla_stages:
            yield _with_other_folders_records(description), folder.record if folder else None
            return
        folder.check_stages(path)
        _check_files(place, folder)
        if folder.is_compiled and not os.path.exists(os.path.join(place, LOADABLE)):
            raise FileError(
                f"{place} has lost its {LOADABLE}",
                f"To compile it again, run: dlatool build {shlex.quote(place)}",
            )
        stages = list(description.stages)
        for at in folder.dla_stages:
            entry = stages[at]
            assert isinstance(entry, ModelEntry)
            stages[at] = replace(_with_record(entry, folder.record), is_built=True)
        yield _with_other_folders_records(replace(description, stages=tuple(stages))), folder.record


def _with_other_folders_records(description: Description) -> Description:
    """A build folder's DLA part needs its record in anyone's pipeline."""
    stages = []
    for entry in description.stages:
        if isinstance(entry, ModelEntry) and not entry.is_built and _is_a_dla_part(entry.path):
            with description.at(entry.line):
                record = record_beside(entry.path, read_bytes(entry.path, MAX_FILE_BYTES))
            if record:
                entry = _with_record(entry, record)
        stages.append(entry)
    return replace(description, stages=tuple(stages))


def _is_a_dla_part(path: str) -> bool:
    """Whether it has the name and the place of one."""
    place, name = os.path.split(path)
    return name in (DLA, LOADABLE) and os.path.isfile(os.path.join(place, PIPELINE))


def _with_record(entry: ModelEntry, record: BuildRecord) -> ModelEntry:
    """A stage for a folder's DLA part, with what only the record knows of its tensors."""
    return replace(entry, input_formats=record.input_formats, channels=record.channels)


def record_beside(path: str, data: bytes) -> BuildRecord | None:
    """For a folder's own loadable or DLA part, when that file is named in place of the folder."""
    place, name = os.path.split(path)
    pipeline = os.path.join(place, PIPELINE)
    if not _is_a_dla_part(path):
        return None
    # A pipeline that cannot be read is no concern of a file that is run without it.
    with contextlib.suppress(DlatoolError):
        record = record_in(pipeline, parse_yaml(decode_text(read_bytes(pipeline, MAX_FILE_BYTES))))
        if record and record.files.get(name) == hash_of(name, data):
            return record
    return None


def _check_files(place: str, folder: BuildFolder) -> None:
    changed = [name for name in changed_files(folder.record, folder.files) if name != LOG]
    if not changed:
        return
    paths = " or ".join(os.path.join(place, name) for name in changed)
    raise FileError(
        f"{paths} is not the file that `dlatool build` wrote",
        "Put the build's own back, or build again from the model into another folder.",
    )
