"""Genes from a GTF, a GFF3 or a table, as the transcripts of ``_genome.transcripts``, and CpG islands."""

import numpy as np
import pandas as pd

from dmrkit._genome.builds import builds_in, check_build_in_name, check_same_build, required_build
from dmrkit._genome.coordinates import COLUMNS, as_regions, canonical, lettered
from dmrkit._genome.overlaps import check_comparable
from dmrkit._genome.transcripts import EXTENT, direction_of
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._annotation.bed import read_bed
from dmrkit.io._annotation.gene_tables import read_gene_table
from dmrkit.io._annotation.gff import SUFFIXES, header_build, transcripts_of
from dmrkit.io._annotation.gff_rows import read_features
from dmrkit.io._table.tables import File, Source, path_of


def _build(source: Source, genome: str | None, count: int, what: str, declared: str | None = None) -> str:
    """Return the build that the user, the table, the file's name or its header gives. They must agree."""
    if isinstance(source, pd.DataFrame):
        name, own = "The DataFrame", source.attrs.get("genome")
    else:
        name, named = str(path_of(source)), builds_in(path_of(source).name)
        own = named[0] if len(set(named)) == 1 else None
        # Two names that are both unknown here, such as hs1 and T2T-CHM13v2.0, may mean one build.
        if declared and (not genome or builds_in(f"{declared} {required_build(genome)}")):
            check_build_in_name(declared, name)
            own, name = declared, f"To judge by its header, {name}"
    if not (genome or own):
        raise ValueError(f"Say which build the positions of the {what} are in, such as genome='hg19' or genome='hg38'.")
    check_same_build(genome, own, f"{name}, with {count:,} {what},")
    return required_build(genome or own)


def read_genes(source: Source, genome: str | None) -> pd.DataFrame:
    """Return transcripts, with their build in ``attrs["genome"]``."""
    declared = None
    if isinstance(source, pd.DataFrame) and {"Feature", *COLUMNS} <= set(source):
        genes = transcripts_of(source, "The DataFrame of genes")
    elif not isinstance(source, pd.DataFrame) and SUFFIXES & set(map(str.lower, path_of(source).suffixes[-2:])):
        genes = transcripts_of(read_features(path_of(source)), str(source))
        declared = header_build(path_of(source))
    else:
        genes = read_gene_table(source)
    genes = genes.astype(dict.fromkeys(["gene_id", "gene", "Chromosome"], "str")).reset_index(drop=True)
    genes["strand"] = pd.Series(direction_of(genes)).map({1: "+", -1: "-"}).astype("str")
    genes.attrs = {"genome": _build(source, genome, genes["gene_id"].nunique(), "genes", declared)}
    genes["Chromosome"] = lettered(genes["Chromosome"], genes.attrs["genome"]).astype("str")
    return genes


def genes_for_probes(
    source: Source, var: pd.DataFrame, build: str | None, *, genome: str | None, ids: pd.Index | None = None
) -> pd.DataFrame:
    """Read genes on ``genome``, and raise unless they can be compared with the probes ``var`` on ``build``.

    Return their transcripts or, with ``ids``, the place of each of those genes.
    """
    transcripts = read_genes(source, genome)
    genes = transcripts.drop_duplicates("gene_id") if ids is None else place_genes(ids, transcripts)
    check_comparable(var, build, genes, transcripts.attrs["genome"], "genes")
    return transcripts if ids is None else genes


def features_for_probes(
    source: File | pd.DataFrame, var: pd.DataFrame, build: str | None, genome: str | None, what: str = "islands"
) -> pd.DataFrame:
    """Read named intervals on ``genome``, and raise unless they fit the probes ``var`` on ``build``."""
    features = as_regions(source if isinstance(source, pd.DataFrame) else read_bed(path_of(source)))
    features.attrs["genome"] = _build(source, genome, len(features), what)
    check_comparable(var, build, features, features.attrs["genome"], what)
    return features


def _unversioned(ids: pd.Index) -> pd.Index:
    return ids.astype("str").str.replace(r"^(ENS[A-Z]*G\d+)\.\d+(_\d+)?", r"\1", regex=True)


def place_genes(ids: pd.Index, transcripts: pd.DataFrame) -> pd.DataFrame:
    """Return the extent, strand and name of each gene, found by its id without a version or else by its name."""
    if "transcript_id" in transcripts and ids.isin(transcripts["transcript_id"]).mean() > 0.5:
        # Expression by transcript, with one of UCSC's tables.
        transcripts = transcripts.assign(gene_id=transcripts["transcript_id"])
    # A gene of the pseudoautosomal regions counts as X's, and one on a patch as its chromosome's.
    names = transcripts["Chromosome"].astype("category").map(canonical).astype("str")
    ranked = transcripts.assign(rank=2 * (names.str.len() > 2) + (names == "Y")).sort_values("rank", kind="stable")
    spans = ranked.groupby(["gene_id", "Chromosome"], sort=False).agg(
        EXTENT | dict.fromkeys(["strand", "gene", "rank"], "first")
    )
    spans = spans.reset_index()
    rows = np.full(len(ids), -1)
    for keys in (_unversioned(pd.Index(spans["gene_id"])), pd.Index(spans["gene"])):
        best = np.flatnonzero(spans["rank"] == spans["rank"].groupby(keys).transform("min"))
        single = best[~keys[best].duplicated(keep=False)]
        rows = np.where(rows < 0, np.append(single, -1)[keys[single].get_indexer(_unversioned(ids))], rows)
    if (n_found := int((rows >= 0).sum())) < min(len(ids), len(spans)) / 2:
        raise ValueError(
            f"Only {n_found:,} of the {len(ids):,} genes with expression are among the {len(spans):,} with "
            f"coordinates. The first have ids such as {listing(ids[rows < 0][:3])}; the second have "
            f"{listing(spans['gene_id'][:2])}, named {listing(spans['gene'][:2])}."
        )
    if n_found < len(ids):
        logger.warning("%d genes have no coordinates: %s.", len(ids) - n_found, listing(ids[rows < 0]))
    whole = np.int64 if n_found == len(ids) else "Int64"
    types = {"Chromosome": "category", "Start": whole, "End": whole, "strand": "category", "gene": "str"}
    placed = spans[list(types)].reindex(rows).set_axis(ids).astype(types)
    placed.attrs = {}
    return placed
