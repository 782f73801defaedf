"""One table of loci from the hits of all results."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.changes import beyond
from dmrkit._core.hits import region_members, tested_probes
from dmrkit._core.results import Result
from dmrkit._genome.coordinates import CHROMOSOME_SPACING, Genome, canonical, lettered
from dmrkit._genome.links import join_lists, split_lists
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._kernels.runs import members_of
from dmrkit.pl._effects import effect_of
from dmrkit.pl._points import near_genes

MOST_LOCI = 150_000
_ROWS_WITHOUT_HITS = 10
# These would swallow all hits that lie within them, so their loci stay apart.
_BROAD = ("blockfinder", "rda_region", "rda_scan")
_NOTES = {
    "name": "{}",
    "differences": "{}",
    "r2": "R\N{SUPERSCRIPT TWO} = {:.2g}",
    "i2": "I\N{SUPERSCRIPT TWO} between cohorts = {:.0%}",
}


class Line(NamedTuple):
    """The probes along one line, on which chromosomes lie far apart."""

    genome: Genome
    offsets: Ints

    def of(self, chromosomes: pd.Series, positions: pd.Series) -> Ints:
        """Return where some positions lie on it, or -1 on a chromosome that has no probes."""
        given = pd.Categorical(lettered(chromosomes, self.genome.build).array)
        known = pd.Index(self.genome.chromosome.categories.map(canonical))
        codes = known.get_indexer(given.categories.map(canonical))[given.codes].astype(np.int64)
        return np.where(codes < 0, -1, codes * CHROMOSOME_SPACING + positions.to_numpy(np.int64))

    def between(self, low: Ints, high: Ints) -> tuple[Ints, Ints]:
        """Return the first probe and the one after the last, in genome order, that start in each stretch."""
        return np.searchsorted(self.offsets, low), np.searchsorted(self.offsets, high)


def tested_by_any(results: Iterable[Result]) -> Bools:
    """Return the probes that any result has tested."""
    return np.asarray(np.logical_or.reduce([tested_probes(result) for result in results]))


def once_per_cpg(tested: Bools, line: Line | None) -> Bools:
    """Return tested probes, of which one stands for all of a CpG's replicates."""
    if line is not None and line.genome.replicate.any():
        tested = tested.copy()
        columns = line.genome.columns
        cpgs = pd.Series(np.cumsum(~line.genome.replicate))[tested[columns]]
        tested[columns[cpgs.index[cpgs.duplicated()]]] = False
    return tested


def question_of(result: Result) -> str:
    """Say what a result has tested."""
    return ", ".join(filter(None, [str(result.params["contrast"]), beyond(result.params)]))


def effect_name(result: Result) -> str:
    """Say what a result's effects are."""
    return effect_of(result.tests, result.params).name


def placed_tests(adata: AnnData, result: Result, line: Line | None) -> pd.DataFrame:
    """Return a result's tests with ``low`` and ``high``, their ends on the line, or -1. ``row`` is their position."""
    tests = result.tests
    low, high = np.full((2, len(tests)), -1)
    usable = tests["padj"].notna().to_numpy()
    if result.has_regions and line is not None:
        low, high = (line.of(tests["Chromosome"], tests[end]) for end in ("Start", "End"))
        # After slicing, some regions have no probe left to show.
        usable = usable & np.isin(np.arange(len(tests)), region_members(result)[0])
    elif line is not None:
        low[line.genome.columns] = line.offsets
        high[line.genome.columns] = line.offsets + line.genome.end - line.genome.start
    own = tests.filter(["padj", "neg_log10_p", "gene", "n_cpgs", "n_clumps", "n_clumped", *_NOTES])
    own = own.assign(nearest_gene=near_genes(tests))
    own = own.assign(low=low, high=high, effect=effect_of(tests, result.params).values, row=np.arange(len(tests)))
    return own[usable]


def note_on(hit: Mapping[str, object]) -> str:
    """Return what else a reader should know of one hit."""
    return "; ".join(
        form.format(hit[name]) for name, form in _NOTES.items() if pd.notna(hit.get(name)) and hit[name] != ""
    )


def _merge(hits: pd.DataFrame) -> Ints:
    """Return the locus of each hit, in their order by kind and start. A chain of overlapping hits is one."""
    reached = hits.groupby("kind")["high"].cummax().shift(fill_value=-1)
    starts = (hits["low"] >= reached) | (hits["low"] < 0) | (hits["kind"].diff() != 0)
    return np.cumsum(starts.to_numpy()) - 1


def _distinct_lists(lists: pd.Series, rows: Ints, n_rows: int) -> pd.Series:
    """Join lists such as ``A;B`` by row, with each item once."""
    items = split_lists(lists.astype("str"))
    items = items.assign(row=rows[items["row"]]).drop_duplicates(["row", "item"]).sort_values("row", kind="stable")
    return join_lists(items["row"].to_numpy(), items["item"], n_rows)


class Loci(NamedTuple):
    """The loci, the strongest first, and the hits behind them."""

    table: pd.DataFrame
    """``low``, ``high``, ``n_cpgs``, ``genes``, ``ids``, ``found_by`` and ``clumped``; and of the leading hit its
    ``result`` by number, ``effect`` and ``padj``."""
    hits: pd.DataFrame
    """Each has its ``locus`` and its ``result``. Within a locus they are in the order of their evidence."""
    n_loci: int
    """Including those beyond the limit of the table."""
    are_hits: bool
    kinds: list[int]
    """Which results' hits can share a locus: those with the same number."""

    @classmethod
    def of(
        cls, adata: AnnData, results: Mapping[str, Result], tests: list[pd.DataFrame], line: Line | None, alpha: float
    ) -> Self:
        """Merge the hits of results that ask the same question. If there are none, take the best tests."""
        chosen = [own[own["padj"] < alpha] for own in tests]
        are_hits = any(map(len, chosen))
        if not are_hits:
            chosen = [own.nlargest(_ROWS_WITHOUT_HITS, "neg_log10_p") for own in tests]
        stored = list(results.values())
        kinds = [(question_of(one), effect_name(one), one.tool in _BROAD) for one in stored]
        parts = [
            own.assign(result=number, kind=kinds.index(kinds[number]), single=not stored[number].has_regions)
            for number, own in enumerate(chosen)
        ]
        hits = pd.concat(parts, ignore_index=True).sort_values(["kind", "low"], kind="stable")
        hits = hits.reindex(columns=hits.columns.union(["gene", "nearest_gene", "n_cpgs", "n_clumps", "n_clumped"]))
        hits["locus"] = _merge(hits)

        # A region speaks for its locus better than one of its CpGs does.
        hits = hits.sort_values(["single", "neg_log10_p"], ascending=[True, False], kind="stable")
        leads = hits.drop_duplicates("locus").sort_values("neg_log10_p", ascending=False, kind="stable")
        hits["locus"] = pd.Index(leads["locus"][:MOST_LOCI]).get_indexer(hits["locus"])
        hits = hits[hits["locus"] >= 0].sort_values("locus", kind="stable", ignore_index=True)
        table = leads[["result", "effect", "padj"]][:MOST_LOCI].reset_index(drop=True)
        table = table.join(hits.groupby("locus").agg(low=("low", "min"), high=("high", "max")))
        return cls(
            _described(adata, table, hits, stored, line), hits, len(leads), are_hits, list(map(kinds.index, kinds))
        )


def _described(
    adata: AnnData, table: pd.DataFrame, hits: pd.DataFrame, results: list[Result], line: Line | None
) -> pd.DataFrame:
    """Add what the loci hold."""
    locus, n_loci = hits["locus"].to_numpy(), len(table)
    finders = hits[["locus", "result"]].drop_duplicates().sort_values(["locus", "result"])
    table["found_by"] = join_lists(finders["locus"].to_numpy(), finders["result"].astype("str"), n_loci)
    table["genes"] = _distinct_lists(hits["gene"], locus, n_loci)
    table["nearest"] = hits.groupby("locus")["nearest_gene"].first().astype("str").fillna("")
    clumped = (hits["n_clumps"].fillna(1) > 1) | (hits["n_clumped"].fillna(0) > 0)
    table["clumped"] = np.bincount(locus, clumped.to_numpy(bool), n_loci) > 0

    # A probe without a position is a locus by itself.
    unplaced = hits[hits["low"] < 0]
    rows, columns = unplaced["locus"].to_numpy(), unplaced["row"].to_numpy()
    table["n_cpgs"] = 1
    if line is not None:
        first, last = line.between(table["low"].to_numpy(), table["high"].to_numpy())
        uncounted = np.flatnonzero(~once_per_cpg(tested_by_any(results), line)[line.genome.columns])
        n_uncounted = np.searchsorted(uncounted, last) - np.searchsorted(uncounted, first)
        table["n_cpgs"] = np.where(table["low"] < 0, 1, last - first - n_uncounted)
        # The ids of sequenced sites are their positions, and a broad locus has too many.
        broad = np.array([one.tool in _BROAD for one in results])[table["result"]]
        last = np.where(broad | (":" in adata.var_names[0]), first, last)
        rows = np.r_[rows, np.repeat(np.arange(n_loci), last - first)]
        columns = np.r_[columns, line.genome.columns[members_of(first, last)]]
    order = np.argsort(rows, kind="stable")
    ids = adata.var_names[columns[order]] if len(columns) else pd.Index([], dtype="str")
    table["ids"] = join_lists(rows[order], pd.Series(ids), n_loci)
    return table
