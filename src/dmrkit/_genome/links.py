"""What a manifest says of a probe's genes and island, in one vocabulary for all makers.

Links are a table with a ``row`` (of probes or regions), a ``gene`` and the position of its ``part`` in ``PARTS``.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmrkit._genome.transcripts import PARTS
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.ids import in_one_piece
from dmrkit._utils.text import label

ENSEMBL = r"ENS[A-Z]*[GT]\d+"
UNKNOWN = len(PARTS)
GENE_PARTS = (*PARTS, "Unknown", "Intergenic")
ISLANDS = ("Island", "Shore", "Shelf", "OpenSea")
_SHORE, _SHELF = 2000, 4000
_SPELLINGS = ("tss200", "tss1500", "5utr", "1stexon|firstexon|exon1", r"body|exonbnd|exon\d+", "3utr")


def _as_arrow(column: pd.Series | pd.Index) -> pa.Array:
    return in_one_piece(pa.array(column.astype("str"), pa.large_string()))


def split_lists(column: pd.Series) -> pd.DataFrame:
    """Return each ``item`` of lists such as ``A;B``, with its ``row`` and its ``place`` in the list."""
    if pd.api.types.is_numeric_dtype(column):
        column = column.astype("category").cat.rename_categories(label)
    lists = pc.split_pattern(_as_arrow(column).fill_null(""), ";")
    row = pc.list_parent_indices(lists).to_numpy()
    item = pc.utf8_trim_whitespace(lists.flatten()).to_pandas()
    items = pd.DataFrame({"row": row, "place": np.arange(len(row)) - lists.offsets.to_numpy()[row], "item": item})
    return items[item != ""]


def join_lists(rows: Ints, items: pd.Series, n_rows: int) -> pd.Series:
    """Return the items of each row as ``A;B``, given sorted rows."""
    text = _as_arrow(items)
    lists = pa.LargeListArray.from_arrays(np.searchsorted(rows, np.arange(n_rows + 1)), text)
    return pc.binary_join(lists, pa.scalar(";", pa.large_string())).to_pandas().astype("str")


def prefer_symbols(genes: pd.Series, groups: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Leave the Ensembl ids out of the lists of genes that also have a symbol, and their parts out of ``groups``."""
    names = split_lists(genes)
    parts = split_lists(groups)
    unnamed = names["item"].str.match(ENSEMBL)
    left_out = names[unnamed & names["row"].isin(names["row"][~unnamed])]
    # Where the two lists differ in length, no part can be told to be one gene's.
    parallel = np.bincount(names["row"], minlength=len(genes)) == np.bincount(parts["row"], minlength=len(genes))

    def without(lists: pd.Series, items: pd.DataFrame, dropped: pd.DataFrame) -> pd.Series:
        keys = ["row", "place"]
        kept = items[~pd.MultiIndex.from_frame(items[keys]).isin(pd.MultiIndex.from_frame(dropped[keys]))]
        return join_lists(kept["row"].to_numpy(), kept["item"], len(lists)).set_axis(lists.index).replace("", None)

    return without(genes, names, left_out), without(groups, parts, left_out[parallel[left_out["row"]]])


def _part(name: str) -> int:
    bare = re.sub(r"[\W_]", "", name).lower()
    return next((part for part, pattern in enumerate(_SPELLINGS) if re.fullmatch(pattern, bare)), UNKNOWN)


def _beside(genes: pd.DataFrame, column: pd.Series) -> pd.Series:
    """Return the entries of the lists that run parallel to those of ``genes``."""
    return genes[["row", "place"]].merge(split_lists(column), how="left")["item"].set_axis(genes.index)


def listed_distances(table: pd.DataFrame) -> pd.DataFrame | None:
    """Return the ``tss_distance`` of each ``row`` to each ``gene``, as the Zhou lab's tables list them."""
    if not {"geneNames", "distToTSS"} <= set(table):
        return None
    genes = split_lists(table["geneNames"])
    distance = pd.to_numeric(_beside(genes, table["distToTSS"]), errors="coerce").astype(float)
    return pd.DataFrame({"row": genes["row"], "gene": genes["item"], "tss_distance": distance})


def listed_links(table: pd.DataFrame, column: str = "gene") -> pd.DataFrame:
    """Return the links of a manifest, whose ``column`` names the genes."""
    if "gene_group" not in table and column == "gene" and (listed := listed_distances(table)) is not None:
        distance = listed.pop("tss_distance")
        return listed.assign(part=np.select([distance >= 0, distance >= -200, distance < -200], [4, 0, 1], UNKNOWN))
    genes = split_lists(table[column]).rename(columns={"item": "gene"})
    groups = split_lists(table.get("gene_group", pd.Series("")))
    groups["part"] = groups.pop("item").astype("category").map(_part).astype(np.int64)
    # Where the two lists differ in length, as in EPIC v2's manifest, no part can be told to be one gene's.
    n_genes, n_groups = (np.bincount(items["row"], minlength=len(table)) for items in (genes, groups))
    best = np.full(len(table), UNKNOWN)
    np.minimum.at(best, groups["row"], groups["part"])
    links = genes.merge(groups, how="left")
    links["part"] = np.where((n_genes == n_groups)[links["row"]], links["part"].fillna(UNKNOWN), best[links["row"]])
    return links[["row", "gene", "part"]].astype({"part": np.int64})


def describe_links(links: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Return each row's ``gene`` list, the best part of each in ``gene_group``, and the best of all, ``gene_part``."""
    links = links.astype({"gene": "category"}).sort_values(["row", "part", "gene"]).drop_duplicates(["row", "gene"])
    rows, best = links["row"].to_numpy(), np.full(n_rows, UNKNOWN + 1)
    np.minimum.at(best, rows, links["part"])
    groups = pd.Series(pd.Categorical.from_codes(links["part"], GENE_PARTS))
    return pd.DataFrame(
        {
            "gene": join_lists(rows, links["gene"], n_rows),
            "gene_group": join_lists(rows, groups, n_rows),
            "gene_part": pd.Categorical.from_codes(best, GENE_PARTS),
        }
    )


def listed_islands(table: pd.DataFrame) -> pd.Categorical | None:
    """Return a manifest's island relations, without the side of shores and shelves."""
    column = next((table[name] for name in ("island_relation", "CGIposition") if name in table), None)
    if column is None:
        return None
    names = column.astype("str").str.lower()
    codes = np.select([names.str.contains(name.lower(), na=False) for name in ISLANDS[:3]], [0, 1, 2], 3)
    # Manifests leave the open sea blank, but a probe that they do not place is nowhere.
    unplaced = table["Start"].isna() if "Start" in table else False
    return pd.Categorical.from_codes(np.where(names.isna() & unplaced, -1, codes), ISLANDS)


def islands_at(distance: Floats) -> pd.Categorical:
    """Return the island relation at each distance from the nearest island."""
    return pd.Categorical.from_codes(np.searchsorted([0, _SHORE, _SHELF], distance), ISLANDS)
