"""Gene sets, from a GMT file or by the name of a collection."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from dmrkit._genome.builds import is_mouse
from dmrkit._utils.checks import check_unique
from dmrkit._utils.text import label
from dmrkit.io import _download
from dmrkit.io._table.streams import decode, line_blocks
from dmrkit.io._table.tables import File

type GeneSets = File | Mapping[str, Iterable[object]]

MSIGDB = "https://data.broadinstitute.org/gsea-msigdb/msigdb/release"
_COLLECTIONS = {
    "go": "c5.go.bp",
    "go_bp": "c5.go.bp",
    "go_cc": "c5.go.cc",
    "go_mf": "c5.go.mf",
    "kegg": "c2.cp.kegg_legacy",
}


def _read_gmt(path: Path) -> list[list[str]]:
    lines = "".join(decode(block, path) for block in line_blocks(path)).splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        cells = [cell.strip(' "') for cell in line.split("\t")]
        if not any(cells) or cells[0].startswith("#"):
            continue
        if len(cells) < 2 or not cells[0]:
            raise ValueError(
                f"Line {number} of {path} is {line[:60]!r}. A GMT file has a set's id, its description and its genes "
                "on each line, separated by tabs."
            )
        rows.append(cells)
    return rows


def _collection(name: str, build: str | None) -> str:
    """Return the address of one of MSigDB's collections, for mouse genes or else for human ones."""
    collection, species = _COLLECTIONS[name], "Hs"
    if is_mouse(build):
        if name == "kegg":
            raise ValueError("MSigDB has KEGG's pathways for human genes only. Pass a GMT file for the mouse.")
        collection, species = collection.replace("c5", "m5"), "Mm"
    return f"{MSIGDB}/2023.2.{species}/{collection}.v2023.2.{species}.symbols.gmt"


def is_collection(source: GeneSets) -> bool:
    """Say whether gene sets are given by the name of a collection."""
    return isinstance(source, str) and source.lower() in _COLLECTIONS


def read_gene_sets(source: GeneSets, build: str | None = None) -> tuple[pd.Series, pd.DataFrame]:
    """Return each set's name by its id, and the pairs of a ``set``, by its position, and a ``gene``."""
    if isinstance(source, Mapping):
        if any(isinstance(genes, str) for genes in source.values()):
            raise TypeError("Each value of gene_sets must be a list of genes, not one string.")
        rows = [[str(term), "", *map(label, genes)] for term, genes in source.items()]
    elif is_collection(source):
        rows = _read_gmt(
            _download.fetch(_collection(str(source).lower(), build), instead="pass the path of any GMT file")
        )
    else:
        rows = _read_gmt(Path(source).expanduser())
    pairs = [(position, gene) for position, row in enumerate(rows) for gene in dict.fromkeys(row[2:]) if gene]
    if not pairs:
        raise ValueError(f"There are no genes in the {len(rows):,} gene sets that were given.")
    # MSigDB has a link in place of a description.
    names = [term if text.lower() in ("", "na") or "://" in text else text for term, text, *_ in rows]
    ids = pd.Index([row[0] for row in rows], dtype="str")
    check_unique(ids, "The ids of gene sets")
    return pd.Series(names, ids, dtype="str"), pd.DataFrame(pairs, columns=["set", "gene"])
