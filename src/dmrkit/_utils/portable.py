"""Names that every file system allows. In a zarr store, each column and each key is a folder."""

import re
from collections.abc import Iterable

# Windows forbids these characters, a final dot or space, and the names of its devices.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|[. ]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|zarr\.json|", re.I)


def _allowed(name: str) -> str:
    name = _FORBIDDEN.sub("_", name)
    return f"_{name}" if _RESERVED.fullmatch(name) else name


def portable_names(names: Iterable[object]) -> dict[str, str]:
    """Return a stand-in for each name that needs one. No two differ in case alone, as Windows and macOS ignore it."""
    texts = [name for name in dict.fromkeys(names) if isinstance(name, str)]
    taken: set[str] = set()
    stand_ins = {}
    # Names that are allowed as they are have the first claim.
    for name in sorted(texts, key=lambda name: name != _allowed(name)):
        stand_in = _allowed(name)
        while stand_in.casefold() in taken:
            stand_in += "_"
        taken.add(stand_in.casefold())
        if stand_in != name:
            stand_ins[name] = stand_in
    return stand_ins
