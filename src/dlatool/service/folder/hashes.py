"""Telling a build's own files from any others of the same names."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dlatool.errors import FileError
from dlatool.files.reading import read_bytes
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.service.folder.record import CACHE, DLA, LOADABLE, LOG, TAIL, BuildRecord
from dlatool.tensors.scales import parse_cache

# Half a unit in the last place of a float32, at most.
_FLOAT32_ROUNDING = 2**-24
_MAX_SPELLINGS = 4096
# In place of hashes: that of a damaged cache, and one that no file can match.
_UNREADABLE, _UNKNOWN = "unreadable", "unknown"


def hash_of(name: str, data: bytes) -> str:
    """A cache is hashed by its scales, since its line ends may change on its way to a board."""
    if name == CACHE:
        try:
            data = repr(sorted(parse_cache(name, data).items())).encode()
        except FileError:
            return _UNREADABLE
    return hashlib.sha256(data).hexdigest()


def read_present(folder: str, names: list[str]) -> dict[str, bytes]:
    paths = {name: os.path.join(folder, name) for name in names}
    return {
        name: read_bytes(path, MAX_FILE_BYTES)
        for name, path in paths.items()
        if os.path.exists(path)
    }


def changed_files(record: BuildRecord, files: Mapping[str, bytes]) -> list[str]:
    """Those that are not as the build wrote them."""
    return [name for name, data in files.items() if hash_of(name, data) != record.files[name]]


def is_failures_log(path: str) -> bool:
    """Whether trtexec wrote it for a build of ours, which gives it copies in a temporary folder."""
    return os.path.isfile(path) and b"/dlatool-" in read_bytes(path, MAX_FILE_BYTES)


def migrated(record: BuildRecord, folder: str, is_compiled: bool) -> BuildRecord:
    """A record of 0.1.0, with a hash for each file in place of its one digest."""
    if record.digest is None:
        return record
    prepared = [DLA, *[TAIL] * record.has_tail, *[CACHE] * record.needs_cache]
    others = [LOADABLE] if is_compiled else []
    if is_compiled or is_failures_log(os.path.join(folder, LOG)):
        others.append(LOG)
    if record.precision == "int8" and not record.needs_cache:
        others.append(CACHE)
    files = read_present(folder, [*prepared, *others])
    hashes = dict.fromkeys(prepared, _UNKNOWN)
    hashes |= {name: hash_of(name, data) for name, data in files.items()}
    is_whole = files.keys() >= set(prepared)
    if is_whole and record.digest not in _first_digests(files, record.needs_cache):
        # One digest cannot tell which of them it is.
        hashes |= dict.fromkeys(prepared, _UNKNOWN)
    return replace(record, digest=None, files=hashes)


def _first_digests(files: Mapping[str, bytes], has_scales: bool) -> Iterator[str]:
    """0.1.0 took five digits of each scale before the cache rounded it, so either may be right."""
    models = hashlib.sha256(files[DLA] + files.get(TAIL, b""))
    try:
        scales = parse_cache(CACHE, files[CACHE]) if has_scales else {}
    except FileError:
        return
    factors = (1, 1 - _FLOAT32_ROUNDING, 1 + _FLOAT32_ROUNDING)
    # Tensors that share a scale were rounded alike.
    spellings = {
        scale: dict.fromkeys(f"{scale * factor:.5g}" for factor in factors)
        for scale in scales.values()
    }
    for chosen in itertools.islice(itertools.product(*spellings.values()), _MAX_SPELLINGS):
        spelt = dict(zip(spellings, chosen, strict=True))
        digest = models.copy()
        digest.update(repr(sorted((name, spelt[scale]) for name, scale in scales.items())).encode())
        yield digest.hexdigest()
