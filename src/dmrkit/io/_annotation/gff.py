"""From the rows of GTF and GFF3 files to transcripts, and the build that their header names."""

import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from dmrkit._genome.builds import builds_in, without_accession
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._genome.transcripts import EXTENT, MAX_INTRON, with_an_id_per_locus
from dmrkit._utils.text import listing
from dmrkit.io._table.streams import line_blocks

SUFFIXES = {".gtf", ".gff", ".gff3"}
_PIECES = r"exon|CDS|.*_codon.*|.*UTR"
_TRANSCRIPTS = r".*RNA|.*transcript|.*gene_segment"
_PROTEINS = ["protein", "polypeptide"]
_MAX_DEPTH = 10


def _head(path: Path) -> str:
    return next(line_blocks(path), b"")[: 2**20].decode("utf-8-sig", "replace")


def header_build(path: Path) -> str | None:
    """Return the build that the header names. GENCODE's lifted files name their origin too."""
    lines = re.findall(r"(?m)^#[#!]? ?(genome-build|genome-version|description):?[ \t]+(.*\S)", _head(path))
    known = {build for _, text in lines for build in builds_in(text.rpartition("mapped to")[2])}
    if known:
        return known.pop() if len(known) == 1 else None
    return next((text.split()[-1] for key, text in lines if key == "genome-build"), None)


def _first_of(rows: pd.DataFrame, *names: str) -> pd.Series:
    """Return the first of these attributes that each row has, without percent-escapes."""
    values = rows[names[0]]
    for name in names[1:]:
        values = values.fillna(rows[name])
    escaped = values.str.contains("%", regex=False)
    return values.mask(escaped, values[escaped].map(unquote))


def _without_proteins(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop proteins, which TAIR and FlyBase list beside transcripts. Their coding pieces go to the transcript."""
    is_protein = rows["Feature"].isin(_PROTEINS)
    proteins = rows[is_protein].dropna(subset="ID").drop_duplicates("ID").set_index("ID")
    of_protein = rows["Parent"].isin(proteins.index)
    transcript = rows["Parent"].map(proteins["Derives_from"].fillna(proteins["Parent"])).astype("str")
    rows = rows.assign(Parent=rows["Parent"].mask(of_protein, transcript))
    return rows[~is_protein & ~(of_protein & transcript.isna())]


def _follow_parents(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return a GFF3's genes, transcripts and their pieces, each with the ids that a GTF would give it."""
    text = ["Feature", "ID", "Parent", "Derives_from", "gene_id", "geneID", "gene_name", "Name", "gene"]
    rows = features.reindex(columns=[*COLUMNS, "Strand", *text]).astype(dict.fromkeys(text, "str"))
    # An exon may belong to several transcripts.
    rows = rows.assign(Parent=rows["Parent"].str.strip(",").str.split(",")).explode("Parent", ignore_index=True)
    rows = _without_proteins(rows.astype({"Parent": "str"}))
    piece = rows["Feature"].str.fullmatch(_PIECES)
    owners = rows[~piece].dropna(subset="ID").drop_duplicates("ID").set_index("ID", drop=False)
    top = rows["Parent"].fillna(rows["ID"])
    for _ in range(_MAX_DEPTH):
        if (above := top.map(owners["Parent"]).astype("str")).isna().all():
            break
        top = above.fillna(top)
    else:
        raise ValueError(f"In {name}, the parents of {listing(top[above.notna()].unique())} run in a circle.")
    # Ensembl and RefSeq put the kind of feature before its id.
    owners["ID"] = owners["ID"].str.replace(r"^gene[:-]", "", regex=True)
    ids = top.map(_first_of(owners, "gene_id", "geneID", "ID")).astype("str").fillna(_first_of(rows, "gene_id"))
    names = top.map(_first_of(owners, "gene_name", "gene", "Name")).astype("str").fillna(_first_of(rows, "gene_name"))
    if len(lost := top[piece & ids.isna()].dropna()):
        raise ValueError(f"{name} names {listing(lost.unique())} as a Parent, but has no row with that ID.")
    # Chromosomes, alignments and enhancers have no parent either.
    genes = top[piece | rows["Feature"].str.endswith("gene") | rows["gene_id"].notna()].dropna().unique()
    # Introns and binding sites have a gene above them too.
    is_transcript = rows["Feature"].str.fullmatch(_TRANSCRIPTS) | rows["ID"].isin(rows["Parent"][piece].dropna())
    kind = pd.Series("other", rows.index).mask(is_transcript, "transcript").mask(rows["Parent"].isna(), "gene")
    return rows[[*COLUMNS, "Strand"]].assign(
        Feature=rows["Feature"].where(piece, kind),
        gene_id=ids.where(top.isin(genes)),
        gene_name=names,
        transcript_id=rows["Parent"].where(piece, rows["ID"]),
    )


def _as_gtf(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows of genes in either format, with a GTF's attributes, and names in place of RefSeq's accessions."""
    linked = "Parent" in features or ("ID" in features and "transcript_id" not in features)
    rows = _follow_parents(features, name) if linked else features
    rows = rows.reindex(columns=[*COLUMNS, "Strand", "Feature", "gene_id", "gene_name", "gene", "transcript_id"])
    rows = rows[rows["gene_id"].notna()].reset_index(drop=True)
    return rows.assign(
        Chromosome=rows["Chromosome"].astype("category").map(lambda each: without_accession(str(each))),
        gene=rows["gene_name"].astype("str").fillna(rows["gene"].astype("str")),
    )


def _add_inner_parts(table: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Add the first exon and the coding sequence. A file that was cut to a window may lack the exons at either end."""
    exons = rows[rows["Feature"] == "exon"]
    along_strand = exons["Start"].where(exons["Strand"] != "-", -exons["End"])
    first = exons.loc[along_strand.groupby(exons["transcript"]).idxmin()].set_index("transcript").reindex(table.index)
    at_start = (first["End"] == table["End"]).where(table["strand"] == "-", first["Start"] == table["Start"])
    table["exon_start"] = first["Start"].where(at_start)
    table["exon_end"] = first["End"].where(at_start)

    listed = exons.groupby("transcript").agg(EXTENT).reindex(table.index)
    coding = rows[rows["Feature"].isin(["CDS", "stop_codon"])].groupby("transcript").agg(EXTENT).reindex(table.index)
    for side in ("Start", "End"):
        # Where the outermost exon that is left codes up to its edge, nothing shows that a UTR lies beyond it.
        table[f"cds_{side.lower()}"] = coding[side].mask(coding[side] == listed[side], table[side])


def transcripts_of(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the transcripts of a GTF's or a GFF3's rows. A gene that lists none is one transcript."""
    rows = _as_gtf(pd.DataFrame(features), name)
    keys = ["Chromosome", "Strand", "gene_id", "transcript_id"]
    rows["transcript"] = rows.groupby(keys, dropna=False, observed=True, sort=False).ngroup()

    spanning = rows["Feature"].isin(["exon", "transcript", "mRNA"])
    # A gene's own row counts if it has nothing below it, or exons with no transcript in between.
    is_bare = ~rows["gene_id"].isin(rows["gene_id"][spanning].unique())
    is_parent = rows["transcript"].isin(rows["transcript"][spanning].unique())
    spanning |= (rows["Feature"] == "gene") & (is_bare | is_parent)
    if not spanning.any():
        raise ValueError(f"{name} has no gene, transcript or exon with a gene_id among its {len(features):,} rows.")
    if len(invalid := rows["gene_id"][~rows["Start"].between(0, rows["End"], inclusive="left")]):
        raise ValueError(f"In {name}, parts of {listing(invalid.unique())} start at 0 or end before they start.")

    table = rows[spanning].groupby("transcript").agg(dict.fromkeys(keys[:3], "first") | EXTENT)
    table = table.rename(columns={"Strand": "strand"})
    table["gene"] = table["gene_id"].map(rows.groupby("gene_id", observed=True)["gene"].first())
    _add_inner_parts(table, rows)
    return with_an_id_per_locus(table, MAX_INTRON)
