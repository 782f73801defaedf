"""Files as blocks of whole lines, within the size limits."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from dmrkit._utils.files import note_input

MAX_FILE = 200 * 2**30
MAX_LINE = 64 * 2**20
# Methylation tables compress up to about 30 times.
MAX_EXPANSION = 300
BLOCK = 4 * 2**20

_GEO_TAG = re.compile(rb'"?!(Sample|Series|series)_')
_MAX_BREAKS = 100_000


def checked_size(path: Path, limit: int) -> int:
    """Return the size of a file that is about to be read, and is within ``limit``."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a file.")
    if (size := path.stat().st_size) > limit:
        raise ValueError(f"{path} has {size / 2**30:,.1f} GiB; the limit for such a file is {limit / 2**30:g} GiB.")
    note_input(path)
    return size


def line_blocks(path: Path, skip: int = 0) -> Iterator[bytes]:
    """Yield a file from byte ``skip`` on, decompressed as its suffix says, in pieces that end with a line."""
    most, total, rest = max(MAX_EXPANSION * checked_size(path, MAX_FILE), MAX_LINE), 0, b""
    # bgzip writes gzip, under a suffix that Arrow does not know.
    compression = "gzip" if path.suffix.lower() in (".gz", ".bgz", ".bgzf") else "detect"
    with pa.input_stream(path, compression) as stream:
        try:
            stream.read(skip)
            while piece := stream.read(BLOCK):
                total += len(piece)
                if total > most:
                    raise ValueError(f"{path} expands to over {MAX_EXPANSION} times its size, which is the limit.")
                cut = piece.rfind(b"\n") + 1 or piece.rfind(b"\r") + 1
                if cut:
                    yield b"".join((rest, memoryview(piece)[:cut]))
                rest = piece[cut:] if cut else rest + piece
                if len(rest) > MAX_LINE:
                    raise ValueError(f"{path} has a line of over {MAX_LINE // 2**20} MiB, which is the limit.")
        except OSError as error:
            raise ValueError(f"{path} is cut short or damaged: {error}") from error
    if rest:
        yield rest


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return chain.from_iterable(block.splitlines(keepends=True) for block in blocks)


def whole_rows(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Join the blocks that end inside a quoted cell to the next."""
    held, inside = b"", False
    for block in blocks:
        held, inside = held + block, inside ^ (b'"' in block and block.count(b'"') % 2 == 1)
        if not inside or len(held) > MAX_LINE:
            yield held
            held, inside = b"", False
    if held:
        yield held


def records(path: Path) -> Iterator[bytes]:
    """Yield a file's lines, as one where a row of GEO's spans several. Quotes may be unpaired, but a tag ends it."""
    held: list[bytes] = []
    for line in _lines(line_blocks(path)):
        if held and (_GEO_TAG.match(line) or len(held) > _MAX_BREAKS):
            yield b"".join(held)
            held = []
        odd = line.count(b'"') % 2
        if (held and not odd) or (not held and odd and _GEO_TAG.match(line)):
            held.append(line)
        else:
            yield b"".join([*held, line])
            held = []
    if held:
        yield b"".join(held)


def decode(text: bytes, path: Path) -> str:
    """Return UTF-8 as text."""
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        near = text[max(error.start - 20, 0) : error.end + 20]
        lines = enumerate(_lines(line_blocks(path)), 1)
        number = next((number for number, line in lines if line.decode(errors="ignore").encode() != line), 1)
        raise ValueError(
            f"{path} is not UTF-8 text in line {number}, near {near!r}. Save it as UTF-8 ('CSV UTF-8' in Excel), "
            "unpack it if it is an archive, or read it with pandas and pass the DataFrame."
        ) from error
