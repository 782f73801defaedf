"""coMethDMR: runs of co-methylated probes, each tested by a mixed model (Gomez et al. 2019)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.means import level_means, m_value_means, predict_missing
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.linear import fit_with_residuals, least_squares, with_finite_t
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import (
    bounds_from_sizes,
    bounds_of,
    members_of,
    observed_spans,
    run_ids,
    run_means,
    spans_of,
    unit_rows,
)
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.method import fit_probes, span_result, usable
from dmrkit._methods.shared.moderated import Moderated
from dmrkit._utils.checks import as_gap, check_between, check_choice, check_count
from dmrkit._utils.seeds import Seed


def _noise(squares: Floats, df: Floats) -> Floats:
    """Return REML's residual variance, given rows x strata of mean squares, of which the first is the residual one.

    No variance component is negative, so the strata that lie below the residual variance are pooled with it.
    """
    order = np.argsort(np.c_[np.full(len(df), -np.inf), squares[:, 1:]])
    squares, df = (np.take_along_axis(part, order, axis=1) for part in (squares, df))
    return np.asarray((np.cumsum(squares * df, axis=1) / np.cumsum(df, axis=1)).min(axis=1))


@dataclass(kw_only=True)
class Comethdmr(Moderated):
    """To be removed."""

    name = "comethdmr"
    citation = "coMethDMR (Gomez et al. 2019, doi:10.1093/nar/gkz590)"
    key_added: str = "comethdmr"
    max_gap: int = 200
    min_cpgs: int = 3
    r_drop: float = 0.4
    mixed_model: Literal["random_slopes", "simple"] = "random_slopes"

    def _r_drop(self, chunk: Chunk) -> Floats:
        residuals = fit_with_residuals(self.model, chunk.scores, robust=False)[1]
        others = np.add.reduceat(residuals, chunk.bounds[:-1])[run_ids(chunk.bounds)] - residuals
        return np.asarray(np.einsum("ji,ji->j", unit_rows(residuals), unit_rows(others)))

    def _runs(self, kept: Ints) -> Spans:
        positions, max_gap = self.places.offsets[kept], as_gap("max_gap", self.max_gap)
        r_drop = self.map_chunks(self.places.columns[kept], self._r_drop, bounds_of(np.diff(positions) <= max_gap))
        _, first, last = spans_of(r_drop >= self.r_drop, positions, max_gap, bridge=False)
        long = last - first >= self.min_cpgs
        return observed_spans(first[long], last[long])

    def _mixed_fit(self, chunk: Chunk) -> Floats:
        """Return runs x (estimate, change in beta, standard error). All probes have all samples, so REML is exact."""
        model, bounds, sizes = self.model, chunk.bounds, np.diff(chunk.bounds)
        values = predict_missing(model, chunk.m_values)
        means = level_means(model, values, bounds)
        fit = with_finite_t(least_squares(model, means), m_value_means(model, chunk).sds)
        away = values - means[run_ids(bounds)]
        x, n = model.columns[-1] - model.columns[-1].mean(), values.shape[1]
        axes = unit_rows(np.stack([np.ones(n), x]))[: 2 * (self.mixed_model == "random_slopes")]
        own, total = away @ axes.T, np.add.reduceat(np.einsum("ji,ji->j", away, away), bounds[:-1]) / (sizes - 1)
        spreads, directions = np.linalg.eigh(
            np.add.reduceat(own[:, :, None] * own[:, None], bounds[:-1]) / (sizes - 1)[:, None, None]
        )
        between = sizes * fit.ss_residual / fit.df
        squares = np.c_[(total - spreads.sum(axis=1)) / (n - len(axes)), between, spreads]
        noise = _noise(squares, np.c_[(sizes - 1) * (n - len(axes)), fit.df, np.outer(sizes - 1, np.ones(len(axes)))])
        slopes = np.sum(directions[:, 1:] ** 2 * (spreads - noise[:, None]).clip(0)[:, None], axis=(1, 2)) / (x @ x)
        error = np.sqrt((np.maximum(between, noise) * fit.unit_error**2 + slopes) / sizes)

        # Predicted values have neither an effect nor noise, so they shrink the error as they would the estimate.
        observed_share = run_means(1.0 - np.isnan(chunk.m_values), bounds).mean(axis=1)
        effects = least_squares(model, *self._effect_means(chunk))
        return np.c_[effects.estimate, effects.beta_estimate, error / observed_share]

    def _means(self, chunk: Chunk) -> Rows:
        tested = m_value_means(self.model, chunk)
        if chunk.reads:
            return tested
        return Rows(*self._effect_means(chunk), stand_in=tested.values)

    def _effect_means(self, chunk: Chunk) -> tuple[Floats, Floats | None]:
        """Return runs x samples of the mean M-values and betas that effects are estimated from."""
        means = partial(level_means, self.model, bounds=chunk.bounds, with_effect=True)
        return means(chunk.m_values), None if chunk.betas_if_any is None else means(chunk.linear_betas)

    def _tests(self, columns: Ints, bounds: Ints) -> tuple[pd.DataFrame, dict[str, Any]]:
        if self.calibrated and len(columns):
            tests, details = self.moderated_tests(columns, self._means, bounds)
            return tests.drop(columns=["se_ols", "status"]), details
        fits = self.map_chunks(columns, self._mixed_fit, bounds) if len(columns) else np.empty((0, 3))
        estimate, delta_beta, error = fits.T
        p_values = tails.corrected(tails.log_chi2_tail((estimate / error) ** 2, 1), self.error_rate, len(error))
        tests = result_table(estimate, delta_beta, estimate / error, p_values._replace(margin=tails.Z_CRITICAL * error))
        return tests.assign(se=error), {"n_tests": len(error)}

    def compute(self) -> Result:
        check_count("min_cpgs", self.min_cpgs, 2)
        check_between("r_drop", self.r_drop, -1, 1)
        check_choice("mixed_model", self.mixed_model, ("random_slopes", "simple"))
        self.require_independent_if_published()
        state = fit_probes(self).status
        spans = self._runs(kept := usable(self, state))
        columns = self.places.columns[kept[members_of(spans.first, spans.last)]]
        tests, details = self._tests(columns, bounds_from_sizes(spans.last - spans.first))
        if not len(columns) and self.calibrated:
            self.engine()
        return span_result(self, state, spans, tests, **details)


@tool("method", "coMethDMR (Gomez et al. 2019, doi:10.1093/nar/gkz590)")
def comethdmr(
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
    max_gap: int = 200,
    r_drop: float = 0.4,
    mixed_model: Literal["random_slopes", "simple"] = "random_slopes",
    min_cpgs: int = 3,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "comethdmr",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of co-methylated CpGs and test each, with coMethDMR (Gomez et al. 2019).

    In each cluster of close probes, it keeps those whose M-values, adjusted for the covariates, correlate with the mean
    of the others. With ``inference="published"``, each run of them is tested by a linear mixed model, which equals
    lme4's if no value is missing. The default tests the same estimate by the moderated t of the run's mean.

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
    max_gap
        The largest distance, in bases, between neighbouring probes of a cluster.
    r_drop
        The minimum correlation of a probe with the mean of the rest of its cluster: ``rDropThresh_num``.
    mixed_model
        With ``inference="published"``, ``"random_slopes"`` gives each probe a random intercept and slope
        (``randCoef``), and ``"simple"`` has only a random intercept for each sample.
    min_cpgs
        The minimum number of probes in a cluster and in a run.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``regions`` has every run,
    with the change in its mean M-value as ``estimate``. With ``inference="published"``, ``statistic`` is Wald's z, and
    ``se`` the model's standard error.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.comethdmr(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "comethdmr", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return Comethdmr(**locals()).run()
