"""Runs a pickle's opcodes, making an inert stand-in for each class, function and call.

A pickle is a program for a stack machine: one-byte opcodes, each with its argument, up to a STOP.

    | 80 02 | c module \\n name \\n | q 00 | ( ... t | R    | .    |
      PROTO   GLOBAL                memoise  a tuple   call   STOP
"""

import codecs
import struct
from collections.abc import Callable
from typing import Any

from ....fs import Blob
from ..._support.errors import CorruptCheckpoint, CutShort, Malformed, UnsupportedFeature
from . import joblib
from .budget import STEP_BYTES, Budget
from .cursor import PickleCursor
from .objects import Dict, Global, Instance, Record, Span, unpack, unresolved

_U32 = struct.Struct("<I").unpack_from
_I32 = struct.Struct("<i").unpack_from
_F64 = struct.Struct(">d").unpack_from
_LOOKAHEAD = 272  # An opcode, a length and a short string.
_HEAD = 256  # Of a long value, which the look-ahead has fetched.
_MAX_FIXED_ARGUMENT = 8
_MAX_INLINE = 4096
_MAX_NAME = 1000
_MAX_MEMO_GAP = 1 << 16
_BATCH = range(4096)
_UNSET = object()
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Unpickler:
    """Reads the pickles that follow one another in a blob."""

    def __init__(
        self,
        blob: Blob,
        budget: Budget,
        globals: dict[str, Global],
        expected_bytes: int = 0,
        persistent_load: Callable[[Any], Any] = unresolved,
    ) -> None:
        """Every class and function that the pickles name is added to `globals`."""
        self.cursor = PickleCursor(blob, budget, expected_bytes)
        self._globals = globals
        self._persistent_load = persistent_load
        self._budget = budget
        self._spend = budget.spend
        self._memo_gaps = 0
        self.is_joblib = False
        """Whether a pickle has named the class that joblib puts before an array's elements."""

    def load(self, memo: list[Any] | None = None) -> Any:
        """Read the next pickle. Those that one `Pickler` dumped in turn need the same `memo`."""
        self._memo_gaps = self._memo_gaps if memo else 0
        try:
            return self._run([] if memo is None else memo)
        except (Malformed, UnicodeDecodeError) as error:
            cursor = self.cursor
            if cursor.remaining <= 0:
                raise CutShort(
                    f"{cursor.blob.url}: ends in the middle of a pickle, after "
                    f"{cursor.blob.size:,} bytes."
                ) from None
            raise CorruptCheckpoint(
                f"{cursor.blob.url}: the pickle is malformed near byte {cursor.position:,} "
                f"({str(error)[:100]})."
            ) from None

    def _run(self, memo: list[Any]) -> Any:
        """Run one pickle. The opcodes that each tensor takes are in line, the commonest first."""
        cursor = self.cursor
        stack: list[Any] = []
        marked: list[list[Any]] = []  # The stacks below each open MARK.
        data, at, safe = cursor.buffer, cursor.at, -1
        try:
            while True:
                for step in _BATCH:
                    if at > safe:
                        cursor.at = at
                        cursor.fill(min(_LOOKAHEAD, cursor.remaining))
                        data, at = cursor.buffer, cursor.at
                        at_end = cursor.remaining <= len(data) - at
                        safe = len(data) if at_end else len(data) - _LOOKAHEAD
                    code = data[at]
                    at += 1
                    if code == 0x72 or code == 0x71:  # LONG_BINPUT, BINPUT
                        index = _U32(data, at)[0] if code == 0x72 else data[at]
                        at += 4 if code == 0x72 else 1
                        if index == len(memo):
                            memo.append(stack[-1])
                        else:
                            self._remember(memo, index, stack[-1])
                    elif code == 0x68:  # BINGET
                        value = memo[index] if (index := data[at]) < len(memo) else _UNSET
                        stack.append(_recall(memo, index) if value is _UNSET else value)
                        at += 1
                    elif code == 0x4B:  # BININT1
                        stack.append(data[at])
                        at += 1
                    elif code == 0x28:  # MARK
                        marked.append(stack)
                        stack = []
                    elif code == 0x74:  # TUPLE
                        marked[-1].append(tuple(stack))
                        stack = marked.pop()
                    elif code == 0x94:  # MEMOIZE, whose index is the number of entries.
                        if self._memo_gaps:
                            self._remember(memo, len(memo) - self._memo_gaps, stack[-1])
                        else:
                            memo.append(stack[-1])
                    elif code == 0x52:  # REDUCE
                        args = stack.pop()
                        if type(args) is not tuple:
                            raise Malformed("a call's arguments are not a tuple")
                        if type(maker := stack[-1]) is not Global and not isinstance(maker, Record):
                            raise Malformed("it calls a value that is no class or function")
                        stack[-1] = Record(maker, args)
                    elif code == 0x58 and (size := _U32(data, at)[0]) < 256:  # BINUNICODE
                        at += 4 + size
                        stack.append(data[at - size : at].decode("utf-8", "surrogatepass"))
                    elif code == 0x4D:  # BININT2
                        stack.append(data[at] | data[at + 1] << 8)
                        at += 2
                    elif code == 0x86:  # TUPLE2
                        stack[-1] = (stack[-2], stack.pop())
                    elif code == 0x85:  # TUPLE1
                        stack[-1] = (stack[-1],)
                    elif code in _CONSTANTS:
                        stack.append(_CONSTANTS[code])
                    elif code == 0x51:  # BINPERSID
                        stack[-1] = self._persistent_load(stack[-1])
                    elif code == 0x4A:  # BININT
                        stack.append(_I32(data, at)[0])
                        at += 4
                    elif code == 0x6A:  # LONG_BINGET
                        stack.append(_recall(memo, _U32(data, at)[0]))
                        at += 4
                    elif code == 0x8C:  # SHORT_BINUNICODE
                        start, at = at + 1, at + 1 + data[at]
                        stack.append(data[start:at].decode("utf-8", "surrogatepass"))
                    elif code == 0x47:  # BINFLOAT
                        stack.append(_F64(data, at)[0])
                        at += 8
                    elif code in _SINCE_MARK:
                        items, stack = stack, marked.pop()
                        _SINCE_MARK[code](stack, items)
                    elif code == 0x30 and not stack:  # POP, of a mark
                        stack = marked.pop()
                    elif code in _ON_STACK and not (code == 0x62 and self.is_joblib):
                        _ON_STACK[code](stack)
                    elif code == 0x2E:  # STOP
                        self._spend(step + 1)
                        return stack.pop()
                    else:
                        cursor.at = at
                        try:
                            stack = self._with_argument(code, stack, marked, memo)
                        finally:
                            data, at, safe = cursor.buffer, cursor.at, -1
                self._spend(len(_BATCH))
        except (IndexError, struct.error):
            # Checking before each opcode would slow every listing, so the cause is confirmed here.
            cursor.at = at
            if cursor.remaining < _MAX_FIXED_ARGUMENT or _lacks_operands(code, stack, marked):
                raise Malformed("an opcode lacks its argument or its operands") from None
            raise
        finally:
            cursor.at = at

    def _with_argument(
        self, code: int, stack: list[Any], marked: list[list[Any]], memo: list[Any]
    ) -> list[Any]:
        """Run an opcode that reads from the cursor. Return the stack to go on with."""
        self._spend(2)  # These take longer than the rest.
        if code in _COUNTED:
            width, decode = _COUNTED[code]
            size = int.from_bytes(self.cursor.read(width), "little")
            if size > _MAX_INLINE and decode is not _integer:
                start = self.cursor.position
                head = self.cursor.buffer[self.cursor.at : self.cursor.at + _HEAD]
                self.cursor.skip(size)
                blob = self.cursor.blob.window(start, size)
                stack.append(Span(blob, is_text=decode is _text, head=head))
            else:
                self._spend(4 * size // STEP_BYTES)
                stack.append(decode(self.cursor.read(size)))
        elif code in _LINES:
            stack.append(self._parsed_line(_LINES[code]))
        elif code == 0x62:  # BUILD, in a pickle of joblib's
            _build(stack)
            if joblib.is_wrapper(stack[-1]):
                stack[-1] = joblib.wrapped_array(stack[-1], self.cursor, self._budget, self.load)
        elif code == 0x63:  # GLOBAL
            stack.append(self._global(self._line().decode(), self._line().decode()))
        elif code == 0x93:  # STACK_GLOBAL
            stack[-1] = self._global(stack[-2], stack.pop())
        elif code == 0x32:  # DUP, which is here so that a subclass can see it.
            stack.append(stack[-1])
        elif code == 0x70:  # PUT
            self._remember(memo, self._parsed_line(int), stack[-1])
        elif code == 0x67:  # GET
            stack.append(_recall(memo, self._parsed_line(int)))
        elif code == 0x50:  # PERSID
            stack.append(self._persistent_load(self._line().decode()))
        elif code == 0x69:  # INST
            maker = self._global(self._line().decode(), self._line().decode())
            marked[-1].append(Instance(maker, tuple(stack)))
            return marked.pop()
        elif 0x82 <= code <= 0x84:  # EXT1, EXT2, EXT4
            number = int.from_bytes(self.cursor.read(1 << code - 0x82), "little")
            stack.append(self._global("copyreg", f"extension_{number}"))
        elif code == 0x80:  # PROTO
            if (protocol := self.cursor.read(1)[0]) > 5:
                raise UnsupportedFeature(
                    f"{self.cursor.blob.url}: is in pickle protocol {protocol}; 0 to 5 can be read."
                )
        elif code == 0x95:  # FRAME, which is only a hint.
            self.cursor.read(8)
        elif code == 0x97:  # NEXT_BUFFER
            raise UnsupportedFeature(
                f"{self.cursor.blob.url}: the pickle refers to buffers that were kept outside it."
            )
        else:
            raise Malformed(f"{code:#04x} is not an opcode")
        return stack

    def _line(self) -> bytes:
        cursor = self.cursor
        while (end := cursor.buffer.find(b"\n", cursor.at)) < 0:
            buffered = len(cursor.buffer) - cursor.at
            self._spend(buffered // 16)
            cursor.fill(max(min(2 * buffered, cursor.remaining), buffered + 1))
        self._spend((end - cursor.at) // 16)
        return cursor.read(end + 1 - cursor.at)[:-1]

    def _parsed_line(self, parse: Callable[[bytes], Any]) -> Any:
        line = self._line()
        try:
            return parse(line)
        except ValueError as error:
            raise Malformed(error) from None

    def _global(self, module: Any, name: Any) -> Global:
        if type(module) is not str or type(name) is not str or len(module + name) > _MAX_NAME:
            raise Malformed("a global has no plausible name")
        dotted = f"{_PYTHON_2_MODULES.get(module, module)}.{name}"
        self._spend(len(dotted) // 16)
        self.is_joblib |= dotted.endswith(joblib.WRAPPERS)
        return self._globals.setdefault(dotted, Global(dotted))

    def _remember(self, memo: list[Any], index: int, value: Any) -> None:
        """Store a value in the memo. Python 2 counts from 1, and optimised pickles leave gaps."""
        gap = index + 1 - len(memo)
        if index < 0 or gap > _MAX_MEMO_GAP:
            raise Malformed(f"a memo index is far from the last, {len(memo):,}")
        if gap > 0:
            self._spend(gap // 16)
            memo += [_UNSET] * gap
            self._memo_gaps += gap
        self._memo_gaps -= memo[index] is _UNSET
        memo[index] = value


def _lacks_operands(code: int, stack: list[Any], marked: list[list[Any]]) -> bool:
    from pickletools import markobject, opcodes

    operands = next(each.stack_before for each in opcodes if each.code == chr(code))
    if markobject in operands:
        return not marked or not stack
    return len(stack) < max(len(operands), 1)


def _recall(memo: list[Any], index: int) -> Any:
    if not 0 <= index < len(memo) or (value := memo[index]) is _UNSET:
        raise Malformed("it refers to an object that it has not stored")
    return value


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogatepass")


def _python_2_string(raw: bytes) -> str:
    """Decode a string that may be text or bytes, in a way that can be undone."""
    return raw.decode("utf-8", "surrogateescape")


def _integer(raw: bytes) -> int:
    return int.from_bytes(raw, "little", signed=True)


def _unescaped(line: bytes) -> str:
    import warnings

    with warnings.catch_warnings(action="ignore"):  # Unknown escapes are the file's affair.
        return _python_2_string(codecs.decode(line[1:-1], "unicode_escape").encode("latin-1"))


def _record(target: Any) -> Record:
    if not isinstance(target, Record):
        raise Malformed("it adds items or a state to a value that cannot take them")
    return target


def _append(target: Any, items: list[Any]) -> None:
    if type(target) is list:
        target += items
    elif _record(target).items is None:
        target.items = items
    else:
        target.items += items


def _as_dict(items: list[Any]) -> Dict:
    if len(items) % 2:
        raise Malformed("a key has no value")
    return Dict(items)


def _set_items(target: Any, items: list[Any]) -> None:
    if type(target) is Dict:
        target += _as_dict(items)
    elif _record(target).entries is None:
        target.entries = _as_dict(items)
    else:
        target.entries += _as_dict(items)


def _build(stack: list[Any]) -> None:
    state = stack.pop()
    _record(stack[-1]).state = state


def _new(stack: list[Any], keywords: Any = None) -> None:
    args = stack.pop()
    if type(args) is not tuple:
        raise Malformed("a call's arguments are not a tuple")
    stack[-1] = instance = Instance(stack[-1], args)
    if type(keywords) is Dict and keywords:
        instance.state = keywords


_CONSTANTS = {0x29: (), 0x4E: None, 0x88: True, 0x89: False}
# Sets are read as lists.
_SINCE_MARK: dict[int, Callable[[list[Any], list[Any]], None]] = {
    0x75: lambda stack, items: _set_items(stack[-1], items),  # SETITEMS
    0x65: lambda stack, items: _append(stack[-1], items),  # APPENDS
    0x90: lambda stack, items: _append(stack[-1], items),  # ADDITEMS
    0x64: lambda stack, items: stack.append(_as_dict(items)),  # DICT
    0x6C: list.append,  # LIST
    0x91: list.append,  # FROZENSET
    0x6F: lambda stack, items: stack.append(Instance(unpack(items, 1)[0], tuple(items[1:]))),  # OBJ
    0x31: lambda stack, items: None,  # POP_MARK
}
_ON_STACK: dict[int, Callable[[list[Any]], object]] = {
    0x7D: lambda stack: stack.append(Dict()),  # EMPTY_DICT
    0x5D: lambda stack: stack.append([]),  # EMPTY_LIST
    0x8F: lambda stack: stack.append([]),  # EMPTY_SET
    0x87: lambda stack: stack.append((stack.pop(-3), stack.pop(-2), stack.pop())),  # TUPLE3
    0x61: lambda stack: _append(stack[-2], [stack.pop()]),  # APPEND
    0x73: lambda stack: _set_items(stack[-3], [stack.pop(-2), stack.pop()]),  # SETITEM
    0x62: _build,  # BUILD
    0x81: _new,  # NEWOBJ
    0x92: lambda stack: _new(stack, stack.pop()),  # NEWOBJ_EX
    0x30: list.pop,  # POP
    0x98: lambda stack: None,  # READONLY_BUFFER
}
# The width of the length that comes first, and what the bytes after it mean.
_COUNTED: dict[int, tuple[int, Callable[[bytes], Any]]] = {
    0x58: (4, _text),  # BINUNICODE
    0x8D: (8, _text),  # BINUNICODE8
    0x55: (1, _python_2_string),  # SHORT_BINSTRING
    0x54: (4, _python_2_string),  # BINSTRING
    0x43: (1, bytes),  # SHORT_BINBYTES
    0x42: (4, bytes),  # BINBYTES
    0x8E: (8, bytes),  # BINBYTES8
    0x96: (8, bytes),  # BYTEARRAY8
    0x8A: (1, _integer),  # LONG1
    0x8B: (4, _integer),  # LONG4
}
_LINES: dict[int, Callable[[bytes], Any]] = {
    0x49: lambda line: line == b"01" if line in (b"00", b"01") else int(line),  # INT
    0x4C: lambda line: int(line.removesuffix(b"L")),  # LONG
    0x46: float,  # FLOAT
    0x53: _unescaped,  # STRING
    0x56: lambda line: line.decode("raw_unicode_escape"),  # UNICODE
}
