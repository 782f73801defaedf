"""The statistic of a region's sum of squared z in plain numpy, as docs/methods/rda.md describes it."""

from dataclasses import replace

import numpy as np
import plain

from dmrkit._inference.scores import Scores
from dmrkit._inference.variance_ratios import VariancePenalty


class Summed:
    """What a :class:`plain.Genome` gives the tests that sum squares."""

    def __init__(self, genome):
        self.engine = genome.permuted.engine
        scores = Scores.of(replace(self.engine, penalty=VariancePenalty.none()), genome.m)
        self.z = np.hstack([draws.z for draws in scores.draws()])
        self.residuals = scores.residuals
        self.probe_ratios = scores.observed.ratios_and_skewness()[0][:, 0] / self.engine.batches[0].genome_ratio

    def ratios(self, residuals):
        """Return the robust variance of each row's effect over the pooled one, relative to the genome's."""
        observed = self.engine.batches[0]
        t = observed.terms[0, 0].astype(float)
        errors = residuals - np.outer(residuals @ t, t)
        robust = errors**2 @ (t**2 * observed.hc2_factors[0])
        return robust / (np.sum(errors**2, axis=1) / self.engine.df) / observed.genome_ratio

    def strengths(self, sums, probe_ratios, weights, allowance_factor=1):
        """Return regions x draws of the statistic, from those of the sums and each region's ratios and weights."""
        (weight,), (allowance,) = self.engine.penalty
        ratios = np.array([np.average(own, weights=w) for own, w in zip(probe_ratios, weights, strict=True)])
        permuted = sums[:, 1:]
        relative_variance = permuted.var(axis=1) / permuted.mean(axis=1) ** 2
        n = np.maximum(1 / (relative_variance / 2 + 1 / permuted.shape[1]), 1)
        odds = np.where(ratios > 1, n, n - 1) * weight / (1 - weight)
        shrunken = (1 + odds * ratios) / (1 + odds)
        z = plain.standardised(np.c_[sums[:, 0] / shrunken, permuted])
        for region, (own, w) in enumerate(zip(probe_ratios, weights, strict=True)):
            even, uneven = w / w.sum(), w * (1 - weight + weight * own)
            of_own = np.sum((uneven / uneven.sum()) ** 2) / (even @ even)
            z[region, 0] /= np.sqrt(1 + min(n[region] * even @ even, 1) * max(of_own - 1, 0))
        if allowance:
            a = allowance * allowance_factor
            z[:, 0] = np.sign(z[:, 0]) * np.sqrt(np.log(1 + a * z[:, 0] ** 2) / a)
        return z

    def of_spans(self, spans, weights):
        """Return :meth:`strengths` for the weighted sums over slices of probes."""
        sums = np.array([weights[span] @ self.z[span] ** 2 for span in spans])
        return self.strengths(sums, [self.probe_ratios[span] for span in spans], [weights[span] for span in spans])

    def error_rates(self, z):
        """Return p, fwer and fdr for regions x draws of statistics. test_exact_engine.py checks this step."""
        null = self.engine.empty_null()
        null.add(np.ascontiguousarray(z[:, 1:]), np.arange(z.shape[1] - 1))
        found = null.p_values(z[:, 0], "bonferroni")
        return np.c_[np.exp(found.log_p), found.fwer, found.fdr]
