"""Counts of methylated reads, from bisulfite or nanopore sequencing."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted
from numpy.typing import DTypeLike

from dmrkit._genome.builds import required_build
from dmrkit._genome.coordinates import CHROMOSOME_SPACING, canonical
from dmrkit._utils.checks import check_count, check_unique
from dmrkit._utils.log import logger, progress
from dmrkit._utils.text import listing
from dmrkit.io._assemble import assemble, check_options, open_samples
from dmrkit.io._docs import shared_docs
from dmrkit.io._matrix import Matrix
from dmrkit.io._strands import Kind, join_strands
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import File, Source
from dmrkit.io._table.text import Delimited

_SUFFIXES = re.compile(r"(?i)(\.(gz|bz2|zst|txt|tsv|cov|bismark|bed|bedmethyl|bedgraph|cpg_report|cytosinereport))+$")
# The codes of the SAM specification for modified cytosines.
_CYTOSINE = ("m", "h", "f", "c", "C", "21839")


def _bismark_coverage(table: Table, zero_based: bool | None) -> tuple[pd.DataFrame, Kind]:
    columns = table.read([0, 1, 2], [3, 4, 5])
    (percent, methylated, unmethylated), start, end = columns.numbers, columns.positions(1), columns.positions(2)
    if (wrong := np.abs(percent * (methylated + unmethylated) - 100 * methylated) > methylated + unmethylated).any():
        raise ValueError(
            f"In row {wrong.argmax() + 1} of {table.name}, the percentage does not follow from the last two columns, "
            "which must count the methylated and the unmethylated reads."
        )
    if zero_based is None and (end - start == 1).any():
        raise ValueError(
            f"Each site of {table.name} ends one after it starts, so positions may count from 0 (Bismark's "
            "--zero_based, MethylDackel) or from 1 (merged strands). Say which with zero_based=."
        )
    start = start - (start == end if zero_based is None else not zero_based)
    counts = {"start": start, "methylated": methylated, "depth": methylated + unmethylated}
    return pd.DataFrame({"chromosome": columns.text(0), **counts}), "whole" if (end - start > 1).any() else "unstranded"


def _cytosine_report(table: Table, zero_based: bool | None) -> tuple[pd.DataFrame, Kind]:
    columns = table.read([0, 1, 2, 5], [3, 4])
    text, (methylated, unmethylated) = columns.cells, columns.numbers
    if not (wanted := text[5] == "CG").any():
        raise ValueError(f"{table.name} has no cytosines in the context CG, only {listing(text[5].unique())}.")
    start = columns.positions(1) - (not zero_based) - (text[2] == "-")
    counts = {"start": start, "methylated": methylated, "depth": methylated + unmethylated}
    return pd.DataFrame({"chromosome": text[0], **counts})[wanted], "whole"


def _in_cpg(name: str) -> bool:
    """Say whether a name such as m,CG,0 has its base at the start of a CpG."""
    motif = re.fullmatch(r"[^,]+,(\w+),(\d+)", name)
    return motif is not None and motif[1][int(motif[2]) :].startswith("CG")


def _bedmethyl(table: Table, zero_based: bool | None, modification: str | None) -> tuple[pd.DataFrame, Kind]:
    if zero_based is False:
        raise ValueError(f"{table.name} is bedMethyl, which always counts from 0. Drop zero_based=False.")
    if " " in table.shown(9)[0]:
        # Before version 0.3, modkit put spaces between its last nine columns.
        columns = table.read([0, 1, 3, 5, 9])
        depth, methylated = columns.cells[9].str.split(" ", n=3, expand=True)[[0, 2]].to_numpy(float).T
    else:
        columns = table.read([0, 1, 3, 5], [9, 11])
        depth, methylated = columns.numbers
    text = columns.cells
    codes = text[3].str.replace(",.*", "", regex=True)
    present = codes.unique()
    code = modification or ("m" if "m" in present else "C")
    if code not in present:
        raise ValueError(
            f"{table.name} has no rows for the modification {code!r}. Pass modification=, one of {listing(present)}."
        )
    start, minus, names = columns.positions(1), text[5] == "-", text[3][codes == code].unique()
    counts = pd.DataFrame({"chromosome": text[0], "start": start, "methylated": methylated, "depth": depth})
    if code in _CYTOSINE and list(names) == [code]:
        return counts.assign(minus=minus.astype(float))[codes == code], "stranded"
    # A file that names its motifs may list a base under each of them.
    cpg = text[3].isin(list(filter(_in_cpg, names)))
    wanted = cpg if cpg.any() else codes == code
    repeated = text.loc[wanted, [0, 1, 5]].duplicated()
    return counts.assign(start=start - (minus & cpg))[wanted][~repeated], "whole"


def _read_counts(path: Path, zero_based: bool | None, modification: str | None) -> tuple[pd.DataFrame, Kind, bool]:
    """Return ``chromosome``, 0-based ``start``, ``methylated`` and ``depth``, their kind, and if there are strands."""
    table = Delimited(path, named=False)
    width = max((j + 1 for j in range(len(table.header)) if table.shown(j)), default=0)
    if width == 6:
        counts, kind = _bismark_coverage(table, zero_based)
    elif width == 7 and set(table.shown(2)) <= {"+", "-"}:
        counts, kind = _cytosine_report(table, zero_based)
    elif width == 18 or (width == 10 and table.shown(9)[0].count(" ") == 8):
        counts, kind = _bedmethyl(table, zero_based, modification)
    else:
        raise ValueError(
            f"{path} has {width} columns, but a Bismark coverage file has 6, a cytosine report 7 and modkit's "
            "bedMethyl 18."
        )
    numbers = counts.drop(columns="chromosome")
    valid = ((numbers >= 0) & (numbers % 1 == 0) & (numbers < 2**31)).all(axis=1) & counts["chromosome"].notna()
    if len(invalid := counts.index[~valid | (counts["methylated"] > counts["depth"])]):
        raise ValueError(
            f"Row {invalid[0] + 1} of {path} lacks a place, or its counts are not whole numbers that add up."
        )
    return counts, kind, width != 6


def _name_files(files: File | Sequence[File] | Mapping[str, File]) -> pd.Series:
    if isinstance(files, Mapping):
        return pd.Series([Path(file).expanduser() for file in files.values()], list(map(str, files)))
    paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | PathLike) else files)]
    return pd.Series(paths, [_SUFFIXES.sub("", path.name) for path in paths])


@shared_docs
def read_bisulfite(
    files: File | Sequence[File] | Mapping[str, File],
    *,
    genome: str,
    samples: Source | None = None,
    min_depth: int = 5,
    min_samples: int = 1,
    zero_based: bool | None = None,
    modification: str | None = None,
    sample_id: str | None = None,
    dtype: DTypeLike = np.float64,
) -> AnnData:
    """Read a file per sample: Bismark's coverage files or cytosine reports, or modkit's bedMethyl.

    A site's value is (methylated + 0.5) / (depth + 1), so 0 of 10 reads is 0.045 and no outlier. The two cytosines of a
    CpG are added up; coverage files give no strands, so there they are told by being neighbours in any of the samples.

    Parameters
    ----------
    files
        Paths by sample id, or paths whose names, less their suffixes, are the ids.
    genome
        The build that the reads were aligned to.
    min_depth
        A value with fewer reads is missing.
    min_samples
        Keep the sites that have a value in this many samples.
    zero_based
        Whether positions count from 0, as after Bismark's ``--zero_based``. Needed for such a cytosine report, and for
        a coverage file whose sites end one after they start. bedMethyl always counts from 0.
    modification
        The code to read from bedMethyl, such as ``"h"``. By default ``"m"``, or else the combined ``"C"``.

    Returns
    -------
    Samples x sites, named as ``chr1:910856``, with the number of reads in ``layers["coverage"]``.
    """
    check_options(None, dtype, None, None)
    check_count("min_depth", min_depth, 1)
    check_count("min_samples", min_samples, 1)
    build, paths, sheet = required_build(genome), _name_files(files), open_samples(samples, sample_id)
    if paths.empty:
        raise ValueError("files= holds no files.")
    check_unique(paths.index, "The samples' names")
    spellings: dict[str, str] = {}
    sites, kinds, formats = [], [], {}
    for path in progress(paths, "read_bisulfite", len(paths)):
        counts, kind, stranded = _read_counts(path, zero_based, modification)
        kinds.append(kind)
        formats[stranded] = path
        if len(formats) > 1:
            raise ValueError(
                f"{formats[True]} gives strands and {formats[False]} does not, so their sites cannot be compared. "
                "Use one format."
            )
        rows, names = pd.factorize(counts.pop("chromosome"))
        spelt = [spellings.setdefault(canonical(name), name) for name in names]
        offsets = pd.Index(spellings.values()).get_indexer(spelt)[rows] * CHROMOSOME_SPACING
        sites.append(counts.groupby(offsets + counts.pop("start").to_numpy(np.int64)).sum().astype(np.int32))
    join_strands(sites, kinds)

    places, n_deep = np.unique(
        np.concatenate([part.index[part["depth"] >= min_depth] for part in sites]), return_counts=True
    )
    if not len(places := places[n_deep >= min_samples]):
        deepest = max(part["depth"].to_numpy().max(initial=0) for part in sites)
        raise ValueError(
            f"No site has min_depth={min_depth} reads in min_samples={min_samples} samples. The deepest has {deepest}."
        )
    logger.info("Keeping %d sites with at least %d reads in %d samples.", len(places), min_depth, min_samples)
    chromosome = pd.Categorical.from_codes(places // CHROMOSOME_SPACING, pd.Index(spellings.values()))
    chromosome = chromosome.reorder_categories(natsorted(spellings.values())).remove_unused_categories()
    order = np.argsort(chromosome.codes, kind="stable")
    places, start = places[order], places[order] % CHROMOSOME_SPACING
    var = pd.DataFrame({"Chromosome": chromosome[order], "Start": start, "End": start + 1})
    var.index = pd.Index(var["Chromosome"].astype("str") + ":" + var["End"].astype("str"))
    values, coverage = np.empty((len(paths), len(places)), dtype), np.empty((len(paths), len(places)), np.int32)
    for i, part in enumerate(sites):
        methylated, coverage[i] = part[["methylated", "depth"]].reindex(places, fill_value=0).to_numpy().T
        values[i] = np.where(coverage[i] >= min_depth, (methylated + 0.5) / (coverage[i] + 1), np.nan)
    matrix = Matrix(values, pd.DataFrame(index=paths.index), var, {"coverage": coverage}, "the files")
    return assemble(matrix, sheet, None, build, "beta")
