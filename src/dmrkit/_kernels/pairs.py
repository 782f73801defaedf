"""Regressions in which both sides change from one test to the next, for ``eqtm``."""

import numpy as np

from dmrkit._kernels.basis import DF, Basis, Model, complete_basis, load_probe, remove_nuisance, rounding_ss
from dmrkit._kernels.exact_tails import add_permutation_tails
from dmrkit._kernels.jit import Bools, Floats, Ints, dot, fill, in_place, kernel
from dmrkit._kernels.linear import LinearFit, fit_scores

# Values that differ by this share of their range are tied.
_TIED = 1e-9
# A difference that is this small a share of its terms has lost too many digits.
_CANCELLED = 1e-3


@kernel
def _residuals(model: Model, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the residuals of the complete rows, their sum of squares (else NaN), and the sum that counts as none."""
    basis = complete_basis(model)
    residuals = np.empty(values.shape)
    ss_residual = np.full(len(values), np.nan)
    ss_constant = np.empty(len(values))
    for row in range(len(values)):
        ss_total = dot(values[row], values[row])
        if np.isnan(ss_total):
            ss_total = np.nansum(values[row] * values[row])
        else:
            load_probe(model, basis, values[row], residuals[row])
            remove_nuisance(model, basis, residuals[row])
            ss_residual[row] = dot(residuals[row], residuals[row])
        ss_constant[row] = rounding_ss(ss_total)
    return residuals, ss_residual, ss_constant


@in_place
def _ss_on_seen(basis: Basis, values: Floats) -> float:
    """Return the residual sum of squares on the seen samples, without forming the residuals."""
    total = 0.0
    for i in range(len(values)):
        total += basis.seen[i] * values[i] * values[i]
    for j in range(len(basis.q)):
        total -= dot(basis.q[j], values) ** 2
    return total


@kernel
def correlate(model: Model, x: Floats, y: Floats, x_rows: Ints, y_rows: Ints) -> Floats:
    """Return the slope, partial correlation and degrees of freedom of pairs of rows; NaN where there is no test.

    ``model`` has the nuisance terms alone. Each pair uses the samples that both rows have.
    """
    n_samples = x.shape[1]
    basis = complete_basis(model)
    complete_df = basis.counts[DF]
    x_residuals, x_ss, x_constant = _residuals(model, x)
    y_residuals, y_ss, y_constant = _residuals(model, y)
    out = np.full((3, len(x_rows)), np.nan)

    # For a pair with missing values, both sides are fitted again on the samples that they share.
    masked = np.empty(n_samples)
    x_refitted = np.empty(n_samples)
    y_refitted = np.empty(n_samples)
    x_refitted_ss = 0.0
    # The row of x to whose own samples basis and x_refitted are fitted, if any. They serve all its complete partners.
    refitted_row = -1

    for pair in range(len(x_rows)):
        i = x_rows[pair]
        j = y_rows[pair]
        # xx, yy and xy are the sums of squares and products of the two sides' residuals.
        xx = x_ss[i]
        yy = y_ss[j]
        y_is_complete = not np.isnan(yy)
        if y_is_complete and not np.isnan(xx):
            xy = dot(x_residuals[i], y_residuals[j])
            df = complete_df - 1
        else:
            if refitted_row != i or not y_is_complete:
                for k in range(n_samples):
                    masked[k] = np.nan if np.isnan(y[j, k]) else x[i, k]
                load_probe(model, basis, masked, x_refitted)
                remove_nuisance(model, basis, x_refitted)
                x_refitted_ss = dot(x_refitted, x_refitted)
                refitted_row = i if y_is_complete else -1
            xx = x_refitted_ss
            df = basis.counts[DF] - 1

            # Without subjects, a complete y need not be fitted again: its residuals on all samples differ from it
            # only by nuisance terms, to which x_refitted is orthogonal.
            shortcut_ss = np.nan
            if y_is_complete and not len(model.subjects):
                shortcut_ss = _ss_on_seen(basis, y_residuals[j])
            if shortcut_ss > _CANCELLED * yy:
                xy = dot(x_refitted, y_residuals[j])
                yy = shortcut_ss
            else:
                for k in range(n_samples):
                    masked[k] = y[j, k] if basis.seen[k] else np.nan
                load_probe(model, basis, masked, y_refitted)
                remove_nuisance(model, basis, y_refitted)
                xy = dot(x_refitted, y_refitted)
                yy = dot(y_refitted, y_refitted)

        if df >= 1 and xx > x_constant[i] and yy > y_constant[j]:
            out[0, pair] = xy / xx
            out[1, pair] = xy / np.sqrt(xx * yy)
            out[2, pair] = df
    return out


@kernel
def score_ranks(values: Floats, orders: Ints, quantiles: Floats) -> Floats:
    """Replace the observed values of each row by the quantiles of their ranks, given the orders that sort them.

    ``quantiles`` has an entry for each whole and half rank of a complete row. Ties share their mean rank.
    """
    out = np.empty(values.shape)
    n_samples = values.shape[1]
    for row in range(len(values)):
        own = values[row]
        order = orders[row]
        fill(out[row], np.nan)

        # Missing values are sorted last.
        n_seen = n_samples
        while n_seen and np.isnan(own[order[n_seen - 1]]):
            n_seen -= 1

        # Each set of ties is order[first:last].
        tolerance = _TIED * (own[order[n_seen - 1]] - own[order[0]])
        first = 0
        for last in range(1, n_seen + 1):
            if last == n_seen or own[order[last]] - own[order[first]] > tolerance:
                # Their middle is at (first + last) / (2 n_seen) of the row, and a complete row has 2n half ranks.
                score = quantiles[int((first + last) * n_samples / n_seen - 0.5)]
                for k in range(first, last):
                    out[row, order[k]] = score
                first = last
    return out


@kernel
def shapes(residuals: Floats) -> tuple[Floats, Floats]:
    """Return the skewness and kurtosis of the observed values of each row, whose mean is zero."""
    skewness = np.empty(len(residuals))
    kurtosis = np.empty(len(residuals))
    for row in range(len(residuals)):
        # The sums of the values' powers.
        count = second = third = fourth = 0.0
        for i in range(residuals.shape[1]):
            missing = np.isnan(residuals[row, i])
            value = 0.0 if missing else residuals[row, i]
            count += 0.0 if missing else 1.0
            second += value * value
            third += value * value * value
            fourth += value * value * value * value
        skewness[row] = third * np.sqrt(count / second**3)
        kurtosis[row] = fourth * count / second**2
    return skewness, kurtosis


@kernel
def effective_shares(sds: Floats, y: Floats, y_rows: Ints, bounds: Ints) -> Floats:
    """Return the share of the samples that each pair's correlation rests on, given a row of ``sds`` for each run.

    It is the variance of the sum of products if all samples had the same SD, over its variance as it is:
    mean(sd^2) mean(y^2) / mean(sd^2 y^2), and at most 1. ``y`` has residuals.
    """
    shares = np.empty(len(y_rows))
    for row in range(len(sds)):
        for pair in range(bounds[row], bounds[row + 1]):
            count = variances = squares = products = 0.0
            for i in range(y.shape[1]):
                variance = sds[row, i] ** 2
                square = y[y_rows[pair], i] ** 2
                if not np.isnan(variance + square):
                    count += 1.0
                    variances += variance
                    squares += square
                    products += variance * square
            shares[pair] = min(variances * squares / (count * products), 1.0)
    return shares


@kernel
def fit_pairs(
    model: Model, x: Floats, y: Floats, y_rows: Ints, bounds: Ints, saddlepoint: Bools, out: LinearFit
) -> None:
    """Fill ``out`` for the rows of ``y`` in each run of ``y_rows``, with a row of ``x`` as the model's last term.

    That term is overwritten. The runs that ``saddlepoint`` marks get their permutation tails too.
    """
    tested = model.columns[-1]
    n_samples = x.shape[1]
    for row in range(len(x)):
        first = bounds[row]
        last = bounds[row + 1]

        # A model cannot have missing values, so a sample that x lacks is made missing in y instead.
        for i in range(n_samples):
            tested[i] = 0.0 if np.isnan(x[row, i]) else x[row, i]
        responses = np.empty((last - first, n_samples))
        for pair in range(first, last):
            for i in range(n_samples):
                responses[pair - first, i] = np.nan if np.isnan(x[row, i]) else y[y_rows[pair], i]

        part = LinearFit(
            out.estimate[first:last],
            out.beta_estimate[first:last],
            out.unit_error[first:last],
            out.ss_tested[first:last],
            out.ss_residual[first:last],
            out.df[first:last],
            out.robust_variance[first:last],
            out.robust_df[first:last],
            out.log_permutation[first:last],
            out.status[first:last],
        )
        no_rows = responses[:0]  # Neither betas nor residuals are wanted.
        fit_scores(model, responses, no_rows, True, part, no_rows)
        if saddlepoint[row]:
            add_permutation_tails(model, responses, part)
