"""The geometry of genes: where transcription starts, and the parts that Illumina's manifests name.

Transcripts are a table with ``gene_id``, ``gene``, the pyranges columns and ``strand``. Where their source
gives them, they also have ``exon_start`` and ``exon_end`` of their first exon, and ``cds_start`` and ``cds_end``.
"""

import numpy as np
import pandas as pd

from dmrkit._genome.overlaps import nearest, overlapping
from dmrkit._kernels.jit import Floats, Ints

PARTS = ("TSS200", "TSS1500", "5'UTR", "1stExon", "Body", "3'UTR")
"""Where several apply, the first is reported."""
EXTENT = {"Start": "min", "End": "max"}
MAX_INTRON = 2_000_000
"""The longest human introns have a little over a million bases."""


def direction_of(genes: pd.DataFrame) -> Floats:
    """Return 1 for the plus strand, -1 for the minus strand, and NaN where it is unknown."""
    strand = genes.get("strand", genes.get("Strand", pd.Series("", genes.index)))
    signs = {"+": 1, "1": 1, "1.0": 1, "-": -1, "-1": -1, "-1.0": -1}
    return strand.astype("str").map(signs).to_numpy(float, na_value=np.nan)


def loci(rows: pd.DataFrame, max_gap: int) -> Ints:
    """Label rows by locus: those of one ``gene_id`` and strand that are at most ``max_gap`` apart share a label."""
    gene = rows.groupby(["gene_id", "Chromosome", "strand"], dropna=False, observed=True, sort=False).ngroup()
    order = np.lexsort((rows["Start"], gene))
    ordered = rows[["Start", "End"]].assign(gene=gene).iloc[order]
    end_so_far = ordered.groupby("gene")["End"].cummax().shift()
    begins = (ordered["gene"].diff() != 0) | (ordered["Start"] - end_so_far > max_gap)
    labels = np.empty(len(rows), np.int64)
    labels[order] = begins.cumsum()
    return labels


def with_an_id_per_locus(transcripts: pd.DataFrame, max_gap: int) -> pd.DataFrame:
    """Return transcripts in which the genes that share an id on one chromosome have ids such as ``Y_RNA@1001``."""
    ids = transcripts["gene_id"].astype("str")
    locus = pd.Series(loci(transcripts, max_gap), transcripts.index)
    shares_id = locus.groupby([ids, transcripts["Chromosome"]], observed=True).transform("nunique") > 1
    first_base = transcripts["Start"].groupby(locus).transform("min").astype(np.int64) + 1
    return transcripts.assign(
        gene_id=ids.mask(shares_id, ids + "@" + first_base.astype("str")),
        gene=transcripts["gene"].astype("str").fillna(ids),
    )


def start_sites(genes: pd.DataFrame) -> Floats:
    """Return the 0-based position of each first transcribed base; NaN without a strand."""
    sign, (start, end) = direction_of(genes), genes[["Start", "End"]].to_numpy(float, na_value=np.nan).T
    return np.select([sign > 0, sign < 0], [start, end - 1], np.nan)


def from_site(start: Floats, end: Floats, site: Floats, sign: Floats) -> Floats:
    """Return how far intervals lie downstream of start sites: negative if upstream, 0 if they cover them."""
    return (np.clip(site, start, end - 1) - site) * sign + 0.0


def _parts(transcripts: pd.DataFrame) -> pd.DataFrame:
    """Return an interval for each part of each transcript; those that it lacks are empty."""
    names = ["Start", "End", "exon_start", "exon_end", "cds_start", "cds_end"]
    start, end, *inner = transcripts.reindex(columns=names).to_numpy(float, na_value=np.nan).T
    (exon, cds), sign = (inner[:2], inner[2:]), direction_of(transcripts)

    def stranded(plus: tuple[Floats, Floats], minus: tuple[Floats, Floats]) -> Floats:
        return np.select([sign > 0, sign < 0], [np.array(plus), np.array(minus)], np.nan)

    spans = [
        stranded((start - 200, start), (end, end + 200)),
        stranded((start - 1500, start - 200), (end + 200, end + 1500)),
        stranded((start, cds[0]), (cds[1], end)),
        np.array(exon),
        np.where(np.isnan(cds[0] * sign), [start, end], cds),
        stranded((cds[1], end), (start, cds[0])),
    ]
    shared = transcripts[["Chromosome", "gene"]]
    parts = [shared.assign(Start=low, End=high, part=part) for part, (low, high) in enumerate(spans)]
    return pd.concat(parts, ignore_index=True).dropna().drop_duplicates()


def overlapped_parts(intervals: pd.DataFrame, transcripts: pd.DataFrame) -> pd.DataFrame:
    """Return the ``gene`` and ``part`` of everything that each ``row`` of ``intervals`` overlaps."""
    parts = _parts(transcripts)
    row, part = overlapping(intervals, parts)
    return parts[["gene", "part"]].astype({"gene": "category"}).iloc[part].assign(row=row).reset_index(drop=True)


def nearest_starts(intervals: pd.DataFrame, transcripts: pd.DataFrame) -> pd.DataFrame:
    """Return ``nearest_gene`` and ``tss_distance`` for each row of ``intervals``."""
    site = start_sites(transcripts)
    sites = transcripts[["Chromosome", "gene"]].assign(Start=site, End=site + 1, sign=direction_of(transcripts))
    sites = sites.sort_values("gene").drop_duplicates(["Chromosome", "Start"]).reset_index(drop=True)
    found = sites.reindex(nearest(intervals, sites)[0]).reset_index(drop=True)
    start, end = intervals[["Start", "End"]].to_numpy(float, na_value=np.nan).T
    distance = from_site(start, end, found["Start"].to_numpy(), found["sign"].to_numpy())
    return pd.DataFrame({"nearest_gene": found["gene"].fillna(""), "tss_distance": distance})
