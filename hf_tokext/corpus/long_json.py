"""A very long JSON line in twice its size of memory, where a parser takes up to ten times.

Its long strings are taken out and unescaped in parts. The parser sees the rest, with a mark for each.
"""

import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

#: From this size, a string is long.
LONG_BYTES = 1 << 20

# Before an escape that is not the second half of a pair, or at a character that no escape reaches.
_BETWEEN = re.compile(rb"(?<!\\)\\(?!u[dD][c-fC-F])|(?<=[^\\]{6})[^\x80-\xbf]")
_MARK = "\ufdd2\ufded"
_MARKS = re.compile(f"{_MARK}(\\d+):(\\d+);".encode())


def shortened(data: bytes) -> bytes:
    """With marks for the long strings of the last line. A mark says where its string is in `data`."""
    if len(data) <= LONG_BYTES:
        return data
    parts, done = [], 0
    quotes = _quotes(data, data.rfind(b"\n", 0, -1) + 1)
    for opening, closing in zip(quotes, quotes, strict=False):
        if closing - opening > LONG_BYTES:
            parts += [data[done : opening + 1], f"{_MARK}{opening + 1}:{closing};".encode()]
            done = closing
    return b"".join([*parts, data[done:]])


def restored(texts: pa.Array, data: bytes) -> pa.Array | None:
    """`texts` with their long strings back, or None if one is broken, or if `data` itself spells a mark."""
    if _MARK.encode() in data or re.search(rb"\\u[fF][dD][dD]2", data):
        return None
    output, offsets = bytearray(), [0]
    try:
        for text in texts.view(pa.large_binary()).to_pylist():
            parts = _MARKS.split(text)
            for plain, start, end in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
                output += plain
                _unescape(data, int(start), int(end), output)
            output += parts[-1]
            offsets.append(len(output))
    except ValueError:
        return None
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(np.array(offsets)), pa.py_buffer(output))


def _quotes(data: bytes, start: int) -> Iterator[int]:
    while (place := data.find(b'"', start)) >= 0:
        escapes = place
        while escapes and data[escapes - 1] == ord("\\"):
            escapes -= 1
        if (place - escapes) % 2 == 0:
            yield place
        start = place + 1


def _unescape(data: bytes, start: int, end: int, output: bytearray) -> None:
    while start < end:
        between = _BETWEEN.search(data, start + LONG_BYTES, end)
        # One that the end of the search has cut short may be no such place.
        cut = between.start() if between and between.start() + 6 <= end else end
        output += json.loads(f'"{data[start:cut].decode()}"', strict=False).encode()
        start = cut
