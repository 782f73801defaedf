"""What the page draws of a locus: the groups' means, each CpG's effect, the hits and the genes.

No sample's value can be read or worked out from these. A mean needs two samples, and an interval three, since a mean
and an interval give away both of two values.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex
from scipy import linalg

from dmrkit._analysis.effects import compares_methylation, probe_effects
from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, Samples
from dmrkit._core.depth import is_sequenced
from dmrkit._core.group_means import sample_betas
from dmrkit._core.results import Result
from dmrkit._core.values import Chunk, Values
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes
from dmrkit.io._summaries import tests_key
from dmrkit.pl._curves import Curves, Grouping, Smoother, filling_view, group_curves
from dmrkit.pl._effects import effect_of
from dmrkit.pl._groups import groups_to_show
from dmrkit.pl._report.loci import Line, Loci, note_on
from dmrkit.pl._report.packing import numbers
from dmrkit.pl._stretch import LEAST_FLANK

N_DRAWN, _N_OF_EACH = 500, 100
_MOST_SITES, _N_PLACES = 600, 60
_MOST_HITS, _MOST_BARS, _MOST_GENES = 8, 200, 12
_FOR_MEAN, _FOR_INTERVAL = 2, 3


def drawn_loci(loci: Loci) -> Ints:
    """Return the best loci that have a position, and those of each result's own best hits."""
    hits = loci.hits[loci.hits["low"] >= 0].sort_values("neg_log10_p", ascending=False, kind="stable")
    of_each = hits.groupby("result").head(_N_OF_EACH)["locus"]
    return np.union1d(np.flatnonzero(loci.table["low"] >= 0)[:N_DRAWN], of_each)


@dataclass(frozen=True)
class Details:
    """What all loci are drawn from."""

    data: Data
    adata: AnnData
    line: Line
    extents: pd.DataFrame
    """Of the genes."""
    shown_groups: list[Floats] = field(default_factory=list)
    """For each result whose means are in the page, samples x groups of its members."""

    def _admit(self, groups: pd.Series) -> bool:
        """Say whether some groups' means can be added to the page, and if so note that they are.

        They cannot if any sum or difference of all the means is one sample, as when a second result leaves one out.
        """
        members = pd.get_dummies(groups, dtype=float).reindex(self.adata.obs_names, fill_value=0).to_numpy()
        leverages = (linalg.orth(np.hstack([*self.shown_groups, members])) ** 2).sum(axis=1)
        if is_safe := bool(leverages.max() < 1 - 1e-9):
            self.shown_groups.append(members)
        return is_safe

    def _sites(self, low: Ints, high: Ints) -> list[Ints]:
        """Return the probes in and beside each locus, in genome order, thinned if they are too many."""
        flank = np.maximum((high - low) // 2, LEAST_FLANK)
        spans = zip(*self.line.between(low - flank, high + flank), strict=True)
        return [np.linspace(first, last - 1, min(last - first, _MOST_SITES)).astype(np.int64) for first, last in spans]

    def _effects(self, key: str, result: Result, columns: Ints) -> Floats:
        """Return each probe's own effect."""
        if result.tool == "allele_specific" or len(result.params.get("terms", ())) > 1:
            # Haplotypes have no common order, and in a joint test the largest term changes from one CpG to the next.
            return np.full(len(columns), np.nan)
        if compares_methylation(self.adata, result.params):
            table = probe_effects(self.data, self.adata, result.params, columns)
        else:
            table = pd.DataFrame(self.adata.varm[key if self.adata.n_obs else tests_key(self.adata)]).iloc[columns]
        return effect_of(table, result.params).values

    def _curves(
        self, result: Result, groups: pd.Series, columns: Ints, bounds: Ints, smoothers: list[Smoother]
    ) -> list[tuple[Curves, Bools]]:
        """Return each locus's curves, and at which of its sites a group has just one value."""
        params = result.params
        subject = params.get("subject")
        grouping = Grouping.of(groups, Samples(self.data, self.adata).column(subject) if subject else None)

        def summarise(chunk: Chunk) -> list[tuple[Curves, Bools]]:
            betas, depth = sample_betas(chunk)
            sizes = (~np.isnan(betas) @ grouping.units > 0) @ np.eye(grouping.n_groups)[grouping.groups]
            lonely = (sizes == 1).any(axis=1)
            spans = map(slice, chunk.bounds[:-1], chunk.bounds[1:])
            return [
                (group_curves(smoother, betas[span], None if depth is None else depth[span], grouping), lonely[span])
                for smoother, span in zip(smoothers[chunk.runs], spans, strict=True)
            ]

        values = Values(self.adata, params["layer"], params["scale"], self.adata.obs_names.get_indexer(groups.index))
        return map_chunks(values, columns, summarise, label="Loci", n_jobs=None, bounds=bounds)

    def _genes(self, low: int, high: int) -> list[list[object]]:
        reach = max((high - low) // 2, 2 * LEAST_FLANK)
        names, strands, starts, ends = (self.extents[name].array for name in ("gene", "strand", "low", "high"))
        near = np.flatnonzero((np.asarray(starts) < high + reach) & (np.asarray(ends) > low - reach))
        origin = low - low % CHROMOSOME_SPACING
        longest = sorted(near, key=lambda row: starts[row] - ends[row])[:_MOST_GENES]
        return [[names[row], int(starts[row] - origin + 1), int(ends[row] - origin), strands[row]] for row in longest]

    def of_result(self, key: str, result: Result, table: pd.DataFrame) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return the groups of a result, and the picture of each of some loci, which are in genome order."""
        genome = self.line.genome
        sites = self._sites(table["low"].to_numpy(), table["high"].to_numpy())
        columns = genome.columns[np.concatenate(sites)]
        bounds = bounds_from_sizes(np.array([len(own) for own in sites]))
        # A CpG is drawn at its 1-based position, and a tile at its middle.
        places = [(genome.start[own] + 1 + genome.end[own]) / 2 for own in sites]
        smoothers = [Smoother.of(x, counts=is_sequenced(self.adata), n_places=_N_PLACES) for x in places]
        effects = self._effects(key, result, columns)

        legend: dict[str, Any] = {"variable": "", "groups": []}
        curves: list[tuple[Curves, Bools] | None] = [None] * len(table)
        if self.adata.n_obs and result.tool != "allele_specific":
            groups, colours = groups_to_show(self.data, self.adata, result.params)
            sizes = groups.value_counts()
            if not self._admit(groups):
                # With any other means in the page, the effects would give that sample away too.
                effects = np.full(len(columns), np.nan) if self.shown_groups else effects
            else:
                names = [{"name": f"{level} ({sizes[level]})", "colour": to_hex(own)} for level, own in colours.items()]
                legend = {"variable": str(groups.name), "groups": names, "paired": bool(result.params.get("subject"))}
                curves = list(self._curves(result, groups, columns, bounds, smoothers))

        pictures = {}
        for i, (locus, low, high) in enumerate(zip(table.index, table["low"], table["high"], strict=True)):
            smoother, own = smoothers[i], slice(bounds[i], bounds[i + 1])
            effect = effects[own]
            picture = {
                "x": numbers(smoother.x, 1),
                "breaks": smoother.breaks.tolist(),
                "view": filling_view(places[i], low % CHROMOSOME_SPACING + 1, high % CHROMOSOME_SPACING),
                "genes": self._genes(low, high),
            }
            if (summary := curves[i]) is not None:
                curve, lonely = summary
                picture["mean"] = numbers(np.where(curve.n >= _FOR_MEAN, curve.mean, np.nan), 3)
                picture["margin"] = numbers(np.where(curve.n >= _FOR_INTERVAL, curve.margin, np.nan), 3)
                effect = np.where(lonely, np.nan, effect)
            # Few sites keep their own effects, also where the means are smoothed.
            if len(smoother.x) == len(effect):
                picture["ids"] = columns[own]
            else:
                effect = smoother.apply(effect[:, None])[0][:, 0]
            pictures[int(locus)] = picture | {"effect": numbers(effect), "smooth": smoother.kernel is not None}
        self._name_probes([picture for picture in pictures.values() if "ids" in picture])
        return legend, pictures

    def _name_probes(self, pictures: list[dict[str, Any]]) -> None:
        """Replace positions in ``var`` by ids, which are slow to look up a few at a time."""
        if is_sequenced(self.adata):
            # The ids are the positions.
            for picture in pictures:
                picture["ids"] = [f"{x:,.0f}" for x in picture["x"]]
        elif pictures:
            names = iter(self.adata.var_names[np.concatenate([picture["ids"] for picture in pictures])].tolist())
            for picture in pictures:
                picture["ids"] = [next(names) for _ in picture["ids"]]


def hits_of(loci: Loci, drawn: Ints) -> dict[int, list[dict[str, Any]]]:
    """Return the best few hits of each result in some loci."""
    hits = loci.hits[loci.hits["locus"].isin(drawn)].groupby(["locus", "result"]).head(_MOST_HITS)
    shown = hits.assign(
        first=hits["low"] % CHROMOSOME_SPACING + 1,
        last=hits["high"] % CHROMOSOME_SPACING,
        nCpgs=hits["n_cpgs"].fillna(1).astype(int),
        **{name: pd.Series(numbers(hits[name]), hits.index, object) for name in ("effect", "padj")},
    )
    listed: dict[int, list[dict[str, Any]]] = {}
    for hit in shown.to_dict("records"):
        entry = {name: hit[name] for name in ("result", "first", "last", "nCpgs", "effect", "padj")}
        listed.setdefault(hit["locus"], []).append(entry | {"note": note_on(hit)})
    return listed


def bars_of(tests: pd.DataFrame, starts: Ints, ends: Ints) -> list[list[list[int]]]:
    """Return the first and last base of each of some tests that lie between each start and end on the line."""
    tests = tests[tests["low"] >= 0].sort_values("low")
    low, high = tests["low"].to_numpy(), tests["high"].to_numpy()
    spans = zip(np.searchsorted(np.maximum.accumulate(high), starts, "right"), np.searchsorted(low, ends), strict=True)
    bars = []
    for (first, last), start in zip(spans, starts, strict=True):
        rows = np.arange(first, last)[high[first:last] > start]
        # Of more than can be told apart, some are drawn, spread evenly.
        rows = rows[:: len(rows) // _MOST_BARS + 1]
        bars.append((np.c_[low[rows] + 1, high[rows]] % CHROMOSOME_SPACING).tolist())
    return bars
