"""Turn any output, of any size, into a bounded amount of plain text."""

import os
import re
from typing import BinaryIO

HEAD_BYTES = 8 * 1024
TAIL_BYTES = 56 * 1024
EVIDENCE_CHARS = 200
STORED_CHARS = 2000

_BLOCK_BYTES = 1024 * 1024
_LEAD_IN_CHARS = 60
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]{0,64}[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)|\([0B])")
# Progress meters redraw with carriage returns or backspaces; what they overwrite may be the message.
_LINE_BREAK = re.compile(r"[\r\x08\v\f\x85\u2028\u2029]+")
_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]+")


def read_ends(source: str | os.PathLike[str] | BinaryIO) -> bytes:
    """Return the first 8 and the last 56 KiB of a file, with a line break between. A small file comes whole."""
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as file:
            return read_ends(file)
    kept = b""
    while block := source.read(HEAD_BYTES + TAIL_BYTES if not kept else _BLOCK_BYTES):
        if not kept and source.seekable():
            _skip_to_tail(source)
        kept = _ends(kept + block)
    return kept


def read_output(path: str | os.PathLike[str]) -> str:
    """Return the ends of a job's output file as text, without NULs. Raises OSError; a named pipe would block."""
    return _decode(read_ends(path))


def clean_ends(stream: bytes | str) -> str:
    """Return a stream's ends as printable text, tabs and line breaks."""
    if isinstance(stream, str):
        if len(stream) > HEAD_BYTES + TAIL_BYTES + 1:
            stream = stream[:HEAD_BYTES] + "\n" + stream[-TAIL_BYTES:]
        return _clean(stream)
    return _clean(_ends(stream))


def plain_tail(text: bytes | str) -> str:
    """Return the end of a stream, to be stored with a failure. It is all printable or line breaks."""
    # Colour codes and wide encodings shrink when cleaned, so start from more than is wanted.
    return _clean(text[-TAIL_BYTES:]).replace("\t", " ")[-STORED_CHARS:]


def excerpt(line: str, position: int = 0) -> str:
    """Return a cleaned line, shortened around `position` to be shown as evidence."""
    if len(line) > EVIDENCE_CHARS and position > _LEAD_IN_CHARS:
        line = "..." + line[position - _LEAD_IN_CHARS :]
    line = " ".join(line.split())
    return line if len(line) <= EVIDENCE_CHARS else line[: EVIDENCE_CHARS - 3] + "..."


def _skip_to_tail(file: BinaryIO) -> None:
    position = file.tell()
    try:
        size = file.seek(0, os.SEEK_END)
    except OSError:  # Some special files can seek but have no end; they are read through like a pipe.
        return
    file.seek(max(position, size - TAIL_BYTES - 2))  # Two more, so that `_ends` sees that there is a gap.


def _ends(data: bytes) -> bytes:
    if len(data) <= HEAD_BYTES + TAIL_BYTES + 1:
        return data
    return data[:HEAD_BYTES] + b"\n" + data[-TAIL_BYTES:]


def _decode(output: bytes) -> str:
    # Dropping NULs and invalid bytes also recovers the ASCII in UTF-16 and UTF-32, wherever the stream was cut, and
    # even if a shell has appended its own message in another encoding.
    return output.decode("utf-8", "ignore").replace("\0", "")


def _clean(stream: bytes | str) -> str:
    text = _decode(stream) if isinstance(stream, bytes) else stream.replace("\0", "")
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _NOT_PLAIN_ASCII.sub(_printable_part, text)


def _printable_part(match: re.Match[str]) -> str:
    return "".join(map(_printable, _LINE_BREAK.sub("\n", match[0])))


def _printable(character: str) -> str:
    if character == "\n" or (character.isprintable() and character != "\ufffd"):
        return character
    return " " if character.isspace() and not character.isascii() else ""
