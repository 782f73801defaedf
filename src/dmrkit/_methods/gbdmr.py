"""gbdmr: generalized beta regression on blocks of correlated CpGs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from dmrkit._core.results import Result
from dmrkit._core.tables import probe_table, result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic, Evidence
from dmrkit._inference.linear import fitted_slopes, statistic
from dmrkit._kernels import status
from dmrkit._kernels.gbeta import BlockFits, fit_blocks
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.runs import run_ids, run_means
from dmrkit._methods.shared.blocks import block_bounds
from dmrkit._methods.shared.method import Method


class Blocks(NamedTuple):
    """One row per block."""

    estimate: Floats
    delta_beta: Floats
    statistic: Floats
    shape: Floats
    loglik_null: Floats
    loglik: Floats
    status: Codes
    evidence: Evidence


@dataclass(frozen=True)
class _Regression:
    """The regression for one design."""

    engine: Analytic

    @cached_property
    def _design(self) -> tuple[Floats, Floats]:
        """Return standardised rows without the intercept, and the matrix that takes their coefficients back."""
        model = self.engine.model
        columns = model.columns - model.columns.mean(axis=1, keepdims=True)
        nuisance, tested = columns[: -model.n_tested], columns[-model.n_tested :]
        if len(model.subjects):
            # With each subject's means as covariates, the coefficients describe change within subjects.
            means = np.repeat(run_means(columns.T, model.subjects), np.diff(model.subjects), axis=0).T
            nuisance = np.vstack([nuisance, means / np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-100)])
        left, sizes, _ = linalg.svd(nuisance.T, full_matrices=False)
        q, r = linalg.qr(np.hstack([left[:, sizes > 1e-8], tested.T]), mode="economic")
        scale = np.sqrt(len(q))
        return np.ascontiguousarray(q.T * scale), scale * np.linalg.inv(r[-len(tested) :, -len(tested) :]).T

    def fit(self, betas: Floats, bounds: Ints) -> Blocks:
        """Fit and test the blocks of probes x samples ``betas`` that lie between ``bounds``."""
        engine, (design, to_terms) = self.engine, self._design
        n_blocks, k = len(bounds) - 1, engine.model.n_tested
        variance, shape, loglik_null, loglik = np.full((4, n_blocks), np.nan)
        (scores, linearised), state = np.full((2, n_blocks, betas.shape[1]), np.nan), np.zeros(n_blocks, np.int8)
        fits = BlockFits(
            np.full((n_blocks, k), np.nan), variance, shape, loglik_null, loglik, scores, linearised, state
        )
        fit_blocks(betas, bounds, design, k, fits)
        estimate, variance = fits.coefficients @ to_terms, variance * to_terms[-1, -1] ** 2

        # A design that cannot be estimated on a block's samples is the cause of whatever the fit then reported.
        shift = engine.fit(linearised)
        state = np.where((state != status.CONSTANT) & (shift.status != status.OK), shift.status, state)
        scores[state != status.OK] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            if engine.calibrated:
                linear = engine.fit(scores)
                test, evidence = statistic(linear), engine.test(linear, unequal=False)
                # The score is curved in the logits, so a group that only varies more moves it too. A hit therefore
                # needs a shift in its linear part as well.
                np.maximum(evidence.log_p, engine.test(shift).log_p, out=evidence.log_p)
                evidence = engine.permute(evidence, [scores, linearised])
                state[(state == status.OK) & (linear.status != status.OK)] = status.CONSTANT
                # The interval of the scores' slope, on the scale of the estimate; near zero, the limit of their ratio.
                ratio = np.where(
                    np.abs(test) > 0.01, estimate[:, -1] / linear.estimate[:, -1], variance / linear.unit_error**2
                )
                evidence.margin[:] *= np.abs(ratio)
            else:
                test = 2 * np.maximum(loglik - loglik_null, 0)
                evidence = Evidence(tails.log_chi2_tail(test, k), tails.Z_CRITICAL * np.sqrt(variance))

        slopes = fitted_slopes(engine.model, betas)
        blocks = Blocks(estimate, run_means(slopes, bounds), test, shape, loglik_null, loglik, state, evidence)
        for values in (*blocks[:6], evidence.log_p):
            values[state != status.OK] = np.nan
        return blocks


@dataclass(kw_only=True)
class Gbdmr(Method):
    """Test blocks of correlated CpGs by generalized beta regression (Wu et al. 2024).

    The default test is a calibrated score test; the published one is the likelihood ratio. A sample with missing values
    contributes its observed CpGs.

    Parameters
    ----------
    blocks
        The key of a result of :func:`segment_blocks`. If there is none under the default key, or if it was made from
        other data, the probes are segmented for this call.

    Returns
    -------
    The copy, if asked for. Writes ``varm[key_added]`` (each probe's ``region``, that block's results and ``status``)
    and ``uns[key_added]`` (``params``, ``n_tests``, ``inflation`` and ``regions``). ``regions`` has every block:
    ``estimate`` is the change in the natural log odds of the mean beta, within ``ci_low`` and ``ci_high``, and
    ``kind`` is ``"DMP"`` for one CpG and ``"DMR"`` for several. ``shape``, ``loglik_null``, ``loglik`` and ``status``
    describe the fit.
    """

    name = "gbdmr"
    citation = "gbdmr (Wu et al. 2024, doi:10.1186/s12859-024-05711-y)"
    key_added: str = "gbdmr"
    blocks: str = "blocks"

    @classmethod
    def settings(cls) -> list[str]:
        return ["rho", "max_gap"]

    def compute(self) -> Result:
        if self.values.scale == "linear":
            raise ValueError(
                "gbdmr models beta values, and these data are on the linear scale. Use ewas or rda_region."
            )
        if not self.calibrated and self.design.comparison != "samples":
            raise ValueError(
                f"gbdmr as published takes samples as independent and cannot honour subject={self.subject!r}. Use "
                "inference='calibrated'."
            )
        genome, bounds, regression = self.places, block_bounds(self, self.blocks), _Regression(engine := self.engine())
        fits = self.map_chunks(genome.columns, lambda chunk: regression.fit(chunk.betas, chunk.bounds), bounds)
        n_tests, terms = int(np.count_nonzero(fits.status == status.OK)), self.design.terms
        p_values = engine.conclude(fits.evidence, fits.estimate, n_tests, self.error_rate)
        spans, block = genome.spans(np.arange(bounds[-1]), bounds), run_ids(bounds)
        regions = spans.join(result_table(fits.estimate, fits.delta_beta, fits.statistic, p_values, terms)).assign(
            kind=pd.Categorical.from_codes((spans["n_cpgs"] > 1).to_numpy(np.int8), pd.Index(["DMP", "DMR"])),
            shape=fits.shape,
            loglik_null=fits.loglik_null,
            loglik=fits.loglik,
            status=status_labels(fits.status),
        )
        probes = probe_table(self.adata, regions, genome.columns, block, fits.status[block])
        return Result(probes, regions, {"n_tests": n_tests, "inflation": tails.inflation(p_values.log_p, len(terms))})
