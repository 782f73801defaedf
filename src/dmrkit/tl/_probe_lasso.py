"""Probe Lasso: windows whose width follows the spacing of probes in their kind of place (Butcher and Beck 2015)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import Unit
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data, placed_var
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._genome import links
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, filled, members_of, merged, observed_spans, unit_rows
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.method import Method, Probes, span_result
from dmrkit._regions.smoothing import permuted_p_values
from dmrkit._regions.windows import Windows, one_sided, stouffer
from dmrkit._utils.checks import as_gap, check_between, check_choice, check_count
from dmrkit._utils.seeds import Seed

_QUANTILES = np.arange(1, 1001) / 1000


def _radii(positions: Ints, kinds: Ints, mean_radius: float) -> Ints:
    """Return each probe's radius: the one quantile of each kind's gaps at which the kinds average ``mean_radius``."""
    gaps = (np.diff(positions) - 1).clip(0)
    nearest = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    near = nearest < CHROMOSOME_SPACING // 2
    if not near.any():
        return np.zeros_like(positions)
    found = np.unique(kinds[near])
    table = np.array([np.quantile(nearest[near & (kinds == kind)], _QUANTILES) for kind in found])
    radii = np.zeros(kinds.max() + 1, np.int64)
    radii[found] = table[:, np.abs(table.mean(axis=0) - mean_radius).argmin()]
    return radii[kinds]


def _weights(chunk: Chunk) -> Floats:
    """Weigh each probe by one over the sum of its squared correlations within its region."""
    betas = filled(chunk.linear_betas)
    units = unit_rows(betas - betas.mean(axis=1, keepdims=True))
    own = (units[first:last] for first, last in pairwise(chunk.bounds))
    return 1 / np.concatenate([np.einsum("ji,ji->j", rows @ (rows.T @ rows), rows) for rows in own]).clip(1)


@dataclass(kw_only=True)
class ProbeLasso(Method):
    """To be removed."""

    name = "probe_lasso"
    citation = "Probe Lasso (Butcher and Beck 2015, doi:10.1016/j.ymeth.2014.10.036)"
    key_added: str = "probe_lasso"
    radius: int = 375
    min_cpgs: int | None = None
    fdr: float = 0.05
    min_gap: int = 1000
    min_width: int = 50
    kinds: str | None = None

    @property
    def unit(self) -> Unit:
        return "m" if self.calibrated else "beta"

    def _kinds(self, columns: Ints) -> Ints:
        var = placed_var(self.adata).iloc[columns]
        if self.kinds is not None:
            check_choice("kinds", self.kinds, list(var))
            return pd.factorize(var[self.kinds], use_na_sentinel=False)[0]
        kinds = np.zeros(len(var), np.int64)
        if "gene" in var:
            kinds += links.describe_links(links.listed_links(var), len(var))["gene_part"].cat.codes.to_numpy()
        islands = links.listed_islands(var)
        return kinds if islands is None else kinds * (len(links.ISLANDS) + 1) + islands.codes + 1

    def _regions(self, probes: Probes, positions: Ints, radii: Ints) -> Spans:
        least = (3 if self.calibrated else 7) if self.min_cpgs is None else self.min_cpgs
        check_count("min_cpgs", least, 1)
        self.params["min_cpgs"] = least
        significant = positions[tails.adjust(probes.log_p, "fdr_bh", len(positions)) < self.fdr]
        start, end = positions - radii, positions + radii
        caught = np.searchsorted(significant, end) - np.searchsorted(significant, start) >= least
        start, end = merged(start[caught], end[caught], as_gap("min_gap", self.min_gap, 1) - 1)
        wide = end - start > as_gap("min_width", self.min_width)
        return observed_spans(np.searchsorted(positions, start[wide]), np.searchsorted(positions, end[wide]))

    def _stouffer(self, probes: Probes, spans: Spans) -> Floats:
        members, bounds = members_of(spans.first, spans.last), bounds_from_sizes(spans.last - spans.first)
        if not len(members):
            return np.empty(0)
        weights = self.map_chunks(self.places.columns[probes.kept[members]], _weights, bounds)
        sums = np.add.reduceat(np.c_[weights * one_sided(probes.log_p[members]), weights**2], bounds[:-1])
        return sums[:, 0] / np.sqrt(sums[:, 1])

    def compute(self) -> Result:
        check_between("fdr", self.fdr, 0, 1)
        probes = self.test_probes(moderated=True, on_betas=self.unit == "beta")
        positions = self.places.offsets[probes.kept]
        radii = _radii(positions, self._kinds(self.places.columns[probes.kept]), as_gap("radius", self.radius, 1))
        spans = self._regions(probes, positions, radii)
        z = self._stouffer(probes, spans)
        if self.calibrated:
            first, last = np.searchsorted(positions, positions - radii), np.searchsorted(positions, positions + radii)
            lassos = Windows(first, np.maximum(last, np.arange(len(last)) + 1), positions)
            p_values = permuted_p_values(self, probes, stouffer(lassos), spans)
        else:
            p_values = tails.corrected(special.log_ndtr(-z), "fdr_bh", len(z))
            self.params["correction"] = p_values.correction
        tests = result_table(*probes.effects(spans), z, p_values)
        return span_result(self, probes.state, spans, tests, n_tests=p_values.n_tests)


@tool("method", "Probe Lasso (Butcher and Beck 2015, doi:10.1016/j.ymeth.2014.10.036)")
def probe_lasso(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    radius: int = 375,
    fdr: float = 0.05,
    min_gap: int = 1000,
    min_width: int = 50,
    kinds: str | None = None,
    min_cpgs: int | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "probe_lasso",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions that hold several significant probes, with ChAMP's Probe Lasso (Butcher and Beck 2015).

    Each probe has a window, its lasso, which is wider where probes are sparse. Lassos that catch enough significant
    probes are joined into regions. With ``inference="published"``, limma tests the betas, and ``padj`` is the false
    discovery rate among the regions whatever the ``correction``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    radius
        The mean radius of the lassos, in bases: ChAMP's ``meanLassoRadius``.
    fdr
        A probe is significant at this false discovery rate: ChAMP's ``adjPvalProbe``.
    min_gap
        Lassos with fewer bases between them are joined: ChAMP's ``minDmrSep``.
    min_width
        Joined lassos have to be wider than this: ChAMP's ``minDmrSize``.
    kinds
        A column of ``var`` whose levels each get their own radius. By default those are the combinations of gene part
        and island relation, as far as ``var`` has them.
    min_cpgs
        How many significant probes a lasso has to catch: ChAMP's ``minProbes``. By default 3, and 7 with
        ``inference="published"``.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 tests of single probes or blocks on, and from a million probes in ``scan``.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). A region reaches from its
    first probe to its last, like ChAMP's core region. ``estimate`` is the mean change in M-values, or in betas with
    ``inference="published"``, and ``statistic`` is Stouffer's weighted z.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.probe_lasso(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "probe_lasso", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return ProbeLasso(**locals()).run()
