"""Genes from tables: BioMart's, featureCounts', UCSC's, and BED files."""

import re

import numpy as np
import pandas as pd

from dmrkit._genome.coordinates import COLUMNS
from dmrkit._genome.transcripts import EXTENT, MAX_INTRON, loci, with_an_id_per_locus
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.bed import open_bed
from dmrkit.io._table.columns import Columns
from dmrkit.io._table.names import CHROMOSOME, counts_from_zero, find, plain
from dmrkit.io._table.preview import Table
from dmrkit.io._table.tables import Source, open_table, path_of
from dmrkit.io._table.text import Delimited

_IDS = ("geneid", "ensemblgeneid", "genestableid", "ensemblid", "id")
_NAMES = ("gene", "genename", "symbol", "genesymbol", "hgncsymbol", "externalgenename", "hugosymbol", "name2", "name")
_CHROMOSOME = (*CHROMOSOME, "chromosomename", "chromosomescaffoldname", "seqname")
_START = ("start", "startposition", "genestartbp", "genestart", "chromstart", "txstart")
_END = ("end", "endposition", "geneendbp", "geneend", "stop", "chromend", "txend")
_NO_ID = re.compile(r"strand|score|source|length|width|.*type|.*description")

# UCSC's names for the columns of the files that it writes without a header.
_BED_SUFFIXES = {".bed", ".bed6", ".bed12"}
_BED = [
    *("chrom", "chromStart", "chromEnd", "name", "score", "strand"),
    *("thickStart", "thickEnd", "itemRgb", "blockCount", "blockSizes", "blockStarts"),
]
_TRANSCRIPT = [
    *("name", "chrom", "strand", "txStart", "txEnd"),
    *("cdsStart", "cdsEnd", "exonCount", "exonStarts", "exonEnds"),
]
_REF_GENE = ["bin", *_TRANSCRIPT, "score", "name2", "cdsStartStat", "cdsEndStat", "exonFrames"]
_REF_FLAT = ["geneName", *_TRANSCRIPT]
# What a row may say of the inside of its transcript, as UCSC's tables and BED12 do.
_INNER = {
    "cds_start": ("cdsstart", "thickstart"),
    "cds_end": ("cdsend", "thickend"),
    "exon_starts": ("exonstarts",),
    "exon_ends": ("exonends",),
    "block_sizes": ("blocksizes",),
}


def coordinate_columns(header: list[str]) -> list[int] | None:
    """Return the columns of chromosomes, starts and ends, if there are all three."""
    found = [column for names in (_CHROMOSOME, _START, _END) if (column := find(header, names)) is not None]
    return found if len(found) == 3 else None


def _open(source: Source) -> Table:
    """Open a table, and name the columns of the formats that have no header."""
    if not isinstance(source, pd.DataFrame) and _BED_SUFFIXES & set(map(str.lower, path_of(source).suffixes)):
        bed = open_bed(path_of(source))
        if bed.header[0] != "1":
            bed.header[:3] = _BED[:3]
        else:
            # After the sixth column, only BED12 is standard.
            n_named = len(_BED) if len(bed.header) >= len(_BED) else min(len(bed.header), 6)
            bed.header[:n_named] = _BED[:n_named]
        return bed

    table = open_table(source, "genes")
    if isinstance(table, Delimited) and coordinate_columns(table.header) is None:
        for header in (_BED, _BED[:6], _REF_GENE, _REF_FLAT):
            if len(header) == len(table.header) and table.header[header.index("strand")] in ("+", "-"):
                table = Delimited(table.path, named=False)
                table.header = list(header)
                break
    return table


def _id_column(table: Table, place: list[int], name: int | None) -> int:
    """Return the column that tells genes apart."""
    if (own := table.find(_IDS)) is not None:
        return own
    if name is not None and table.find(["txstart"]) is not None:
        # In UCSC's tables, the columns before the chromosome hold a bin and the transcript's id.
        return name
    before_place = [
        j
        for j in range(place[0])
        if not (table.is_counter(j) or j in place or _NO_ID.fullmatch(plain(table.header[j])))
    ]
    if before_place:
        return before_place[0]
    if name is None:
        raise ValueError(f"{table.name} has no column of gene ids or names, only {listing(table.header, limit=12)}.")
    return name


def _inner_parts(genes: pd.DataFrame, columns: Columns, inner: dict[str, int]) -> dict[str, np.ndarray]:
    """Return the coding sequence and the first exon of each row, as far as the table gives them."""
    on_minus = (genes["strand"] == "-").to_numpy()

    def of_first_exon(key: str) -> np.ndarray:
        # Exons are listed along the chromosome, so on the minus strand the first is listed last.
        lists = columns.text(inner[key]).str.strip(",")
        cells = np.where(on_minus, lists.str.replace(".*,", "", regex=True), lists.str.replace(",.*", "", regex=True))
        return pd.to_numeric(cells, errors="coerce").astype(float)

    parts = {}
    if "cds_start" in inner and "cds_end" in inner:
        start, end = (columns.positions(inner[key]).to_numpy() for key in ("cds_start", "cds_end"))
        # That of a non-coding transcript is empty.
        parts["cds_start"] = np.where(start < end, start, np.nan)
        parts["cds_end"] = np.where(start < end, end, np.nan)
    if "exon_starts" in inner and "exon_ends" in inner:
        parts["exon_start"] = of_first_exon("exon_starts")
        parts["exon_end"] = of_first_exon("exon_ends")
    elif "block_sizes" in inner:
        size = of_first_exon("block_sizes")
        parts["exon_start"] = np.where(on_minus, genes["End"] - size, genes["Start"])
        parts["exon_end"] = parts["exon_start"] + size
    return parts


def _rows(table: Table, place: list[int], key: int, name: int | None) -> pd.DataFrame:
    """Return the rows that have an id and coordinates, with one for each exon where a cell lists several."""
    strand = table.find(["strand"])
    transcript = table.find(["name"]) if table.find(["txstart"]) is not None else None
    inner = {}
    if plain(table.header[place[1]]) in ("txstart", "chromstart"):
        inner = {part: j for part, names in _INNER.items() if (j := table.find(names)) is not None}
    wanted = dict.fromkeys((key, name, strand, transcript, *place, *inner.values()))
    columns = table.read([j for j in wanted if j is not None])
    columns.cells.index = pd.Index(columns.text(key))

    # featureCounts lists a gene's exons in each cell.
    if columns.text(place[1]).str.contains(";").any():
        listed = [j for j in (*place, strand) if j is not None]
        split = columns.cells.apply(lambda cells: cells.str.split(";") if cells.name in listed else cells)
        columns.cells = split.explode(listed)
    start, end = map(columns.positions, place[1:])
    start -= not counts_from_zero(table.header, place[1])
    if len(invalid := start.index[(start < 0) | (start >= end)]):
        raise ValueError(f"In {table.name}, {listing(invalid.unique())} start at 0 or end before they start.")

    rows = pd.DataFrame(
        {
            "gene_id": start.index.where(start.index != "."),
            "gene": None if name is None else columns.text(name).array,
            "Chromosome": columns.text(place[0]).array,
            "Start": start.array,
            "End": end.array,
            "strand": None if strand is None else columns.text(strand).str.replace("\N{MINUS SIGN}", "-").array,
        }
    )
    rows = rows.assign(**_inner_parts(rows, columns, inner))
    if transcript is not None:
        rows["transcript_id"] = columns.text(transcript).array
    usable = rows.dropna(subset=["gene_id", *COLUMNS])
    if usable.empty:
        raise ValueError(f"None of the {len(rows):,} rows of {table.name} has both an id and coordinates.")
    if len(usable) < len(rows):
        logger.warning("%d rows of %s lack an id or coordinates.", len(rows) - len(usable), table.name)
    return usable


def read_gene_table(source: Source) -> pd.DataFrame:
    """Return a table's transcripts. Positions count from 1, except in BED and under pyranges' and UCSC's names."""
    table = _open(source)
    if (place := coordinate_columns(table.header)) is None:
        raise ValueError(
            f"{table.name} needs columns such as gene_id, chrom, start and end, but has "
            f"{listing(table.header, limit=12)}."
        )
    name = table.find(_NAMES)
    key = _id_column(table, place, name)
    rows = _rows(table, place, key, name)

    # Rows under one id may be the exons of a gene. A name, such as Y_RNA, is also shared by genes that lie apart.
    is_ucsc = plain(table.header[place[1]]) in ("txstart", "chromstart")
    lists_exons = not is_ucsc and any("exon" in plain(column) for column in table.header)
    max_gap = 0 if key == name and not lists_exons else MAX_INTRON
    if not (is_ucsc and (key == name or "transcript_id" in rows)):
        # Only UCSC's tables and BED files are known to have a row for each transcript.
        keys = ["gene_id", "gene", "Chromosome", "strand"]
        merged = rows.assign(locus=loci(rows, max_gap)).groupby([*keys, "locus"], dropna=False, sort=False).agg(EXTENT)
        rows = merged.reset_index().drop(columns="locus")
    return with_an_id_per_locus(rows, max_gap)
