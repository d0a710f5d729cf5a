"""The state file, usually called `checkpoint`: a CheckpointState in protobuf's text format.

    model_checkpoint_path: "ckpt-10"
    all_model_checkpoint_paths: "ckpt-9"

Paths are C string literals of UTF-8, often absolute and from another machine. People edit the file
by hand to mend that, so it comes with byte order marks, CRLF, comments and single backslashes.
"""

import re

from ..target import Target

_LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_LATEST = rf"(?m)^[ \t]*model_checkpoint_path[ \t]*:\s*((?:(?:{_LITERAL})\s*)+)"
_SAYS_NOTHING = rb'|#.*|(all_model_checkpoint|last_preserved)_\w+:.*|model_checkpoint_path: *""'
_ESCAPE = rb"\\([0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|.)"
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))


def latest_paths(file: Target) -> list[str]:
    """Return `model_checkpoint_path` with its escapes decoded, and then as it is written.

    The list is empty if this is no state file. The field comes first, so the head is enough.
    """
    head = file.head
    if b"model_checkpoint_path" not in head.replace(b"\0", b""):
        return []  # Every file that is opened comes here, so most are ruled out undecoded.
    from json import detect_encoding  # It goes by the byte order mark.

    # A byte that is not valid becomes an escape, which is decoded with the others.
    text = head.decode(detect_encoding(head), "backslashreplace")
    found = None if "\0" in text else re.search(_LATEST, text)
    if found is None:
        return []
    written = "".join(literal[1:-1] for literal in re.findall(_LITERAL, found[1]))
    unescaped = re.sub(_ESCAPE, _unescape, written.encode())
    readings = (unescaped.decode(errors="surrogateescape"), written)
    return [path for path in dict.fromkeys(readings) if path]


def names_nothing(file: Target) -> bool:
    """Tell whether the file is a well-formed state file, perhaps empty, without a latest path."""
    return all(re.fullmatch(_SAYS_NOTHING, line.strip()) for line in file.head.splitlines())


def _unescape(escape: re.Match[bytes]) -> bytes:
    body = escape[1]
    if body[0] in b"01234567":
        return bytes([int(body, 8)])
    if len(body) == 1:
        return bytes([_LETTERS[body[0]]]) if body[0] in _LETTERS else escape[0]
    number = int(body[1:], 16)
    return bytes([number]) if body.startswith(b"x") else chr(number).encode(errors="replace")


def paths_within(folder_name: str, recorded: str) -> list[str]:
    """Return where below the state file's folder a recorded path may be, the likeliest first."""
    parts = [part for part in re.split(r"[/\\]", recorded) if part not in ("", ".")]
    starts = [] if re.match(r"[/\\]|[\w+.-]+:[/\\]", recorded) else [0]
    starts += [at + 1 for at, part in enumerate(parts) if part == folder_name][-1:]
    tails = [parts[start:] for start in (*starts, -1)]
    return list(dict.fromkeys("/".join(tail) for tail in tails if tail and ".." not in tail))
