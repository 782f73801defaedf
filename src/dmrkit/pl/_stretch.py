"""The stretch of the genome that a plot of a region shows, and what lies in it."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import build_of, genome_of, placed_var
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import COLUMNS, Genome, RegionLike, canonical, lettered, region_text
from dmrkit._genome.links import split_lists
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.checks import check_count
from dmrkit.get._tables import ranked
from dmrkit.pl import _style as style
from dmrkit.pl._curves import filling_view
from dmrkit.pl._stored import window

LEAST_FLANK = 1000


def _overlaps(table: pd.DataFrame, chromosome: object, start: int, end: int, build: str | None) -> Bools:
    """Say which rows overlap a stretch. Positions rule out nearly all, so few names have to be compared."""
    inside = ((table["Start"] < end) & (table["End"] > start)).to_numpy(bool, na_value=False, copy=True)
    names = lettered(pd.Series([chromosome, *table["Chromosome"].array[inside]]), build).map(canonical)
    inside[inside] = (names[1:] == names[0]).to_numpy(bool)
    return inside


class Stretch(NamedTuple):
    """A region with its flanks."""

    chosen: pd.Series
    """The region's own row."""
    start: int
    end: int
    build: str | None
    probes: pd.DataFrame
    """The rows of ``var`` that lie in it, in genome order."""
    columns: Ints
    """Their positions in ``var``."""
    x: Floats
    """Where they are drawn: a CpG at its 1-based position, and a tile at its middle."""
    limits: tuple[float, float]

    @classmethod
    def of(cls, adata: AnnData, result: Result, key: str, region: int | RegionLike | None, flank: int | None) -> Self:
        """Find a region by its id, its name or its place."""
        if result.has_regions and isinstance(region, int | np.integer) and region in result.regions.index:
            chosen = result.regions.loc[region]
        else:
            chosen = window(result, ranked(adata, result, key), region, genome_of(adata))
        fills = flank is None and "padj" in chosen
        if flank is None:
            flank = max(int(chosen["End"] - chosen["Start"]) // 2, LEAST_FLANK) if fills else 0
        check_count("flank", flank, 0)
        start, end = max(chosen["Start"] - flank, 0), chosen["End"] + flank

        var, build = placed_var(adata), build_of(adata)
        columns = np.flatnonzero(_overlaps(var, chosen["Chromosome"], start, end, build))
        if not len(columns):
            raise ValueError(f"No probe is left in {region_text(chosen['Chromosome'], start, end)}.")
        probes = var.iloc[columns[0] : columns[-1] + 1].iloc[columns - columns[0]]
        places = Genome.of(probes)
        x = (places.start + 1 + places.end) / 2
        margin = 0.01 * (end - start)
        limits = filling_view(x, chosen["Start"], chosen["End"]) if fills else (start - margin, end + margin)
        return cls(chosen, start, end, build, probes.iloc[places.columns], columns[places.columns], x, limits)

    @property
    def in_region(self) -> Ints:
        """The positions in ``var`` of the region's own probes."""
        chromosome, start, end = self.chosen[COLUMNS]
        return self.columns[_overlaps(self.probes, chromosome, start, end, self.build)]

    def within(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a table that overlap it."""
        return pd.DataFrame(table)[_overlaps(table, self.chosen["Chromosome"], self.start, self.end, self.build)]

    def hits(self, result: Result, alpha: float) -> pd.DataFrame:
        """Return the places of a result's hits in it."""
        if result.has_regions:
            return self.within(result.regions[[*COLUMNS, "padj"]]).query("padj < @alpha")
        return self.probes[COLUMNS][result.probes["padj"].to_numpy()[self.columns] < alpha]

    def genes(self, genes: pd.DataFrame | None) -> pd.DataFrame | None:
        """Return the genes in it: as given, or else as far as their probes reach."""
        if genes is None:
            if "gene" not in self.probes:
                return None
            links = split_lists(self.probes["gene"])
            genes = self.probes[COLUMNS].iloc[links["row"]].assign(gene=links["item"].array, strand="")
        extents = {"gene": "first", "Start": "min", "End": "max", "strand": "first"}
        near = self.within(genes)
        shown = near.reindex(columns=list(extents)).astype({"Start": float, "End": float, "strand": "str"})
        # One name may have several loci.
        loci = near.get("gene_id", near["gene"]).to_numpy()
        return style.with_symbols(shown.groupby(loci).agg(extents).reset_index(drop=True))

    def islands(self) -> pd.DataFrame | None:
        """Return the islands that the manifest names for its probes."""
        if "island_name" not in self.probes:
            return None
        names = pd.Series(self.probes["island_name"].dropna().unique().tolist(), dtype="str")
        named = names.str.extract(r"^(\w+):(\d+)-(\d+)$").dropna()
        return named.set_axis(COLUMNS, axis=1).astype({"Start": int, "End": int})
