"""The bias and inflation of a study's z-scores, apart from its real effects (doi 10.1186/s13059-016-1131-9)."""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from dmrkit._kernels.jit import Floats

_EDGES = np.r_[-np.inf, np.linspace(-8, 8, 161), np.inf]
# In SDs of the null: how far from it the real effects of either sign are centred, and how widely they are spread.
_DISTANCES, _SPREADS = (2.0, 10.0), (1.0, 10.0)
# As many z-scores as this are taken to be null, so that the other two components do not fit chance.
_PRIOR_NULLS = 20
_TOLERANCES = {"ftol": 1e-13, "gtol": 1e-8}


def _loss(x: Floats, counts: Floats) -> tuple[float, Floats]:
    """Return minus the penalised log likelihood of a histogram, per z-score, and its gradient.

    ``x`` has the null's mean and SD, and then the other two components' distances, spreads and log odds.
    """
    distances, spreads = np.array([0, -x[2], x[3]]), np.array([1, x[4], x[5]])
    means, sds = x[0] + x[1] * distances, x[1] * spreads
    shares = special.softmax([0, *x[6:]])
    edges = (_EDGES[:, None] - means) / sds
    parts = np.diff(special.ndtr(edges), axis=0)
    masses = parts @ shares + 1e-300
    log_likelihood = counts @ np.log(masses) + _PRIOR_NULLS * np.log(shares[0])

    # Its derivatives by each component's mean, SD and log odds, and from those by x.
    by_mass = counts / masses.clip(1e-100)
    density = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    by_mean = -by_mass @ np.diff(density, axis=0) * shares / sds
    by_sd = -by_mass @ np.diff(density * np.nan_to_num(edges), axis=0) * shares / sds
    by_odds = shares * (by_mass @ parts - counts.sum() - _PRIOR_NULLS)
    of_null = by_mean.sum(), by_mean @ distances + by_sd @ spreads
    gradient = np.r_[of_null, x[1] * by_mean[1:] * [-1, 1], x[1] * by_sd[1:], by_odds[1:]]
    return float(-log_likelihood / counts.sum()), -gradient / counts.sum()


class EmpiricalNull(NamedTuple):
    """The mean and SD of the z-scores that have no effect."""

    bias: float
    inflation: float

    @classmethod
    def fit(cls, z: Floats) -> Self:
        """Fit bacon's mixture of three normal distributions, by penalised likelihood on a histogram."""
        z = z[np.isfinite(z)]
        low, centre, high = np.quantile(z, special.ndtr([-1, 0, 1])) if len(z) else np.zeros(3)
        if not (unit := (high - low) / 2):
            return cls(np.nan, np.nan)
        counts = np.histogram((z - centre) / unit, _EDGES)[0]

        bounds = [(-1, 1), (0.2, 2), _DISTANCES, _DISTANCES, _SPREADS, _SPREADS, (-15, 0), (-15, 0)]
        start = np.array([0, 0.95, 3, 3, 2, 2, -3, -3])
        fitted = optimize.minimize(_loss, start, (counts,), jac=True, bounds=bounds, options=_TOLERANCES).x
        return cls(float(centre + unit * fitted[0]), float(unit * fitted[1]))

    def correct(self, estimates: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Return estimates and errors whose ratios have a standard normal null.

        No error is made smaller: correlated probes narrow the centre of a study's z-scores by chance, and not its
        tails.
        """
        return estimates - self.bias * errors, errors * max(self.inflation, 1.0)
