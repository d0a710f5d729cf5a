"""Parses just enough of HDF5's structures to see which addresses each one leads to.

    object header  messages, continued in further blocks, among them:
      layout         -> B-tree (TREE) of chunks
      symbol table   -> B-tree (TREE) -> nodes (SNOD) -> object headers; names in a heap (HEAP)
      link           -> an object header
      link info      -> fractal heap (FRHP, FHIB, FHDB) of links; B-tree (BTHD, BTIN, BTLF)

Nothing here is checked or trusted: it is used only to guess what h5py will read.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

_GUESS = 512
"""The number of bytes that HDF5 reads of a structure whose length it does not know yet."""
_LINK_INFO, _LINK, _LAYOUT, _CONTINUATION, _SYMBOL_TABLE, _ATTRIBUTE_INFO = 2, 6, 8, 16, 17, 21
_CHUNKED_IN_TREE = b"\x03\x02"  # The version and class of a layout. Later indexes are compact.
# Nodes are stored at full capacity. These are the defaults, which files all but never change.
_GROUP_CHILDREN, _CHUNK_CHILDREN, _NODE_SYMBOLS = 32, 64, 8


class Visit(NamedTuple):
    address: int
    length: int
    parse: "Callable[[int, bytes], Iterator[Visit]] | None" = None
    """A function from the address and the bytes to the structures that they lead to."""


class _Heap(NamedTuple):
    width: int
    first_size: int
    max_direct_size: int
    prefix: int
    """The length of what every block starts with."""
    checksum_bytes: int
    holds_links: bool


def _number(data: bytes, at: int, width: int) -> int:
    if at + width > len(data):
        raise IndexError
    return int.from_bytes(data[at : at + width], "little")


def _bytes_for(number: int) -> int:
    return (number.bit_length() + 7) // 8


class Structures:
    def __init__(self, address_bytes: int, length_bytes: int, *, chunks: bool) -> None:
        self._chunks = chunks
        self._o = address_bytes
        self._l = length_bytes

    def object_at(self, address: int) -> Visit:
        return Visit(address, _GUESS, self._object)

    def _object(self, address: int, data: bytes) -> Iterator[Visit]:
        if data.startswith(b"OHDR"):
            flags = data[5]
            at = 6 + (16 if flags & 0x20 else 0) + (4 if flags & 0x10 else 0)
            width = 1 << (flags & 3)
            parse = partial(self._messages, 6 if flags & 4 else 4, 0)
            yield Visit(address + at + width, _number(data, at, width) + 4, parse)
        elif data[0] == 1:
            yield Visit(address + 16, _number(data, 8, 4), partial(self._messages, 8, 0))

    def _messages(self, prefix: int, at: int, address: int, data: bytes) -> Iterator[Visit]:
        """Follow a block of messages, whose own headers are `prefix` bytes: 8 in version 1."""
        o, old = self._o, prefix == 8
        while at + prefix <= len(data) - (0 if old else 4):
            kind, size = data[at], _number(data, at + 1 + old, 2)
            body = at + prefix
            at = body + size
            if kind == _CONTINUATION:
                parse = partial(self._messages, prefix, 0 if old else 4)
                yield Visit(_number(data, body, o), _number(data, body + o, self._l), parse)
            elif kind == _SYMBOL_TABLE:
                yield self._tree_at(_number(data, body, o), self._l, _GROUP_CHILDREN)
                yield Visit(_number(data, body + o, o), _GUESS, self._local_heap)
            elif kind == _LAYOUT and self._chunks and data.startswith(_CHUNKED_IN_TREE, body):
                key = 8 + 8 * data[body + 2]
                yield self._tree_at(_number(data, body + 3, o), key, _CHUNK_CHILDREN)
            elif kind == _LINK:
                yield from self._link(data, body)[0]
            elif kind in (_LINK_INFO, _ATTRIBUTE_INFO):
                links = kind == _LINK_INFO
                body += 2 + (data[body + 1] & 1) * (8 if links else 2)
                yield Visit(_number(data, body, o), _GUESS, partial(self._fractal_heap, links))
                yield Visit(_number(data, body + o, o), _GUESS, self._name_index)

    def _link(self, data: bytes, at: int) -> tuple[list[Visit], int]:
        """Return what the link at `at` leads to, and where it ends."""
        flags = data[at + 1]
        is_hard = not (flags & 8 and data[at + 2])
        at += 2 + bool(flags & 8) + (8 if flags & 4 else 0) + bool(flags & 16)
        width = 1 << (flags & 3)
        at += width + _number(data, at, width)
        if is_hard:
            return [self.object_at(_number(data, at, self._o))], at + self._o
        return [], at + 2 + _number(data, at, 2)

    def _local_heap(self, address: int, data: bytes) -> Iterator[Visit]:
        if data.startswith(b"HEAP"):
            yield Visit(_number(data, 8 + 2 * self._l, self._o), _number(data, 8, self._l))

    def _tree_at(self, address: int, key: int, children: int) -> Visit:
        length = 8 + 2 * self._o + children * (self._o + key) + key
        return Visit(address, length, partial(self._tree, key, children))

    def _tree(self, key: int, children: int, address: int, data: bytes) -> Iterator[Visit]:
        o, of_chunks, level = self._o, data[4], data[5]
        if data.startswith(b"TREE") and (level or not of_chunks):
            for number in range(_number(data, 6, 2)):
                child = _number(data, 8 + 2 * o + number * (o + key) + key, o)
                if level:
                    yield self._tree_at(child, key, children)
                else:
                    yield Visit(child, 8 + _NODE_SYMBOLS * (self._l + o + 24), self._symbols)

    def _symbols(self, address: int, data: bytes) -> Iterator[Visit]:
        if data.startswith(b"SNOD"):
            for number in range(_number(data, 6, 2)):
                at = 8 + number * (self._l + self._o + 24) + self._l
                yield self.object_at(_number(data, at, self._o))

    def _fractal_heap(self, holds_links: bool, address: int, data: bytes) -> Iterator[Visit]:
        o, wide = self._o, self._l
        if data.startswith(b"FRHP"):
            at = 14 + 10 * wide + 2 * o
            heap = _Heap(
                width=_number(data, at, 2),
                first_size=_number(data, at + 2, wide),
                max_direct_size=_number(data, at + 2 + wide, wide),
                prefix=5 + o + (_number(data, at + 2 + 2 * wide, 2) + 7) // 8,
                checksum_bytes=4 if data[9] & 2 else 0,
                holds_links=holds_links,
            )
            at += 6 + 2 * wide
            root, rows = _number(data, at, o), _number(data, at + o, 2)
            yield self._heap_block(heap, root, heap.first_size, rows)

    def _heap_block(self, heap: _Heap, address: int, size: int, rows: int) -> Visit:
        if rows:
            length = heap.prefix + rows * heap.width * self._o + 4
            return Visit(address, length, partial(self._indirect_block, heap, rows))
        return Visit(address, size, partial(self._direct_block, heap) if heap.holds_links else None)

    def _indirect_block(self, heap: _Heap, rows: int, address: int, data: bytes) -> Iterator[Visit]:
        if data.startswith(b"FHIB"):
            for number in range(min(rows, 64) * heap.width):
                size = heap.first_size << max(number // heap.width - 1, 0)
                inner_rows = (size // (heap.first_size * heap.width)).bit_length()
                child = _number(data, heap.prefix + number * self._o, self._o)
                yield self._heap_block(
                    heap, child, size, inner_rows * (size > heap.max_direct_size)
                )

    def _direct_block(self, heap: _Heap, address: int, data: bytes) -> Iterator[Visit]:
        at = heap.prefix + heap.checksum_bytes
        while data.startswith(b"FHDB") and data[at] == 1:  # Links lie end to end, then zeros.
            visits, at = self._link(data, at)
            yield from visits

    def _name_index(self, address: int, data: bytes) -> Iterator[Visit]:
        if data.startswith(b"BTHD"):
            size, record, depth = _number(data, 6, 4), _number(data, 10, 2), _number(data, 12, 2)
            # A pointer to a child is an address and two counts, each as wide as its most can be.
            most = (size - 10) // record
            pointers = [0, self._o + _bytes_for(most)]
            for level in range(1, min(depth, 16)):
                own = (size - 10 - pointers[level]) // (record + pointers[level])
                most = (own + 1) * most + own
                pointers.append(pointers[1] + _bytes_for(most))
            count = _number(data, 16 + self._o, 2)
            parse = partial(self._index_node, record, pointers[: depth + 1], count)
            yield Visit(_number(data, 16, self._o), size, parse)

    def _index_node(
        self, record: int, pointers: list[int], count: int, address: int, data: bytes
    ) -> Iterator[Visit]:
        if data.startswith(b"BTIN") and len(pointers) > 1:
            for number in range(count + 1):
                at = 6 + count * record + number * pointers[-1]
                records = _number(data, at + self._o, pointers[1] - self._o)
                parse = partial(self._index_node, record, pointers[:-1], records)
                yield Visit(_number(data, at, self._o), len(data), parse)
