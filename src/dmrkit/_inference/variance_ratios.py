"""How much more one group varies than another across the genome, which a small study's probes cannot show singly."""

import numpy as np
from scipy import special

from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._kernels.runs import row_classes

# Groups whose variances are within this factor are permuted as they are, which keeps the test exact.
_ALIKE = 1.5
_MIN_PROBES = 20


def _sample_sds(model: Model, values: Floats) -> Floats:
    """For a continuous variable, return each sample's own SD if those that weigh most in the test vary more."""
    q = complete_basis(model).q
    left, plain = 1 - (q**2).sum(axis=0), np.ones(q.shape[1])
    squares = reduced_residuals(model._replace(n_tested=0), values) ** 2
    usable = squares > 1e-16
    if left.min() < 0.05 or usable.sum(axis=0).min() < _MIN_PROBES:
        return plain
    logs = np.ma.log(np.ma.masked_array(squares, ~usable) / left)
    variances = np.exp((logs - logs.mean(axis=1, keepdims=True)).mean(axis=0).filled())
    weighted = np.average(variances, weights=(q[-model.n_tested :] ** 2).sum(axis=0))
    return plain if weighted < _ALIKE * variances.mean() else np.sqrt(variances / variances.mean())


def relative_sds(model: Model, values: Floats) -> Floats:
    """Return each sample's relative SD, or ones where plain permutations are on the safe side.

    They are not when a small group varies more than the rest, or one of two equal groups does.
    """
    groups = row_classes(model.columns[-model.n_tested :])
    plain = np.ones(len(groups))
    if len(model.subjects):
        return plain
    if np.bincount(groups).min() < 2:
        return _sample_sds(model, values)
    members, q = groups == np.arange(groups.max() + 1)[:, None], complete_basis(model).q
    df = members @ (1 - (q**2).sum(axis=0))
    if df.min() < 0.5:
        return plain
    # With no term tested, the reduced model is the full one.
    residuals = reduced_residuals(model._replace(n_tested=0), values)
    seen = ~np.isnan(residuals)
    squares, dfs = np.nan_to_num(residuals) ** 2 @ members.T, df - ~seen @ members.T.astype(float)
    usable = ((squares > 1e-16) & (dfs >= 0.5)).all(axis=1)
    if usable.sum() < _MIN_PROBES:
        return plain
    logs = np.log(squares[usable] / 2) - special.digamma(dfs[usable] / 2)
    logs -= logs.mean(axis=1, keepdims=True)
    means, noise = logs.mean(axis=0), 2 * logs.std(axis=0).max() / np.sqrt(len(logs))
    variances, weights = np.exp(means)[groups], (q[-model.n_tested :] ** 2).sum(axis=0)
    if np.ptp(means) - 2 * noise < np.log(_ALIKE) or np.average(variances, weights=weights) < 0.9 * variances.mean():
        return plain
    return np.sqrt(variances / variances.mean())
