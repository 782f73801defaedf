"""The output folder and the store, which get all of a run's files or none."""

import hashlib
import json
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dmrkit._analysis import registry
from dmrkit._cli.repeat import NAME
from dmrkit._utils.files import blaming
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._zarr import check_new

_KEY = "|".join([*(method.default_key for method in registry.tools("method").values()), "meta", "truth"])
_OURS = re.compile(
    rf"study\.h5ad|report\.html|(cohorts|sample_checks|cell_fractions)\.tsv|{re.escape(NAME)}"
    rf"|(depth|pca|overlap|cell_fractions)\.pdf|({_KEY})"
    r"(_groups(_.+_vs_.+?)?)?"
    r"((_genes|_enrichment|_bed_sets)?\.tsv|\.bed|_(qq|manhattan|enrichment|(region|biplot|forest)_\d+)\.pdf)"
)

_RECORD = ".dmrkit-files.json"
"""The checksum of each file that the last run wrote."""


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _earlier(out: Path, is_input: Callable[[Path], bool], *, overwrite: bool) -> list[Path]:
    """Return an earlier run's files, which may be replaced. Raise if any other file has the name of a result."""
    found = sorted(path for path in out.glob("*") if _OURS.fullmatch(path.name))
    record = json.loads((out / _RECORD).read_text("utf-8")) if (out / _RECORD).is_file() else {}
    if used := [path.name for path in found if is_input(path)]:
        raise FileExistsError(
            f"{out} holds the input {listing(used)}, which the run would replace. Choose another --out."
        )
    if foreign := [
        path.name
        for path in found
        if path.is_symlink() or not path.is_file() or record.get(path.name) != _checksum(path)
    ]:
        raise FileExistsError(
            f"{out} has {listing(foreign, limit=3)}, which dmrkit has no record of writing, or which changed since. "
            "Move them away, or choose another --out."
        )
    if found and not overwrite:
        raise FileExistsError(
            f"{out} already has {listing((path.name for path in found), limit=3)}. Choose another --out, or pass "
            "--overwrite."
        )
    return found + [out / _RECORD] * (out / _RECORD).exists()


def finish_uninterrupted() -> None:
    """Ignore Ctrl-C for the rest of the command, where it would leave some files in place and say that none is."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def staged(out: Path, *, overwrite: bool, is_input: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Give a folder to write in, whose files replace those of any earlier run in ``out`` once all are complete."""
    out = out.expanduser().absolute()
    home = next(path for path in (out, *out.parents) if path.exists())
    if not home.is_dir():
        raise NotADirectoryError(f"{home} is a file, so the results cannot be written there.")
    _earlier(out, is_input, overwrite=overwrite)
    with blaming(out), tempfile.TemporaryDirectory(dir=home, prefix=".dmrkit-") as temporary:
        new, old = Path(temporary, "new"), Path(temporary, "old")
        new.mkdir()
        yield new
        (new / _RECORD).write_text(json.dumps({path.name: _checksum(path) for path in new.iterdir()}), "utf-8")
        finish_uninterrupted()
        if not out.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
            new.rename(out)
            return
        old.mkdir()
        moves = [(path, old / path.name) for path in _earlier(out, is_input, overwrite=overwrite)]
        for path, _ in moves:
            if (new / path.name).exists():
                shutil.copymode(path, new / path.name)
        moves += [(path, out / path.name) for path in new.iterdir()]
        try:
            for source, target in moves:
                source.rename(target)
        except BaseException:
            for source, target in reversed(moves):
                if not source.exists():
                    target.rename(source)
            raise


@contextmanager
def staged_store(name: str | None, *, repeated: bool) -> Iterator[Path | None]:
    """Give the place to make a new store in, which gets its ``name`` only once the run has succeeded.

    Give None if no store is to be kept: a run that is ``repeated`` from its settings leaves the first run's as it is.
    """
    if name is None:
        yield None
        return
    if repeated and Path(name).expanduser().exists():
        logger.info("%s is left as it is. This run reads the input again, into a temporary store.", name)
        yield None
        return
    target = check_new(name)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".dmrkit-") as temporary:
        made = Path(temporary, target.name)
        yield made
        made.rename(target)
