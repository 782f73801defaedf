"""Samples that two studies share, told by their values, since ids may differ or may agree by chance."""

import numpy as np
import pandas as pd

from dmrkit._kernels.jit import Floats

N_PROBES = 2000
"""How many of the probes that two studies share are compared."""
_FEWEST_PROBES = 20
# A sample that was normalised again is this much nearer to itself than to any other, in squared distance.
_NEARER = 0.2
# With this many probes, chance brings two samples so close that the factor has to be squared.
_FEW_PROBES = 100
# A sample that is this near to another of its own study is the same one.
_IDENTICAL = 1e-12


def _distances(one: Floats, other: Floats) -> tuple[Floats, Floats]:
    """Return the mean squared differences between the samples of two probes x samples, and the probes behind each."""
    seen = np.isfinite(one).astype(float)
    other_seen = np.isfinite(other).astype(float)
    one = np.nan_to_num(one)
    other = np.nan_to_num(other)
    n_probes = seen.T @ other_seen
    # sum((x - y)^2) = sum(x^2) - 2 sum(x y) + sum(y^2), over the probes that both samples have.
    squares = (one**2).T @ other_seen - 2 * one.T @ other + seen.T @ other**2
    return np.where(n_probes >= _FEWEST_PROBES, squares / n_probes.clip(1), np.inf), n_probes


def _nearest_within(values: Floats) -> Floats:
    """Return each sample's distance from the nearest other one of its study."""
    distances, _ = _distances(values, values)
    return np.asarray(np.where(distances > _IDENTICAL, distances, np.inf).min(axis=1))


def _centred(betas: pd.DataFrame) -> Floats:
    return betas.sub(betas.mean(axis=1), axis=0).to_numpy()


def shared_samples(ours: pd.DataFrame, theirs: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the pairs of ids that are one sample, from two tables of the same probes x their samples."""
    distances, n_probes = _distances(ours.to_numpy(), theirs.to_numpy())
    # Another normalisation shifts each probe.
    centred_distances, _ = _distances(_centred(ours), _centred(theirs))
    distances = np.minimum(distances, centred_distances)

    # Two samples are one if they are much nearer to each other than either is to any sample of its own study.
    nearest = np.minimum.outer(_nearest_within(ours.to_numpy()), _nearest_within(theirs.to_numpy()))
    factor = _NEARER ** (1 + _FEW_PROBES / n_probes.clip(_FEWEST_PROBES))
    limit = factor * np.nan_to_num(nearest, posinf=0)
    row, column = np.nonzero(distances < limit)
    return list(zip(ours.columns[row], theirs.columns[column], strict=True))
