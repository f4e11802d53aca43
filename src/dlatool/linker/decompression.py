"""The bytes of a fatbin's entry, which nvcc may have compressed."""

from dlatool.formats.binary import FormatError
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.formats.fatbin import Entry


def decompressed(entry: Entry) -> bytes:
    size = entry.unpacked_bytes
    if size > MAX_FILE_BYTES:
        raise FormatError(
            f"a fatbin entry unpacks to more than the limit of {MAX_FILE_BYTES >> 20:,} MiB"
        )
    if entry.compression is None:
        return bytes(entry.payload)
    data = _DECOMPRESSORS[entry.compression](entry.payload, size)
    if data is None or len(data) != size:
        raise FormatError(f"damaged: the {entry.compression} data does not unpack")
    return data


def _from_zstd(packed: memoryview, size: int) -> bytes | None:
    import zstandard

    try:
        # As a stream, so that memory follows the data and not a damaged size field.
        blocks = []
        total = 0
        for block in zstandard.ZstdDecompressor().read_to_iter(bytes(packed)):
            blocks.append(block)
            total += len(block)
            if total > size:
                return None
    except zstandard.ZstdError:
        return None
    return b"".join(blocks)


def _from_lz4(packed: memoryview, size: int) -> bytes | None:
    import lz4.block

    best_ratio = 255
    try:
        return bytes(lz4.block.decompress(packed, min(size, best_ratio * len(packed))))
    except (lz4.block.LZ4BlockError, ValueError, OverflowError):
        return None


_DECOMPRESSORS = {"zstd": _from_zstd, "lz4": _from_lz4}
