"""The narrower range of type II probes."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dmrkit._core.container import Data, modality
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.log import logger, progress
from dmrkit.pp._distributions import EDGES, Strata, autosomal, check_changeable, follow, histograms

_CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
_LOGS = np.log([_CENTRES, 1 - _CENTRES])
# As in BMIQ: where the states are first cut, and the steps from there. With more, the middle state takes up the
# shoulders of the peaks, and is no longer the same thing in both types.
_CUTS, _N_STEPS = (0.2, 0.75), 5
# Each state is given this many probes of the start's, so that an empty one has a shape.
_PRIOR = 2.0
_TAIL, _N_POINTS = 1e-4, 200


class _Mixture(NamedTuple):
    """Three beta distributions: of unmethylated, half methylated and methylated probes."""

    weights: Floats
    shapes: Floats

    def quantiles(self, state: int, other: Self, betas: Floats) -> Floats:
        """Return the betas at which a state has the quantiles that ``betas`` have in that of ``other``."""
        below = special.betainc(*other.shapes[state], betas)
        # The far tails are too thin to be fitted, so the curve runs straight through them.
        return np.where(np.abs(below - 0.5) < 0.5 - _TAIL, special.betaincinv(*self.shapes[state], below), np.nan)


def _fit(counts: Ints) -> _Mixture:
    """Fit by the EM algorithm, with each state's shapes from its moments."""
    start = np.eye(3)[np.searchsorted(_CUTS, _CENTRES)].T
    shares, prior = start, _PRIOR * start / start.sum(axis=1, keepdims=True)
    for _ in range(_N_STEPS + 1):
        masses = shares * counts + prior
        sizes = masses.sum(axis=1)
        mean = masses @ _CENTRES / sizes
        precision = mean * (1 - mean) / (masses @ _CENTRES**2 / sizes - mean**2) - 1
        shapes = np.c_[mean, 1 - mean] * precision[:, None]
        shares = special.softmax((shapes - 1) @ _LOGS + (np.log(sizes) - special.betaln(*shapes.T))[:, None], axis=0)
    return _Mixture(sizes / sizes.sum(), shapes)


def _curve(counts: Ints) -> Floats:
    """Return what each beta of type II becomes: by quantile at both ends, and on a straight line between them."""
    first, second = map(_fit, counts)
    # As in BMIQ, the lower half of the methylated state is stretched with the middle one.
    high = second.shapes[2, 0] / second.shapes[2].sum()
    low = min(np.interp(second.weights[0] * counts[1].sum(), np.r_[0, counts[1].cumsum()], EDGES), high / 2)
    lower, upper = np.linspace(0, low, _N_POINTS), np.linspace(high, 1, _N_POINTS)
    source = np.r_[0, lower, upper, 1]
    target = np.r_[0, first.quantiles(0, second, lower), first.quantiles(2, second, upper), 1]
    known = ~np.isnan(target)
    return np.interp(EDGES, source[known], np.maximum.accumulate(target[known]))


def correct_type2(data: Data, *, mod: str | None = None, copy: bool = False) -> Data | None:
    """Stretch each sample's type II betas to the range of its type I betas, after BMIQ (Teschendorff et al. 2013).

    Three beta distributions are fitted to the autosomal CpGs of each type. Unmethylated and methylated values of type
    II move to the same quantile of type I's, and those between are stretched to match. Unlike in BMIQ, the fit uses all
    probes, so nothing is random. Type I and SNP probes, and the layers, do not change.

    Needs ``var["design"]``, which :func:`dmrkit.io.read_idats` and manifests give.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Changes ``X``, and notes the step in ``uns["dmrkit"]["preprocessing"]``.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run11", 12, 1000, mishaps=False)
    >>> adata = dk.io.read_idats("run11/SampleSheet.csv", probes="run11/manifest.csv", genome="simulated")
    >>> dk.pp.correct_type2(adata)
    >>> adata.uns["dmrkit"]["preprocessing"]["correct_type2"]
    {'method': 'beta mixture'}
    """
    adata = modality(data, mod)
    check_changeable(adata, "correct_type2")
    strata = Strata.by_design(adata)
    counts = histograms(adata, strata, np.flatnonzero(autosomal(adata)))
    if counts[:, 1].any() and not counts[:, 0].any():
        raise ValueError("There are no values of type I probes to correct those of type II by.")
    curves = np.tile(EDGES, (adata.n_obs, 2, 1))
    curves[:, 1] = list(map(_curve, progress(counts, "Correcting type II", adata.n_obs)))
    logger.info("Corrected the type II probes of %d samples.", adata.n_obs)
    return follow(data, mod, copy, strata, curves, "correct_type2", {"method": "beta mixture"})
