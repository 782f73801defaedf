"""The report's still figures: those in the page, and those that are saved for a paper."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmrkit._core.container import Data, placed_var
from dmrkit._core.hits import region_members
from dmrkit._core.results import Result
from dmrkit._utils.files import replacing
from dmrkit.io._summaries import COHORT_ESTIMATES
from dmrkit.pl._enrichment import enrichment
from dmrkit.pl._forest import forest
from dmrkit.pl._manhattan import manhattan
from dmrkit.pl._overlap import overlap
from dmrkit.pl._qq import qq
from dmrkit.pl._rda_biplot import rda_biplot
from dmrkit.pl._region import region
from dmrkit.pl._report.packing import as_address

_DPI, _PRINT_DPI = 110, 300
# Regions are saved for so many results, and a QQ plot needs so many of them.
_MOST_DETAILED, _FEWEST_FOR_QQ = 4, 10

type Draw = Callable[..., object]
"""Draws on the Axes that it gets as ``ax``."""


class Image(NamedTuple):
    """A figure in the page."""

    description: str
    width: int
    source: str


def _laid_out(draw: Draw, size: tuple[float, float]) -> Figure:
    figure = Figure(size, layout="constrained")
    ax: Axes = figure.subplots()
    draw(ax=ax)
    # Each saving would lay the figure out again, and draw it twice to do so.
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    return figure


@dataclass(frozen=True)
class Figures:
    """Draws a study's figures, and saves them if there is a ``folder``."""

    data: Data
    adata: AnnData
    mod: str | None
    alpha: float
    folder: Path | None

    def _save(self, name: str | None, figure: Figure) -> None:
        if self.folder is not None and name is not None:
            with replacing(self.folder / f"{name}.pdf") as temporary:
                figure.savefig(temporary, dpi=_PRINT_DPI)

    def embed(self, name: str | None, description: str, draw: Draw, size: tuple[float, float]) -> Image:
        """Return a figure for the page. With a ``name``, it is saved too."""
        figure = _laid_out(draw, size)
        self._save(name, figure)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
        return Image(description, round(80 * size[0]), as_address(buffer.getvalue()))

    def _best(self, result: Result, n: int) -> pd.DataFrame:
        """Return the best hits that still have probes. Of RDA, the best region counts also if it is no hit."""
        tests = result.tests.dropna(subset="padj")
        if result.has_regions:
            tests = tests[tests.index.isin(result.regions.index[region_members(result)[0]])]
        n_hits = (tests["padj"] < self.alpha).sum() or result.tool == "rda_region"
        return tests.nlargest(min(n, int(n_hits)), "neg_log10_p")

    def closer_looks(self, key: str, result: Result, n_top: int) -> list[Image]:
        """Return the plots that only some results have: RDA's biplots, and the cohorts of a meta-analysis."""
        images = []
        if result.tool == "rda_region":
            for rank, index in enumerate(self._best(result, n_top).index, 1):
                draw = partial(rda_biplot, self.data, key, region=int(index), mod=self.mod)
                images.append(self.embed(f"{key}_biplot_{rank}", f"RDA biplot of region {rank}", draw, (7, 5.5)))
        if result.tool == "meta" and COHORT_ESTIMATES in self.adata.varm:
            size = 7, 2.1 + 0.3 * len(result.params["cohorts"])
            for rank, probe in enumerate(self._best(result, n_top).index, 1):
                draw = partial(forest, self.adata, probe)
                images.append(self.embed(f"{key}_forest_{rank}", f"Each cohort's effect at {probe}", draw, size))
        return images

    def save_for_paper(
        self,
        results: Mapping[str, Result],
        enriched: Mapping[str, list[str]],
        n_top: int,
        genes: pd.DataFrame | None,
    ) -> None:
        """Save as still figures what the page draws itself."""
        if self.folder is None:
            return

        def save(name: str, plot: Draw, key: object, size: tuple[float, float], **options: object) -> None:
            self._save(name, _laid_out(partial(plot, self.data, key, alpha=self.alpha, mod=self.mod, **options), size))

        placed = "Start" in placed_var(self.adata)
        detailed = [key for key, result in results.items() if result.has_regions][:_MOST_DETAILED]
        for key, result in results.items():
            has_qq = not result.has_regions or len(result.regions) >= _FEWEST_FOR_QQ
            if has_qq:
                save(f"{key}_qq", qq, key, (4.6, 4.4))
            if placed and (has_qq or result.tool != "rda_region"):
                save(f"{key}_manhattan", manhattan, key, (10, 3.8))
            if key in detailed or result.tool == "rda_region":
                size = 7.2, 6.2 if self.data is self.adata else 8.4
                for rank, index in enumerate(self._best(result, n_top).index, 1):
                    save(f"{key}_region_{rank}", region, key, size, region=int(index), genes=genes)
            for name in enriched[key][:1]:
                save(f"{key}_enrichment", enrichment, name, (8, 6.5))
        contrast = next(iter(results.values())).params["contrast"]
        alike = [
            key for key, one in results.items() if one.params["contrast"] == contrast and "region" not in one.params
        ]
        if alike[1:]:
            save("overlap", overlap, alike, (7.5, 4.6))
