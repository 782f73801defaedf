"""Tables that place probes on the genome."""

import re

import numpy as np
import pandas as pd

from dmrkit._genome.builds import check_build_in_name, check_same_build, required_build
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.arrays import ARRAYS, array_places, with_annotation
from dmrkit.io._table.cells import positions
from dmrkit.io._table.columns import (
    CHROMOSOME,
    ONE_BASED,
    PROBE_COLUMNS,
    annotation,
    as_ids,
    find,
    is_counter,
    plain,
    probe_share,
)
from dmrkit.io._table.tables import Source, Table, as_text, open_table

_ZERO_BASED = ("cpgbeg", "chromstart")
_END = ("cpgend", "chromend", "end")
_RENAMED = {
    **{plain(name): name for name in ("gene", "gene_group", "island_relation")},
    "ucscrefgenename": "gene",
    "genesuniq": "gene",
    "ucscrefgenegroup": "gene_group",
    "ucsccpgislandsname": "island_name",
    "islandsname": "island_name",
    "relationtoucsccpgisland": "island_relation",
    "relationtoisland": "island_relation",
    "cgiposition": "island_relation",
    "infiniumdesigntype": "design",
    # pyranges would match by strand if there were a column called Strand.
    "strand": "strand",
}
# Of the makers' manifests, which have dozens of columns of sequences and alignments, only these are kept as well.
_USEFUL = re.compile(r"mask.*|type|probetype|probestrand|genenames|disttotss|cgi|gencodev41(name|group)")


def _id_column(table: Table) -> int:
    columns = range(len(table.header))
    shaped = next((j for j in columns if probe_share(table.shown(j)) > 0.5), None)
    key = next(
        (j for j in (find(table.header, PROBE_COLUMNS), shaped, find(table.header, ("name", "id"))) if j is not None),
        None,
    )
    key = next((j for j in columns if not is_counter(table, j)), 0) if key is None else key
    if plain(table.header[key]) in (*CHROMOSOME, *ONE_BASED, *_ZERO_BASED, "start"):
        raise ValueError(
            f"{table.name} has no column of probe ids, only {listing(table.header)}, and probes are never matched by "
            "their order. Use a manifest with ids, such as the Zhou lab's <array>.<build>.manifest.tsv.gz."
        )
    return key


def _base(table: Table, columns: pd.DataFrame, start: int, zero_based: bool | None) -> int:
    """Return whether positions count from 0 or 1: as the user says, else as the column's name or the widths show."""
    name, end = table.header[start], find(table.header, _END)
    if zero_based is not None:
        return int(not zero_based)
    if plain(name) != "start":
        return int(plain(name) in ONE_BASED)
    if end is not None:
        widths = set((positions(columns[end], table.name) - positions(columns[start], table.name)).dropna())
        if widths == {0}:
            return 1
        # The Genomic Data Commons uses pyranges' names for positions that count from 1.
        ours = {"Chromosome", "Start", "End"} <= set(table.header) and "Composite Element REF" not in table.header
        if (2 in widths and widths <= {1, 2}) or (ours and 0 not in widths):
            return 0
    raise ValueError(
        f"{name!r} in {table.name} may count from 0 or from 1. Say which: probes=read_manifest(..., zero_based=)."
    )


def _coordinate_columns(table: Table, build: str) -> tuple[int, int, bool]:
    """Return the columns of chromosomes and starts on this build, and whether they are Illumina's added ones."""
    header = table.header
    chromosome, start = find(header, [f"chr{build}"]), find(header, [f"start{build}"])
    if chromosome is not None and start is not None:
        return chromosome, start, True
    if (column := find(header, ["genomebuild"])) is not None and (shown := table.shown(column)):
        check_same_build(build, max(shown, key=shown.count), table.name)
    else:
        check_build_in_name(build, table.name)
    chromosome, start = find(header, CHROMOSOME), find(header, (*_ZERO_BASED, *ONE_BASED, "start"))
    if chromosome is None or start is None:
        raise ValueError(
            f"{table.name} needs columns such as chrom and position (1-based), but has {listing(header, limit=12)}."
        )
    return chromosome, start, False


def _with_gencode(described: pd.DataFrame) -> pd.DataFrame:
    """Give EPIC v2's probes that have no RefSeq gene the genes and parts of its GENCODE columns."""
    names, groups = (find(list(described), [name]) for name in ("gencodev41name", "gencodev41group"))
    if names is None:
        return described
    genes = described.reindex(columns=["gene", "gene_group"]).astype("str")
    lacking = genes["gene"].fillna("") == ""
    for column, source in (("gene", names), ("gene_group", groups)):
        genes[column] = genes[column].mask(lacking, None if source is None else as_text(described.iloc[:, source]))
    return described.drop(columns=described.columns[[j for j in (names, groups) if j is not None]]).assign(**genes)


def read_manifest(source: Source, *, genome: str, zero_based: bool | None = None) -> pd.DataFrame:
    """Read the places of probes from an Illumina or Zhou lab manifest, or from a plain table.

    Parameters
    ----------
    source
        A file or DataFrame; or ``"450k"``, ``"epic"`` or ``"epicv2"``, to download that array's positions, genes,
        islands and mask once. A plain table has probe ids and ``chrom`` with a 1-based ``position``, or pyranges'
        ``Chromosome``, ``Start`` and ``End``.
    genome
        The build, such as ``"hg19"``. It is never guessed, and a manifest that names another one is an error.
    zero_based
        Whether positions count from 0. Needed only where the table leaves that open, as a column ``start`` does.

    Returns
    -------
    A row per probe id: ``Chromosome``, ``Start`` and ``End`` of its cytosine, missing if it is unmapped, and its
    annotation. A named array has ``gene``, ``gene_group``, ``island_relation`` and ``masked``; if those cannot be
    downloaded, a warning says why. The build is in ``attrs["genome"]``.
    """
    build = required_build(genome)
    if isinstance(source, str) and source.lower() in ARRAYS:
        return with_annotation(read_manifest(array_places(source.lower(), build), genome=build), source.lower())
    if isinstance(source, pd.DataFrame):
        check_same_build(build, source.attrs.get("genome"), "The table of probes")
    table = open_table(source, "probes")
    key, (chromosome, start, added), header = _id_column(table), _coordinate_columns(table, build), table.header
    end, builds = find(header, _END), None if added else find(header, ["genomebuild"])
    makers = find(header, ("ilmnid", "cpgbeg")) is not None
    place = {j for j in (key, chromosome, start, end, builds) if j is not None}
    kept = [
        j
        for j, name in enumerate(map(plain, header))
        if j not in place and name not in ("start", "chromosome") and not (j < key and is_counter(table, j))
        if not makers or name in _RENAMED or _USEFUL.fullmatch(name)
    ]
    columns = table.read([*place, *kept])[0]
    columns.index = as_ids(columns[key], table, "probe ids")

    names = as_text(columns[chromosome])
    unmapped = names.isna() | names.isin(["0", "chr0", "*", "chrNA", "MULTI"])
    if builds is not None:
        unmapped |= ~as_text(columns[builds]).map(lambda named: pd.isna(named) or required_build(named) == build)
    columns.loc[unmapped, [start] if end is None else [start, end]] = np.nan
    base = 0 if added and zero_based is None else _base(table, columns, start, zero_based)
    first = positions(columns[start].rename(header[start]), table.name) - base
    if (first < 0).any() and not makers:
        raise ValueError(
            f"{header[start]!r} in {table.name} counts from 1, but is 0 for {listing(first.index[first < 0])}."
        )
    first = first.where(first >= 0).astype("Int64")
    described = annotation(table, columns[kept])
    renamed = {_RENAMED[plain(name)]: name for name in described.columns[::-1] if plain(name) in _RENAMED}
    described = described.rename(columns={old: new for new, old in renamed.items() if new not in described})
    if find(header, ["relationtoucsccpgisland", "cgiposition"]) is not None:
        relation = described["island_relation"].astype("str").replace("", None)
        described["island_relation"] = relation.mask(relation.isna() & first.notna(), "OpenSea")
    located = {"Chromosome": names.where(first.notna()).astype("category"), "Start": first, "End": first + 1}
    manifest = pd.concat([pd.DataFrame(located), _with_gencode(described)], axis=1)
    manifest.attrs["genome"] = build
    logger.info("%s places %d of its %d probes on %s.", table.name, first.notna().sum(), len(first), build)
    return manifest
