"""The bias and inflation of a study's z-scores, apart from its real effects (doi 10.1186/s13059-016-1131-9).

The z-scores are taken for a mixture of three normal distributions: the null, negative effects and positive effects.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from dmrkit._kernels.jit import Floats
from dmrkit._tuning import cohorts as tuning

# The histogram's bins, for z-scores that are centred on their median and scaled by a robust SD.
_EDGES = np.r_[-np.inf, np.linspace(-8, 8, 161), np.inf]
_TOLERANCES = {"ftol": 1e-13, "gtol": 1e-8}
# These keep the log of a bin's mass finite, and a count over that mass.
_TINY_MASS = 1e-300
_LEAST_DIVISOR = 1e-100

# Where each parameter is in the optimiser's vector. Each slice has the negative effects, and then the positive ones.
_NULL_MEAN = 0
_NULL_SD = 1
_DISTANCES = slice(2, 4)
_SPREADS = slice(4, 6)
_LOG_ODDS = slice(6, 8)
_SIGNS = np.array([-1, 1])


class EmpiricalNull(NamedTuple):
    """The mean and SD of the z-scores that have no effect."""

    bias: float
    inflation: float

    @classmethod
    def fit(cls, z: Floats) -> Self:
        """Fit bacon's mixture of three normal distributions, by penalised likelihood on a histogram."""
        z = z[np.isfinite(z)]
        if not len(z):
            return cls(np.nan, np.nan)
        # For normal values, these quantiles are the mean and one SD to either side.
        low, centre, high = np.quantile(z, special.ndtr([-1, 0, 1]))
        unit = (high - low) / 2
        if not unit:
            return cls(np.nan, np.nan)
        counts = np.histogram((z - centre) / unit, _EDGES)[0]

        # Each parameter's start and bounds. In these units, the null is near the standard normal distribution.
        null_mean = (0, (-1, 1))
        null_sd = (0.95, (0.2, 2))
        distance = (3, tuning.EFFECT_DISTANCE_RANGE)
        spread = (2, tuning.EFFECT_SPREAD_RANGE)
        log_odds = (-3, (-15, 0))
        start, bounds = zip(null_mean, null_sd, distance, distance, spread, spread, log_odds, log_odds, strict=True)
        fitted = optimize.minimize(_loss, np.array(start), (counts,), jac=True, bounds=bounds, options=_TOLERANCES).x
        return cls(bias=float(centre + unit * fitted[_NULL_MEAN]), inflation=float(unit * fitted[_NULL_SD]))

    def correct(self, estimates: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Return estimates and errors whose ratios have a standard normal null.

        No error is made smaller: correlated probes narrow the centre of a study's z-scores by chance, and not its
        tails.
        """
        return estimates - self.bias * errors, errors * max(self.inflation, 1.0)


def _loss(parameters: Floats, counts: Floats) -> tuple[float, Floats]:
    """Return minus the penalised log likelihood of a histogram, per z-score, and its gradient.

    The effects' distances from the null and their spreads are in SDs of the null, and their log odds are against it.
    """
    # The three components, the null first.
    null_sd = parameters[_NULL_SD]
    distances = np.r_[0, _SIGNS * parameters[_DISTANCES]]
    spreads = np.r_[1, parameters[_SPREADS]]
    means = parameters[_NULL_MEAN] + null_sd * distances
    sds = null_sd * spreads
    shares = special.softmax(np.r_[0, parameters[_LOG_ODDS]])

    # A multinomial likelihood over the bins. The penalty counts some more z-scores as null.
    edges = (_EDGES[:, None] - means) / sds
    component_masses = np.diff(special.ndtr(edges), axis=0)
    masses = component_masses @ shares + _TINY_MASS
    log_likelihood = counts @ np.log(masses) + tuning.PRIOR_NULL_SCORES * np.log(shares[0])

    # Its derivatives by each bin's mass, and then by each component's mean, SD and log odds.
    by_mass = counts / masses.clip(_LEAST_DIVISOR)
    density = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    by_mean = -by_mass @ np.diff(density, axis=0) * shares / sds
    by_sd = -by_mass @ np.diff(density * np.nan_to_num(edges), axis=0) * shares / sds
    by_log_odds = shares * (by_mass @ component_masses - counts.sum() - tuning.PRIOR_NULL_SCORES)

    # The chain rule, from those to the parameters.
    gradient = np.empty(len(parameters))
    gradient[_NULL_MEAN] = by_mean.sum()
    gradient[_NULL_SD] = by_mean @ distances + by_sd @ spreads
    gradient[_DISTANCES] = null_sd * by_mean[1:] * _SIGNS
    gradient[_SPREADS] = null_sd * by_sd[1:]
    gradient[_LOG_ODDS] = by_log_odds[1:]
    return float(-log_likelihood / counts.sum()), -gradient / counts.sum()
