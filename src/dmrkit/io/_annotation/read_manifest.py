"""Tables that place probes on the genome."""

import re

import numpy as np
import pandas as pd

from dmrkit._genome.builds import check_build_in_name, check_same_build, required_build
from dmrkit._genome.links import prefer_symbols
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.arrays import array_named, array_places, with_annotation, with_designs
from dmrkit.io._table.cells import as_text
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.names import CHROMOSOME, ONE_BASED, counts_from_zero, find, plain
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import Source, open_table

_START = ("cpgbeg", "chromstart", *ONE_BASED, "start")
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
# So are their flags, for masks. Some of Illumina's are blank in all of the first rows.
_FLAGS = ("randomloci", "methyl27loci", "methyl450loci", "enhancer", "450kenhancer", "dhs", "mfgchangeflagged")
_GRCH = {"hg19": "37", "hg38": "38"}


def id_column(table: Table) -> int:
    """Return the column of a manifest that has the probes' ids."""
    if (key := table.probe_column(("name", "id"))) is None:
        key = table.first_column()
    if plain(table.header[key]) in (*CHROMOSOME, *_START):
        raise ValueError(
            f"{table.name} has no column of probe ids, only {listing(table.header)}, and probes are never matched by "
            "their order. Use a manifest with ids, such as the Zhou lab's <array>.<build>.manifest.tsv.gz."
        )
    return key


def _counts_from_zero(columns: Columns, start: int, end: int | None) -> bool:
    """Say whether positions count from 0: as the column's name shows or, for a bare ``start``, the widths."""
    name, by_name = columns.header[start], counts_from_zero(columns.header, start)
    if plain(name) != "start":
        return bool(by_name)
    if end is not None:
        widths = set((columns.positions(end) - columns.positions(start)).dropna())
        if widths == {0}:
            return False
        # The Genomic Data Commons uses pyranges' names for positions that count from 1.
        ours = by_name and "Composite Element REF" not in columns.header
        if (2 in widths and widths <= {1, 2}) or (ours and 0 not in widths):
            return True
    raise ValueError(
        f"{name!r} in {columns.name} may count from 0 or from 1. Say which: probes=read_manifest(..., zero_based=)."
    )


def _coordinate_columns(table: Table, build: str) -> tuple[int, int, bool]:
    """Return the columns of chromosomes and starts on this build, and whether they are Illumina's added ones."""
    # EPIC v1 adds CHR_hg38 and Start_hg38, and EPIC v2 adds CHR_37 and MAPINFO_37.
    endings = [build, _GRCH[build]] if build in _GRCH else [build]
    for ending in endings:
        chromosome = table.find([f"chr{ending}"])
        start = table.find([f"start{ending}", f"mapinfo{ending}"])
        if chromosome is not None and start is not None:
            return chromosome, start, True
    if (column := table.find(["genomebuild"])) is not None and (shown := table.shown(column)):
        check_same_build(build, max(shown, key=shown.count), table.name)
    else:
        check_build_in_name(build, table.name)
    chromosome, start = table.find(CHROMOSOME), table.find(_START)
    if chromosome is None or start is None:
        raise ValueError(
            f"{table.name} needs columns such as chrom and position (1-based), but has {listing(table.header, 12)}."
        )
    return chromosome, start, False


def _is_flag(table: Table, column: int) -> bool:
    """Say whether a column is true or false, as far as its first rows show."""
    shown = {cell.upper() for cell in table.shown(column)}
    return shown <= {"TRUE", "FALSE"} and (bool(shown) or plain(table.header[column]) in _FLAGS)


def _with_gencode(described: pd.DataFrame) -> pd.DataFrame:
    """Give EPIC v2's probes that have no RefSeq gene the genes and parts of its GENCODE columns."""
    names, groups = (find(list(described), [name]) for name in ("gencodev41name", "gencodev41group"))
    if names is None:
        return described
    genes = described.reindex(columns=["gene", "gene_group"]).astype("str")
    lacking = genes["gene"].fillna("") == ""
    gencode = as_text(described.iloc[:, names])[lacking]
    parts = pd.Series(None, gencode.index, "str") if groups is None else as_text(described.iloc[:, groups])[lacking]
    genes.loc[lacking, "gene"], genes.loc[lacking, "gene_group"] = prefer_symbols(gencode, parts)
    return described.drop(columns=described.columns[[j for j in (names, groups) if j is not None]]).assign(**genes)


def cytosines(chromosome: pd.Series, start: pd.Series) -> pd.DataFrame:
    """Return the pyranges columns of single bases. Without a chromosome or a 0-based start, all three are missing."""
    placed = chromosome.notna() & (start >= 0)
    start = start.where(placed).astype("Int64")
    return pd.DataFrame({"Chromosome": chromosome.where(placed).astype("category"), "Start": start, "End": start + 1})


def read_manifest(source: Source, *, genome: str, zero_based: bool | None = None) -> pd.DataFrame:
    r"""Read the positions of probes from an Illumina or Zhou lab manifest, or from a plain table.

    Parameters
    ----------
    source
        A file or DataFrame; or ``"27k"``, ``"450k"``, ``"epic"``, ``"epicv2"``, ``"msa"`` or ``"mouse"``, to download
        that array's positions, genes, islands and mask once. A plain table has probe ids and ``chrom`` with a 1-based
        ``position``, or pyranges' ``Chromosome``, ``Start`` and ``End``.
    genome
        The build, such as ``"hg19"``. It is never guessed, and a manifest that names another one is an error.
    zero_based
        Whether positions count from 0. Needed only where the table leaves that open, as a column ``start`` does.

    Returns
    -------
    A row per probe id: ``Chromosome``, ``Start`` and ``End`` of its cytosine, missing if it is unmapped, and its
    annotation. A named array has ``gene``, ``gene_group``, ``island_relation`` and ``masked``; if those cannot be
    downloaded, a warning says why. The build is in ``attrs["genome"]``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("probes.csv").write_text("probe_id,chrom,position\ncg00000029,chr16,53468112\n")
    >>> dk.io.read_manifest("probes.csv", genome="hg19")
               Chromosome     Start       End
    cg00000029      chr16  53468111  53468112
    >>> manifest = dk.io.read_manifest("epic", genome="hg38")  # doctest: +SKIP
    """
    build = required_build(genome)
    if array := array_named(source):
        positions = read_manifest(array_places(array, build), genome=build)
        return with_annotation(with_designs(positions, array), array)
    if isinstance(source, pd.DataFrame):
        check_same_build(build, source.attrs.get("genome"), "The table of probes")
    table = open_table(source, "probes")
    key, (chromosome, start, added), header = id_column(table), _coordinate_columns(table, build), table.header
    end, builds = table.find(_END), None if added else table.find(["genomebuild"])
    makers = table.find(("ilmnid", "cpgbeg")) is not None
    place = [j for j in dict.fromkeys((key, chromosome, start, end, builds)) if j is not None]
    kept = [
        j
        for j, name in enumerate(map(plain, header))
        if j not in place and name not in ("start", "chromosome") and not (j < key and table.is_counter(j))
        if not makers or name in _RENAMED or _USEFUL.fullmatch(name) or _is_flag(table, j)
        # An island is named by its place on the manifest's own build.
        if not (added and _RENAMED.get(name) == "island_name")
    ]
    columns = table.read([*place, *kept])
    columns.cells.index = columns.ids(key, "probe ids")

    names = columns.text(chromosome)
    unmapped = names.isna() | names.isin(["0", "chr0", "*", "chrNA", "MULTI"])
    if builds is not None:
        unmapped |= ~columns.text(builds).map(lambda named: pd.isna(named) or required_build(named) == build)
    columns.cells.loc[unmapped, [start] if end is None else [start, end]] = np.nan
    if zero_based is None:
        zero_based = plain(header[start]).startswith("start") if added else _counts_from_zero(columns, start, end)
    first = columns.positions(start) - (not zero_based)
    if (first < 0).any() and not makers:
        raise ValueError(
            f"{header[start]!r} in {table.name} counts from 1, but is 0 for {listing(first.index[first < 0])}."
        )
    located, described = cytosines(names, first), columns.annotation(kept)
    placed = located["Start"].notna()
    renamed = {_RENAMED[plain(name)]: name for name in described.columns[::-1] if plain(name) in _RENAMED}
    described = described.rename(columns={old: new for new, old in renamed.items() if new not in described})
    if table.find(["relationtoucsccpgisland", "cgiposition"]) is not None:
        relation = described["island_relation"].astype("str").replace("", None)
        described["island_relation"] = relation.mask(relation.isna() & placed, "OpenSea")
    manifest = pd.concat([located, _with_gencode(described)], axis=1)
    manifest.attrs["genome"] = build
    logger.debug("%s places %d of its %d probes on %s.", table.name, placed.sum(), len(first), build)
    return manifest
