"""Sections 4 and 5 of docs/formulas.md in plain numpy, for one tested term or several.

Indices: j for probes, b for draws, k for directions, i for samples, and s for subjects.
"""

import numpy as np
import plain
from scipy import stats


def weighted_median(values, weights):
    order = np.argsort(values)
    shares = weights[order] / weights.sum()
    return np.interp(0.5, shares.cumsum() - shares / 2, values[order])


def excess(draws):
    return np.maximum(draws[0] - np.median(draws[1:], axis=0), 0)


def normal_scores(z, weights, repeats):
    """Return one direction's probes x draws of |z| as the normal deviates of their p-values, where those are less."""
    grid = np.arange(41) / 4
    p = plain.error_rates(grid, list(z[:, 1:].T), 1, repeats=repeats, counts=weights / weights.mean())[:, 0]
    listed = np.minimum(stats.norm.isf(p / 2), grid)
    return np.interp(z, grid, listed) + (z - 10).clip(0) * 4 * (listed[-1] - listed[-2])


class Sections:
    """From the unit residuals ``u`` and the draws ``t`` to the statistics ``z``.

    ``members`` is samples x subjects, ``free`` is one minus each sample's leverage in Z, ``prior`` is d_0 s_0^2 / T_j,
    and ``exact_r2`` is that of the observed fit.
    """

    def __init__(self, u, t, members, free, missing, g, d, d0, prior, exact_r2, n_spreads=64, repeats=1):
        n_terms = t.shape[1]
        d = d[:, None, None]
        c = np.einsum("ji,bki->jbk", u, t)
        information = (1 - g[:, None, None] * np.einsum("ji,bki->jbk", missing, t**2)).clip(0.1)
        r2 = c**2 / information

        # Section 4.
        residuals = (u[:, None] - np.einsum("jbk,bki->jbi", c / information, t)) * ~missing[:, None]
        errors = (t * residuals[:, :, None]) @ members
        leverage = t**2 @ members
        inflation = 1 / (1 - leverage.sum(axis=1)).clip(0.05)
        robust = np.einsum("bs,jbks,jbks->jbk", inflation, errors, errors)
        rho = d * robust / information / (1 - r2.sum(axis=2, keepdims=True)).clip(0.001)
        gamma = np.einsum("bs,jbks,jbks,jbks->jbk", inflation, errors, errors, errors) / robust**1.5

        r2[:, 0] *= (exact_r2 / r2[:, 0].sum(axis=1))[:, None]
        p = stats.chi2.sf(-(d - 0.5) * np.log((1 - r2).clip(1e-4)), 1)
        omega = p / (p + 0.01)
        omega[:, 1:] *= omega[:, :1]

        def mean(values):
            return np.average(values, axis=0, weights=omega)

        rho /= np.median(mean(rho), axis=0)
        n_weak = omega[:, 0].sum() / n_terms
        nu = 1 / np.sum(leverage**2, axis=2)
        genome = (n_weak * mean(rho) + 20) / (n_weak + 20)
        tau = (1 - np.sum(leverage * ((t**2 / free.clip(0.05)) @ members), axis=2)).clip(0.05)
        genome = np.where(genome < 1, 1 + tau * (genome - 1), genome) * (np.median(tau, axis=0) / tau).clip(1)

        kappa = 1 / nu - 1 / (2 * members.shape[1])
        medians = np.zeros(nu.shape)
        for b, k in np.ndindex(nu[: 1 + n_spreads].shape):
            medians[b, k] = weighted_median(np.log(rho[:, b, k]), omega[:, b, k])
        spread = (2 * mean((np.log(rho) - medians).clip(0) ** 2) * kappa[0] / kappa)[: 1 + n_spreads]
        chance = np.median(spread[1:], axis=0)
        weight = excess(spread) / (excess(spread) + chance)
        self.allowance = 0.35 * weight**2 * chance / (chance + 0.13) + 2.3 * excess(mean(gamma**2) * kappa[0] / kappa)
        self.allowance *= n_weak / (n_weak + 1)
        self.ratio = np.tile(genome, (len(u), 1, 1))
        self.ratio[:, 0] *= 1 + weight * (rho[:, 0] / genome[0] - 1).clip(0)

        # Section 5.
        left = (1 - r2.sum(axis=2, keepdims=True)).clip(0) + prior[:, None, None]
        df = d + d0 + n_terms / 2 - 1
        x = r2 / (self.ratio * left)
        others = x.sum(axis=2, keepdims=True) - x
        own = genome + (rho - genome) * nu / (nu + 30)

        def deviate(x, allowance):
            s = 1 + allowance * df
            return np.sqrt(df / s * np.log1p(s * (x + others)) * x / (x + others + 1e-300))

        allowance = np.zeros(nu.shape)
        allowance[0] = self.allowance
        limit = stats.norm.isf(0.005)
        z = deviate(x, allowance)
        self.weakened = (z > limit) & (own > self.ratio)
        z = np.where(self.weakened, deviate(x * self.ratio / own, allowance).clip(limit), z)
        if n_terms > 1:
            z = np.stack([normal_scores(z[:, :, k], omega[:, 0].min(axis=1), repeats) for k in range(n_terms)], axis=2)
        self.z = np.linalg.norm(z, axis=2)
