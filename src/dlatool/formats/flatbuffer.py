"""A FlatBuffers reader that checks bounds, which the official Python runtime does not."""

from dlatool.formats import binary
from dlatool.formats.binary import Bytes, FormatError

MAX_LIST_LENGTH = 65_536
MAX_STRING_BYTES = 4096
# Lists can share their items, so a small file could otherwise describe billions of them.
MAX_DECODED_ITEMS = 4_000_000
_TABLE_COST = 16


class _Buffer:
    def __init__(self, data: Bytes) -> None:
        self.data = data
        self._items_left = MAX_DECODED_ITEMS

    def spend(self, items: int) -> None:
        self._items_left -= items
        if self._items_left < 0:
            raise FormatError(
                f"the file describes more than the limit of {MAX_DECODED_ITEMS:,} items"
            )

    def follow(self, position: int) -> int:
        return position + binary.integer("I", self.data, position)

    def string(self, position: int) -> str:
        length = binary.integer("I", self.data, position)
        if length > MAX_STRING_BYTES:
            raise FormatError(f"a name is longer than the limit of {MAX_STRING_BYTES:,} bytes")
        self.spend(length // 4)
        return binary.text(binary.span(self.data, position + 4, length))


class FlatTable:
    """Reads a table's fields by id. A field that is absent reads as zero or empty."""

    def __init__(self, buffer: _Buffer, position: int) -> None:
        buffer.spend(_TABLE_COST)
        self._buffer = buffer
        self._data = buffer.data
        self._position = position
        self._vtable = position - binary.integer("i", self._data, position)
        self._vtable_bytes = binary.integer("H", self._data, self._vtable)
        if self._vtable_bytes < 4 or self._vtable_bytes % 2:
            raise FormatError(f"damaged: there is no table at byte {position:,}")

    def integer(self, field: int, code: str) -> int:
        position = self._locate(field)
        return 0 if position is None else binary.integer(code, self._data, position)

    def inline(self, field: int, layout: str) -> tuple[int, ...] | None:
        position = self._locate(field)
        return None if position is None else binary.unpack(layout, self._data, position)

    def string(self, field: int) -> str:
        position = self._locate(field)
        return "" if position is None else self._buffer.string(self._buffer.follow(position))

    def data(self, field: int) -> memoryview:
        start, count = self._vector(field)
        return binary.span(self._data, start, count)

    def integers(self, field: int, code: str) -> tuple[int, ...]:
        start, count = self._list(field)
        return binary.unpack(f"{count}{code}", self._data, start)

    def strings(self, field: int) -> tuple[str, ...]:
        return tuple(self._buffer.string(position) for position in self._targets(field))

    def tables(self, field: int) -> list["FlatTable"]:
        return [FlatTable(self._buffer, position) for position in self._targets(field)]

    def _locate(self, field: int) -> int | None:
        slot = 4 + 2 * field
        if slot >= self._vtable_bytes:
            return None
        distance = binary.integer("H", self._data, self._vtable + slot)
        return self._position + distance if distance else None

    def _vector(self, field: int) -> tuple[int, int]:
        position = self._locate(field)
        if position is None:
            return 0, 0
        start = self._buffer.follow(position)
        return start + 4, binary.integer("I", self._data, start)

    def _list(self, field: int) -> tuple[int, int]:
        start, count = self._vector(field)
        if count > MAX_LIST_LENGTH:
            raise FormatError(f"a list has {count:,} entries; the limit is {MAX_LIST_LENGTH:,}")
        self._buffer.spend(count)
        return start, count

    def _targets(self, field: int) -> list[int]:
        start, count = self._list(field)
        return [self._buffer.follow(start + 4 * index) for index in range(count)]


def root(data: Bytes) -> FlatTable:
    buffer = _Buffer(data)
    return FlatTable(buffer, buffer.follow(0))
