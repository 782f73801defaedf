"""gbdmr: generalized beta regression on blocks of correlated CpGs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import Unit
from dmrkit._analysis.means import m_value_means
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import probe_table, result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.analytic import with_intervals
from dmrkit._inference.linear import fitted_slopes, least_squares, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.single import Tested, each_alone
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.gbeta import BlockFits, fit_blocks
from dmrkit._kernels.jit import Codes, Floats
from dmrkit._kernels.runs import run_ids, run_means
from dmrkit._methods.shared.method import Method, constant_within
from dmrkit._regions.blocks import stored_or_new_blocks
from dmrkit._utils.seeds import Seed


class _Fits(NamedTuple):
    """One row per block."""

    estimate: Floats
    delta_beta: Floats
    variance: Floats
    """The model's own, of the last estimate."""
    shape: Floats
    loglik_null: Floats
    loglik: Floats
    status: Codes
    tested: Tested | None


@dataclass(frozen=True)
class _Regression:
    """The regression for one design."""

    model: Model
    engine: Resampling | None

    @cached_property
    def _design(self) -> tuple[Floats, Floats]:
        """Return standardised rows without the intercept, and the matrix that takes their coefficients back."""
        model = self.model
        columns = model.columns - model.columns.mean(axis=1, keepdims=True)
        nuisance, tested = columns[: -model.n_tested], columns[-model.n_tested :]
        if model.correlation == 1:
            # With each subject's means as covariates, the coefficients describe change within subjects.
            means = np.repeat(run_means(columns.T, model.subjects), np.diff(model.subjects), axis=0).T
            nuisance = np.vstack([nuisance, means / np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-100)])
        left, sizes, _ = linalg.svd(nuisance.T, full_matrices=False)
        q, r = linalg.qr(np.hstack([left[:, sizes > 1e-8], tested.T]), mode="economic")
        scale = np.sqrt(len(q))
        return np.ascontiguousarray(q.T * scale), scale * np.linalg.inv(r[-len(tested) :, -len(tested) :]).T

    def fit(self, chunk: Chunk) -> _Fits:
        """Fit and test the blocks of a chunk."""
        model, bounds, (design, to_terms) = self.model, chunk.bounds, self._design
        n_blocks, k = len(bounds) - 1, model.n_tested
        (variance, shape, loglik_null, loglik), state = np.full((4, n_blocks), np.nan), np.zeros(n_blocks, np.int8)
        fits = BlockFits(np.full((n_blocks, k), np.nan), variance, shape, loglik_null, loglik, state)
        # The model has no room for the zeros and ones of counts.
        fit_blocks(chunk.values.to_betas(chunk.m_values) if chunk.reads else chunk.betas, bounds, design, k, fits)
        means = m_value_means(model, chunk)
        tested = each_alone(self.engine, model, means) if self.engine else None
        # A design that cannot be estimated on a block's samples is the cause of whatever the fit then reported.
        linear = (tested.fit if tested else least_squares(model, means.values)).status
        state = np.where((state != status.CONSTANT) & (linear != status.OK), linear, state)
        estimate = fits.coefficients @ to_terms
        if tested:
            # The test of the mean needs no beta fit. Without noise, that fit's shape grows without bound, and its
            # coefficient tends to the shift of the logits.
            exact = (state == status.PERFECT_FIT) & (linear == status.OK)
            estimate[exact] = np.log(2) * tested.fit.estimate[exact]
            state[exact] = status.OK
        effects = estimate, run_means(fitted_slopes(model, chunk.linear_betas), bounds)
        blocks = _Fits(*effects, variance * to_terms[-1, -1] ** 2, shape, loglik_null, loglik, state, tested)
        for values in (*blocks[:6], *([tested.strengths.observed] if tested else [])):
            values[state != status.OK] = np.nan
        return blocks


@dataclass(kw_only=True)
class Gbdmr(Method):
    """To be removed."""

    name = "gbdmr"
    citation = "gbdmr (Wu et al. 2024, doi:10.1186/s12859-024-05711-y)"
    key_added: str = "gbdmr"
    blocks: str = "blocks"

    @classmethod
    def settings(cls) -> list[str]:
        return ["rho", "max_gap"]

    @property
    def unit(self) -> Unit:
        return "logit"

    @property
    def has_signed_statistic(self) -> bool:
        return self.calibrated

    def compute(self) -> Result:
        if self.values.scale == "linear":
            raise ValueError(
                "gbdmr models beta values, and these data are on the linear scale. Use ewas or rda_region."
            )
        self.require_independent_if_published()
        genome = self.places
        terms = self.design.terms
        blocks = stored_or_new_blocks(self, self.blocks)
        kept, bounds = blocks.kept, blocks.bounds
        engine = self.engine(len(bounds) - 1) if self.calibrated else None
        fits = self.map_chunks(genome.columns[kept], _Regression(self.model, engine).fit, bounds)
        if engine is None or fits.tested is None:
            test, margin = 2 * np.maximum(fits.loglik - fits.loglik_null, 0), tails.Z_CRITICAL * np.sqrt(fits.variance)
            n_tests = int(np.count_nonzero(fits.status == status.OK))
            p_values = tails.corrected(tails.log_chi2_tail(test, len(terms)), self.error_rate, n_tests)
        else:
            # The mean's interval is in M-values.
            p_values, margin = fits.tested.conclude(self.error_rate), np.log(2) * fits.tested.margin
            prior = fit_prior(fits.tested.fit, calibrated=True)
            test = np.where(fits.status == status.OK, statistic(fits.tested.fit, prior), np.nan)
        p_values = with_intervals(p_values, fits.estimate[:, -1], margin)
        spans = genome.spans(kept, bounds)
        regions = spans.join(result_table(fits.estimate, fits.delta_beta, test, p_values, terms)).assign(
            kind=pd.Categorical.from_codes((spans["n_cpgs"] > 1).to_numpy(np.int8), pd.Index(["DMP", "DMR"])),
            shape=fits.shape,
            loglik_null=fits.loglik_null,
            loglik=fits.loglik,
            status=status_labels(fits.status),
        )
        state = blocks.state.copy()
        state[kept] = fits.status[run_ids(bounds)]
        probes = probe_table(self.adata, regions, genome.columns, blocks.ids, state)
        constant = constant_within(self, blocks.state, kept[bounds[:-1]], kept[bounds[1:] - 1])
        inflation = tails.inflation(p_values.log_p, len(terms))
        return Result(probes, regions, {"n_tests": p_values.n_tests, "inflation": inflation}, constant=constant)


@tool("method", "gbdmr (Wu et al. 2024, doi:10.1186/s12859-024-05711-y)", settings=["rho", "max_gap"])
def gbdmr(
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
    blocks: str = "blocks",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "gbdmr",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test blocks of correlated CpGs by generalized beta regression (Wu et al. 2024).

    The published test is the likelihood ratio. The model shifts the logits of all CpGs in a block by the same amount,
    and by default that shift is tested by the moderated t of their mean. A sample with missing values contributes its
    observed CpGs.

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
    blocks
        The key of a result of :func:`segment_blocks`. If it was made from other data, the probes are segmented again.
        If there is none under the default key, they are segmented on the samples of this design.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that block's results
    and ``status``) and ``uns[key_added]`` (``params``, ``n_tests``, ``inflation`` and ``regions``). ``regions`` has
    every block: ``estimate`` is the change in the natural log odds of the mean beta, with the confidence interval
    ``ci_low`` to ``ci_high``, and ``kind`` is ``"DMP"`` for one CpG and ``"DMR"`` for several. ``shape``,
    ``loglik_null``, ``loglik`` and ``status`` describe the fit.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.gbdmr(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "gbdmr", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    return Gbdmr(**locals()).run()
