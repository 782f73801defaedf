"""rdata's parser, taught to get past the parts of R's code that it fails on.

Saved objects often carry code: a BSseq object has the function that transforms its smoothed values, and a workspace
has whatever its owner defined. None of it is needed, but it has to be read to find what follows. The format is
described in "R Internals", section 1.8.
"""

import bz2
import gzip
import lzma
from pathlib import Path
from typing import Any

import numpy as np
from rdata import parser
from rdata.parser import RObject, RObjectInfo, RObjectType
from rdata.parser._xdr import ParserXDR

_DECOMPRESSORS = {b"\x1f\x8b": gzip.decompress, b"BZh": bz2.decompress, b"\xfd7zXZ\x00": lzma.decompress}
# What saveRDS and save write first, unless they are asked for ASCII.
_XDR_HEADERS = (b"X\n", b"RDX2\nX\n", b"RDX3\nX\n")

# The types that rdata does not parse, or not always.
_BYTECODE = 21
_WEAK_REFERENCE = 23
_RAW = 24
_PACKAGE = 248
_BASE_NAMESPACE = 250
_UNEVALUATED = 252
_OWN_TYPES = {_BYTECODE, _WEAK_REFERENCE, _RAW, _PACKAGE, _BASE_NAMESPACE, _UNEVALUATED}
_HAS_ATTRIBUTES = 1 << 9

# Within bytecode, the cells of a call are written in a form of their own.
_CELLS = {RObjectType.LANG.value, RObjectType.LIST.value}
_CELLS_WITH_ATTRIBUTES = {RObjectType.ATTRLANG.value, RObjectType.ATTRLIST.value}


def _object(kind: RObjectType, value: Any = None) -> RObject:
    info = RObjectInfo(type=kind, object=False, attributes=False, tag=False, gp=0, reference=0)
    return RObject(info=info, value=value, attributes=None)


class _Parser(ParserXDR):
    def parse_R_object(  # noqa: N802 (rdata's name)
        self,
        reference_list: list[RObject] | None = None,
        bytecode_rep_list: list[RObject | None] | None = None,
        info_int: int | None = None,
    ) -> RObject:
        # Symbols and environments are written once, and later referred to by their number in this list.
        references = [] if reference_list is None else reference_list
        position = self.file.tell()
        flags = int.from_bytes(self.file.read(4))
        kind = flags & 0xFF
        if kind not in _OWN_TYPES:
            self.file.seek(position)
            return super().parse_R_object(references, bytecode_rep_list, info_int)

        found = self._stand_in(kind, references)
        if flags & _HAS_ATTRIBUTES:
            self.parse_R_object(references)
        return found

    def _stand_in(self, kind: int, references: list[RObject]) -> RObject:
        """Read past an object, and return the nearest thing that rdata can convert."""
        if kind == _RAW:
            return _object(RObjectType.INT, np.frombuffer(self.parse_string(self.parse_int()), np.uint8))
        if kind == _BASE_NAMESPACE:
            return _object(RObjectType.BASEENV)
        if kind == _PACKAGE:
            self.parse_int()  # always 0
            for _ in range(self.parse_int()):
                self.parse_R_object(references)
            references.append(_object(RObjectType.GLOBALENV))
            return references[-1]
        nothing = _object(RObjectType.NILVALUE)
        if kind == _WEAK_REFERENCE:
            references.append(nothing)
        elif kind == _BYTECODE:
            self.parse_int()  # the number of cells that its calls share
            self._skip_bytecode(references)
        return nothing

    def _skip_bytecode(self, references: list[RObject]) -> None:
        """Read the instructions and their constants, whose symbols and environments later objects may refer to."""
        self.parse_R_object(references)
        n_left = self.parse_int()
        while n_left:
            n_left -= 1
            kind = self.parse_int()
            if kind == RObjectType.BCREPDEF.value:
                self.parse_int()  # the number of this shared cell
                kind = self.parse_int()
            if kind == RObjectType.BCREPREF.value:
                self.parse_int()
            elif kind == _BYTECODE:
                self._skip_bytecode(references)
            elif kind in _CELLS | _CELLS_WITH_ATTRIBUTES:
                if kind in _CELLS_WITH_ATTRIBUTES:
                    self.parse_R_object(references)
                self.parse_R_object(references)  # the tag
                n_left += 2  # the cell's head and tail follow, in the form of constants
            else:
                self.parse_R_object(references)


def _integer_sequence(state: RObject) -> tuple[RObjectInfo, Any]:
    """Expand an integer sequence; rdata 1.1 cuts a descending one short."""
    n, start, step = state.value
    info, _ = parser.DEFAULT_ALTREP_MAP[b"compact_intseq"](state)
    return info, (start + step * np.arange(n)).astype(np.int32)


def parse(path: Path) -> RObject:
    """Return what a file from ``saveRDS`` or ``save`` holds, not yet converted."""
    content = path.read_bytes()
    for magic, decompress in _DECOMPRESSORS.items():
        if content.startswith(magic):
            content = decompress(content)
    compact = {**parser.DEFAULT_ALTREP_MAP, b"compact_intseq": _integer_sequence}
    header = next((header for header in _XDR_HEADERS if content.startswith(header)), None)
    if header is None:
        return parser.parse_data(content, altrep_constructor_dict=compact).object

    # Given bytes rather than a view, the parser's buffer shares them and makes no copy.
    reader = _Parser(content, expand_altrep=True, altrep_constructor_dict=compact)  # type: ignore[arg-type]
    reader.file.seek(len(header))
    stored = reader.parse_all().object
    reader.check_complete()
    return stored
