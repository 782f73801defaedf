"""Which sample each file of counts is: by its name, as pipelines extend it, or by a sheet that lists the files."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePosixPath

import pandas as pd

from dmrkit._utils.checks import check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._samples import SampleTable
from dmrkit.io._table.names import SAMPLE_COLUMNS, find
from dmrkit.io._table.spellings import composed
from dmrkit.io._table.tables import File

type Files = File | Sequence[File] | Mapping[str, File]

_SOURCE = "the files"
_SUFFIXES = re.compile(
    r"(?i)(_(CpG|CHG|CHH)(?=\.(bedgraph|methylkit)))?"
    r"(\.(b?gz|bz2|zst|txt|tsv|csv|cov|bismark|bed|bedmethyl|bedgraph|cpg_report|cx_report|cytosinereport|methylkit"
    r"|allc|cgmap))+$"
)
# What the steps from reads to counts add to a sample's name, the last step first.
_ADDITIONS = (
    r"\.[A-Za-z][A-Za-z_]*$",  # .deduplicated, .sorted, PacBio's .combined
    r"_bismark(_bt2|_hisat2|_mm2)?(?=(_pe|_se)?$)",  # the aligner
    r"_R?1(_001)?(_val_1|_trimmed)?_pe$|_R?1(_001)?_val_1$",  # the first file of a pair
    r"(_val_1|_trimmed)?(_pe|_se)?$",  # Trim Galore
    r"_R1(_001)?$",  # the only file of single reads
    r"_S\d+_L\d{3}$|_L\d{3}$",  # Illumina's number of the sample, and the lane
    r"_S\d+$",
    r"^allc_",  # methylpy
)


def _stem(name: str) -> str:
    return _SUFFIXES.sub("", name)


def name_files(files: Files) -> pd.Series:
    """Return the paths by the names that were given, or else by their own without suffixes."""
    if isinstance(files, Mapping):
        return pd.Series([Path(file).expanduser() for file in files.values()], list(map(str, files)))
    paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | PathLike) else files)]
    return pd.Series(paths, [_stem(path.name) for path in paths])


def check_distinct(paths: pd.Series) -> None:
    """Raise if two paths lead to one file, as links do."""
    seen: dict[tuple[int, int], Path] = {}
    for path in paths:
        status = path.stat()
        identity = (status.st_dev, status.st_ino)
        # Some network drives number no files.
        if status.st_ino and identity in seen:
            also = "" if seen[identity] == path else f", once as {path}"
            raise ValueError(f"{seen[identity]} is given for two samples{also}. Each needs a file of its own.")
        seen[identity] = path


def _shortened(stem: str) -> set[str]:
    """Return a name as it may have been before each step of a pipeline."""
    names = {stem}
    for addition in _ADDITIONS:
        while shorter := {re.sub(addition, "", name) for name in names} - names:
            names |= shorter
    return names - {""}


def _rows_by_name(stems: pd.Index, ids: pd.Index) -> list[int] | None:
    """Return the row whose id each file's name comes from, if each file has exactly one."""
    rows = []
    for stem in composed(stems):
        found = ids.isin(_shortened(stem)).nonzero()[0]
        if len(found) != 1:
            return None
        rows.append(int(found[0]))
    return rows if len(set(rows)) == len(rows) else None


def _n_shared_folders(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the folders that two paths have in common, from the innermost outwards."""
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((n for n, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _rows_by_path(paths: Sequence[Path], cells: pd.Index) -> list[int] | None:
    """Return the row that lists each file, if each has exactly one. The sheet may be from another machine."""
    listed: dict[str, dict[int, tuple[str, ...]]] = {}
    for row, cell in enumerate(cells.fillna("")):
        path = PurePosixPath(cell.replace("\\", "/"))
        if _stem(path.name) != path.name or path.parent.parts:
            listed.setdefault(_stem(path.name), {})[row] = path.parent.parts

    rows = []
    for file, stem in zip(paths, composed(pd.Index([_stem(path.name) for path in paths])), strict=True):
        folders = file.absolute().parent.parts
        shared = {row: _n_shared_folders(own, folders) for row, own in listed.get(stem, {}).items()}
        best = [row for row in shared if shared[row] == max(shared.values())]
        if len(best) != 1:
            return None
        rows.append(best[0])
    return rows if len(set(rows)) == len(rows) else None


def _agreed(matches: list[tuple[pd.Index, list[int]]], paths: pd.Series) -> pd.Index:
    """Return each file's cell in the first of the columns that match the files. All must give the same rows."""
    cells, rows = matches[0]
    for other, other_rows in matches[1:]:
        for path, row, other_row in zip(paths, rows, other_rows, strict=True):
            if row != other_row:
                raise ValueError(
                    f"The sample table has {path} in two rows: as {cells[row]!r} and as {other[other_row]!r}. Correct "
                    "it, or say which column to join by with sample_id=."
                )
    return cells[rows]


def describe_samples(paths: pd.Series, sheet: SampleTable | None, *, named: bool) -> pd.DataFrame:
    """Return ``obs``. Unless the user has ``named`` the samples, their files find their rows in the sheet."""
    names = paths.index
    columns = [] if sheet is None or named else sheet.ids
    # A column with repeats may hold groups, which are often part of a name too.
    by_name = [(ids, rows) for ids in columns if ids.dropna().is_unique and (rows := _rows_by_name(names, ids))]
    by_path = [(ids, rows) for ids in columns if (rows := _rows_by_path(paths.tolist(), ids))]
    cells = _agreed(by_name + by_path, paths) if by_name or by_path else None
    if sheet is None or cells is None or (names.is_unique and sheet.listed(names).all()):
        check_unique(names, "The samples' names")
        obs = pd.DataFrame(index=names)
        return obs if sheet is None else sheet.join(obs, _SOURCE)

    obs = sheet.join(pd.DataFrame(index=cells), _SOURCE)
    if by_name:
        logger.info("Matched files to samples by name, as %s to %s.", paths.iloc[0].name, listing(cells[:1]))
        return obs

    # The sheet was joined by its column of files, which make poor names for samples.
    column = find(list(obs), (*SAMPLE_COLUMNS, "id", "name"))
    if column is not None and obs.iloc[:, column].is_unique and obs.iloc[:, column].notna().all():
        ids = pd.Index(obs.iloc[:, column].astype("str")).rename(None)
        return obs.drop(columns=obs.columns[column]).set_axis(ids)
    return obs.set_axis(names) if names.is_unique else obs
