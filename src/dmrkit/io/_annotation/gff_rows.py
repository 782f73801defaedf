"""The rows of GTF and GFF3 files, with the attributes that name and link genes.

pyranges' readers take ``#`` for a comment and ``;`` for a separator even inside a value, and keep every attribute.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmrkit.io._table.streams import line_blocks

_GTF_KEYS = ("gene_id", "transcript_id", "gene_name", "gene")
_GFF3_KEYS = ("ID", "Parent", "Derives_from", "gene_id", "geneID", "gene_name", "Name", "gene")
_N_FIELDS = 9
_NOT_ROWS = r"^(#|(track|browser) |\s*$)"
_SEQUENCES = re.compile(rb"\n(##FASTA|>)")


def _rows(path: Path) -> Iterator[pa.Array]:
    """Yield the fields of some rows at a time, up to the sequences that may end a GFF3 file."""
    for block in line_blocks(path):
        sequences = _SEQUENCES.search(b"\n" + block)
        text = block[: sequences.start() if sequences else None].decode("utf-8-sig", "replace")
        lines = pa.array(text.replace("\r", "\n").split("\n"), pa.string())
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, _NOT_ROWS)))
        fields = pc.split_pattern(lines, "\t", max_splits=_N_FIELDS - 1)
        short = lines.filter(pc.less(pc.list_value_length(fields), _N_FIELDS))
        if len(short):
            raise ValueError(
                f"{path} is cut short or not a GTF or GFF3 file: its row {short[0].as_py()[:80]!r} does not have "
                f"{_N_FIELDS} columns with tabs between them."
            )
        if len(lines):
            yield fields
        if sequences:
            return


def _attribute(attributes: pa.Array, pattern: str) -> pd.Series:
    """Return the group ``value`` of the first attribute of each row that has this form. An empty one is missing."""
    found = pc.extract_regex(attributes, rf"(?:^|;)\s*{pattern}")
    values = pc.utf8_trim_whitespace(pc.struct_field(found, "value"))
    return pc.if_else(pc.equal(values, ""), None, values).to_pandas().astype("str")


def _gff3_attributes(attributes: pa.Array) -> dict[str, pd.Series]:
    return {key: _attribute(attributes, f"{key}=(?P<value>[^;]*)") for key in _GFF3_KEYS}


def _gtf_attributes(attributes: pa.Array) -> dict[str, pd.Series]:
    found = {key: _attribute(attributes, f'{key} +"(?P<value>[^"]*)"') for key in _GTF_KEYS}
    if found["gene_id"].notna().all():
        return found
    # Some programs leave ids unquoted. Quoted text is taken out first, since it may look like any attribute.
    bare = pc.replace_substring_regex(attributes, '"[^"]*"', '""')
    return {key: found[key].fillna(_attribute(bare, f'{key} +(?P<value>[^";#]*)')) for key in _GTF_KEYS}


def _positions(cells: pa.Array, path: Path) -> pd.Series:
    try:
        # R writes 100000 as 1e+05.
        return pc.utf8_trim_whitespace(cells).cast(pa.float64()).cast(pa.int64()).to_pandas()
    except pa.ArrowInvalid as error:
        raise ValueError(f"The starts and ends of {path} must be whole numbers: {error}") from error


def read_features(path: Path) -> pd.DataFrame:
    """Return the rows with pyranges' columns. The attributes' form tells GFF3 from GTF."""
    parts = []
    is_gff3 = None
    for fields in _rows(path):
        chromosome, feature, first, last, strand, attributes = (pc.list_element(fields, j) for j in (0, 2, 3, 4, 6, 8))
        if is_gff3 is None:
            is_gff3 = pc.any(pc.match_substring_regex(attributes, r"^\s*\w+=")).as_py()
        columns = {
            "Chromosome": chromosome.to_pandas(),
            "Start": _positions(first, path) - 1,
            "End": _positions(last, path),
            "Strand": strand.to_pandas(),
            "Feature": feature.to_pandas(),
        }
        parts.append(pd.DataFrame(columns | (_gff3_attributes if is_gff3 else _gtf_attributes)(attributes)))
    if not parts:
        raise ValueError(f"{path} is empty: it has no rows of a GTF or GFF3 file.")

    last_attributes = attributes[-1].as_py()
    if not last_attributes.strip() or (not is_gff3 and last_attributes.count('"') % 2):
        raise ValueError(f"The last row of {path} ends before its attributes do. The file is cut short.")
    return pd.concat(parts, ignore_index=True).astype(dict.fromkeys(["Chromosome", "Strand", "Feature"], "category"))
