"""The rows and the header of GTF and GFF3 files."""

import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from dmrkit._genome.builds import builds_in
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._utils.text import listing
from dmrkit.io._table.streams import line_blocks

SUFFIXES = {".gtf", ".gff", ".gff3"}
_PIECES = r"exon|CDS|.*_codon.*|.*UTR"
_MAX_DEPTH = 10
# The columns before the attributes.
_N_FIELDS = 8
# RefSeq names the human chromosomes by accession.
_ACCESSIONS = {f"NC_{n:06}": f"chr{name}" for n, name in [*enumerate([*range(1, 23), "X", "Y"], 1), (12920, "M")]}


def _head(path: Path) -> str:
    return next(line_blocks(path), b"")[: 2**20].decode("utf-8-sig", "replace")


def header_build(path: Path) -> str | None:
    """Return the build that the header names. GENCODE's lifted files name their origin too."""
    lines = re.findall(r"(?m)^#[#!]? ?(genome-build|genome-version|description):?[ \t]+(.*\S)", _head(path))
    known = {build for _, text in lines for build in builds_in(text.rpartition("mapped to")[2])}
    if known:
        return known.pop() if len(known) == 1 else None
    return next((text.split()[-1] for key, text in lines if key == "genome-build"), None)


def read_features(path: Path) -> pd.DataFrame:
    """Return the rows, with a column for each attribute. The attributes' form tells GFF3 from GTF."""
    import pyranges1  # noqa: PLC0415 (_genome.ranges has to import it first)

    read = pyranges1.read_gff3 if re.search(r"[\t;](ID|Parent)=", _head(path)) else pyranges1.read_gtf
    try:
        rows = pd.DataFrame(read(path))
    except (ValueError, TypeError, LookupError, EOFError, OSError) as error:
        raise ValueError(f"{path} is empty, cut short or not a GTF or GFF3 file: {error}") from error
    if len(rows) and rows.iloc[-1, _N_FIELDS:].isna().all():
        raise ValueError(f"The last row of {path} has no attributes. It is cut short, or not a GTF or GFF3 file.")
    return rows


def _first_of(rows: pd.DataFrame, *names: str) -> pd.Series:
    """Return the first of these attributes that each row has, without percent-escapes."""
    values = rows[names[0]]
    for name in names[1:]:
        values = values.fillna(rows[name])
    escaped = values.str.contains("%", regex=False)
    return values.mask(escaped, values[escaped].map(unquote))


def _follow_parents(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return a GFF3's genes, transcripts and their pieces, each with the ids that a GTF would give it."""
    text = ["Feature", "ID", "Parent", "gene_id", "geneID", "gene_name", "Name", "gene"]
    rows = features.reindex(columns=[*COLUMNS, "Strand", *text]).astype(dict.fromkeys(text, "str"))
    # An exon may belong to several transcripts.
    rows = rows.assign(Parent=rows["Parent"].str.split(",")).explode("Parent", ignore_index=True)
    rows = rows.astype({"Parent": "str"})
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
    return rows[[*COLUMNS, "Strand"]].assign(
        Feature=rows["Feature"].where(piece, "transcript"),
        gene_id=ids.where(top.isin(genes)),
        gene_name=names,
        transcript_id=rows["Parent"].where(piece, rows["ID"]),
    )


def as_gtf(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows of either format with a GTF's attributes, and with names in place of RefSeq's accessions."""
    linked = "Parent" in features or ("ID" in features and "transcript_id" not in features)
    rows = _follow_parents(features, name) if linked else features
    chromosomes = rows["Chromosome"].astype("category")
    return rows.assign(Chromosome=chromosomes.map(lambda each: _ACCESSIONS.get(str(each).partition(".")[0], each)))
