"""Inverse-variance meta-analysis of many rows, with fixed or random effects.

Cohort c has an estimate y with the variance v, and the weight w = 1 / (v + tau^2). tau^2 is the variance of the true
effects between the cohorts.
"""

import math

import numpy as np

from dmrkit._kernels.jit import Floats, in_place, kernel

FIXED, DL, REML = range(3)
_MOST_STEPS = 1000
_CONVERGED = 1e-10
# A step that turns back by more than this share of the last one has overshot.
_OVERSHOOT = 0.25


@in_place
def _weighted_mean(estimates: Floats, variances: Floats, tau2: float) -> tuple[float, float, float]:
    """Return the weighted mean, the total weight, and sum w (y - mean)^2, which at tau^2 = 0 is Cochran's Q."""
    total_weight = 0.0
    weighted_sum = 0.0
    for c in range(len(estimates)):
        weight = 1.0 / (variances[c] + tau2)
        total_weight += weight
        weighted_sum += weight * estimates[c]
    mean = weighted_sum / total_weight
    squares = 0.0
    for c in range(len(estimates)):
        squares += (estimates[c] - mean) ** 2 / (variances[c] + tau2)
    return mean, total_weight, squares


@in_place
def _typical_variance(variances: Floats) -> float:
    """Return the typical variance within a cohort, of Higgins and Thompson (doi 10.1002/sim.1186)."""
    sum_w = 0.0
    sum_w2 = 0.0
    for variance in variances:
        sum_w += 1.0 / variance
        sum_w2 += 1.0 / variance**2
    return (len(variances) - 1) / (sum_w - sum_w2 / sum_w)


@in_place
def _moment_tau2(estimates: Floats, variances: Floats) -> float:
    """Return DerSimonian and Laird's tau^2, at which Q equals its expectation, df (1 + tau^2 / typical variance)."""
    _, _, q = _weighted_mean(estimates, variances, 0.0)
    df = len(estimates) - 1
    return max(q / df - 1.0, 0.0) * _typical_variance(variances)


@in_place
def _restricted_likelihood(estimates: Floats, variances: Floats, tau2: float) -> float:
    """Return the restricted log likelihood, -(sum log(v + tau^2) + log sum w + sum w (y - mean)^2) / 2."""
    _, total_weight, squares = _weighted_mean(estimates, variances, tau2)
    log_determinants = np.log(total_weight)
    for variance in variances:
        log_determinants += np.log(variance + tau2)
    return -(log_determinants + squares) / 2


@in_place
def _scoring_step(estimates: Floats, variances: Floats, tau2: float) -> float:
    """Return the restricted likelihood's score for tau^2 over its Fisher information. Both lack a factor of a half."""
    mean, sum_w, _ = _weighted_mean(estimates, variances, tau2)
    sum_w2 = 0.0
    sum_w3 = 0.0
    weighted_squares = 0.0
    for c in range(len(estimates)):
        weight = 1.0 / (variances[c] + tau2)
        sum_w2 += weight**2
        sum_w3 += weight**3
        weighted_squares += (weight * (estimates[c] - mean)) ** 2
    score = weighted_squares - sum_w + sum_w2 / sum_w
    information = sum_w2 - 2.0 * sum_w3 / sum_w + (sum_w2 / sum_w) ** 2
    return score / information


@in_place
def _reml_tau2(estimates: Floats, variances: Floats) -> float:
    """Return the tau^2 of restricted maximum likelihood, by Fisher scoring from the moment estimate."""
    typical_variance = _typical_variance(variances)
    tau2 = _moment_tau2(estimates, variances)
    damping = 1.0
    last_step = 0.0
    for _ in range(_MOST_STEPS):
        step = _scoring_step(estimates, variances, tau2)
        # Scoring can jump back and forth over the maximum.
        if step * last_step < -_OVERSHOOT * last_step**2:
            damping *= 0.5
        last_step = step
        last_tau2 = tau2
        tau2 = max(tau2 + damping * step, 0.0)
        if abs(tau2 - last_tau2) < _CONVERGED * (typical_variance + last_tau2):
            break

    # The likelihood can have a second and higher maximum at zero.
    if tau2 and _restricted_likelihood(estimates, variances, 0.0) > _restricted_likelihood(estimates, variances, tau2):
        return 0.0
    return tau2


@in_place
def _tau2(estimates: Floats, variances: Floats, method: int) -> float:
    """Return the variance between the cohorts by one of the three methods."""
    if method == FIXED or len(estimates) < 2:
        return 0.0
    if method == DL:
        return _moment_tau2(estimates, variances)
    return _reml_tau2(estimates, variances)


@in_place
def _gather(estimates: Floats, errors: Floats, without: int, values: Floats, variances: Floats) -> int:
    """Copy the estimates and variances of the cohorts that have one row to the front, and return their number."""
    n_present = 0
    for c in range(len(estimates)):
        if c != without and errors[c] > 0.0 and not np.isnan(estimates[c]):
            values[n_present] = estimates[c]
            variances[n_present] = errors[c] ** 2
            n_present += 1
    return n_present


@kernel
def pool(estimates: Floats, errors: Floats, method: int, without: int) -> Floats:
    """Combine rows x cohorts, NaN where a cohort lacks a row, and leave out the cohort ``without`` unless that is -1.

    Returns six rows: the estimate, its error, tau squared, Cochran's Q, its degrees of freedom, and I squared.
    """
    n_rows, n_cohorts = estimates.shape
    out = np.full((6, n_rows), np.nan)
    gathered_estimates = np.empty(n_cohorts)
    gathered_variances = np.empty(n_cohorts)
    for row in range(n_rows):
        n_present = _gather(estimates[row], errors[row], without, gathered_estimates, gathered_variances)
        df = n_present - 1.0
        out[4, row] = df
        if not n_present:
            continue
        values = gathered_estimates[:n_present]
        variances = gathered_variances[:n_present]

        tau2 = _tau2(values, variances, method)
        mean, total_weight, _ = _weighted_mean(values, variances, tau2)
        _, _, q = _weighted_mean(values, variances, 0.0)
        if n_present == 1:
            i2 = np.nan
        elif method == FIXED:
            i2 = 1.0 - df / max(q, df)
        else:
            i2 = tau2 / (tau2 + _typical_variance(variances))

        out[0, row] = mean
        out[1, row] = total_weight**-0.5
        out[2, row] = tau2
        out[3, row] = q
        out[5, row] = i2
    return out


@kernel
def likelihoods(estimates: Floats, errors: Floats, units: Floats, ratios: Floats, mean_is_zero: bool) -> Floats:
    """Return the likelihood of each tau^2 = unit x ratio, over the row's largest. Rows without a cohort are left out.

    It is that of the differences between the cohorts, unless the mean effect is taken to be zero.
    """
    n_rows, n_cohorts = estimates.shape
    out = np.zeros((n_rows, len(ratios)))
    values = np.empty(n_cohorts)
    variances = np.empty(n_cohorts)
    n_kept = 0
    for row in range(n_rows):
        n_present = _gather(estimates[row], errors[row], -1, values, variances)
        if not n_present:
            continue
        own = out[n_kept]
        largest = -np.inf
        for g in range(len(ratios)):
            tau2 = units[row] * ratios[g]
            own[g] = _restricted_likelihood(values[:n_present], variances[:n_present], tau2)
            if mean_is_zero:
                # The weighted mean is then normal about 0, with one over the total weight as its variance.
                mean, total_weight, _ = _weighted_mean(values[:n_present], variances[:n_present], tau2)
                own[g] += (np.log(total_weight) - total_weight * mean**2) / 2
            largest = max(largest, own[g])
        for g in range(len(ratios)):
            own[g] = np.exp(own[g] - largest)
        n_kept += 1
    return out[:n_kept]


@kernel
def averaged_tails(
    estimates: Floats, errors: Floats, pooled: Floats, units: Floats, ratios: Floats, shares: Floats, without: int
) -> Floats:
    """Return the two-sided p-value of each row's ``pooled`` estimate, given the differences between its cohorts.

    Beforehand, tau^2 is unit x ratio with the probabilities ``shares``. The differences have the restricted likelihood.
    """
    n_rows, n_cohorts = estimates.shape
    out = np.full(n_rows, np.nan)
    gathered_estimates = np.empty(n_cohorts)
    gathered_variances = np.empty(n_cohorts)
    log_likelihoods = np.empty(len(ratios))
    for row in range(n_rows):
        n_present = _gather(estimates[row], errors[row], without, gathered_estimates, gathered_variances)
        if not n_present:
            continue
        values = gathered_estimates[:n_present]
        variances = gathered_variances[:n_present]
        largest = -np.inf
        for g in range(len(ratios)):
            log_likelihoods[g] = _restricted_likelihood(values, variances, units[row] * ratios[g])
            largest = max(largest, log_likelihoods[g])

        size = abs(pooled[row])
        total = 0.0
        beyond = 0.0
        for g in range(len(ratios)):
            # At the true tau^2, the weighted mean is normal and independent of the differences. They alone decide how
            # far the pooled estimate lies from it.
            mean, total_weight, _ = _weighted_mean(values, variances, units[row] * ratios[g])
            offset = pooled[row] - mean
            scale = np.sqrt(total_weight / 2)
            tail = (math.erfc((size - offset) * scale) + math.erfc((size + offset) * scale)) / 2
            posterior = shares[g] * np.exp(log_likelihoods[g] - largest)
            total += posterior
            beyond += posterior * tail
        out[row] = beyond / total
    return out
