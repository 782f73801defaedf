"""gbdmr: generalized beta regression on blocks of correlated CpGs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dmrkit._inference import tails
from dmrkit._inference.analytic import Evidence, Inference, fitted_slopes, statistic
from dmrkit._kernels import status
from dmrkit._kernels.gbeta import BlockFits, fit_blocks
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.runs import run_means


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
class Gbdmr:
    """The regression for one design."""

    inference: Inference

    @cached_property
    def _design(self) -> tuple[Floats, Floats]:
        """Return standardised rows without the intercept, and the matrix that takes their coefficients back."""
        model = self.inference.model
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
        inference, (design, to_terms) = self.inference, self._design
        n_blocks, k = len(bounds) - 1, inference.model.n_tested
        variance, shape, loglik_null, loglik = np.full((4, n_blocks), np.nan)
        (scores, linearised), state = np.full((2, n_blocks, betas.shape[1]), np.nan), np.zeros(n_blocks, np.int8)
        fits = BlockFits(
            np.full((n_blocks, k), np.nan), variance, shape, loglik_null, loglik, scores, linearised, state
        )
        fit_blocks(betas, bounds, design, k, fits)
        estimate, variance = fits.coefficients @ to_terms, variance * to_terms[-1, -1] ** 2

        # A design that cannot be estimated on a block's samples is the cause of whatever the fit then reported.
        shift = inference.fit(linearised)
        state = np.where((state != status.CONSTANT) & (shift.status != status.OK), shift.status, state)
        scores[state != status.OK] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            if inference.calibrated:
                linear = inference.fit(scores)
                test, evidence = statistic(linear), inference.weigh(linear, unequal=False)
                # The score is curved in the logits, so a group that only varies more moves it too. A hit therefore
                # needs a shift in its linear part as well.
                np.maximum(evidence.log_p, inference.weigh(shift).log_p, out=evidence.log_p)
                evidence = inference.permute(evidence, [scores, linearised])
                state[(state == status.OK) & (linear.status != status.OK)] = status.CONSTANT
                # The interval of the scores' slope, on the scale of the estimate; near zero, the limit of their ratio.
                ratio = np.where(
                    np.abs(test) > 0.01, estimate[:, -1] / linear.estimate[:, -1], variance / linear.unit_error**2
                )
                evidence.margin[:] *= np.abs(ratio)
            else:
                test = 2 * np.maximum(loglik - loglik_null, 0)
                evidence = Evidence(tails.log_chi2_tail(test, k), tails.Z_CRITICAL * np.sqrt(variance))

        slopes = fitted_slopes(inference.model, betas)
        blocks = Blocks(estimate, run_means(slopes, bounds), test, shape, loglik_null, loglik, state, evidence)
        for values in (*blocks[:6], evidence.log_p):
            values[state != status.OK] = np.nan
        return blocks
