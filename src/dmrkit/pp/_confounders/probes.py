"""The passes over the probes that surrogate variables need. None holds more than a chunk of the matrix per thread."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from dmrkit._core.chunks import CHUNK_PROBES, n_threads
from dmrkit._core.sampling import some_columns
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import Design
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.residuals import weighted_residuals
from dmrkit._tuning import confounders as tuning
from dmrkit.pp._confounders.components import ROUNDING
from dmrkit.pp._confounders.frames import Frame


class CentredProbes:
    """The M-values of a design's samples, less each probe's mean. A missing value counts as that mean."""

    def __init__(self, source: Source, design: Design) -> None:
        self.source = source
        self.values = source.values(design.rows, design.pools)
        # Within subjects, this model of the intercept alone also takes out each subject's mean.
        self._means = design.model._replace(columns=design.model.columns[:1], n_tested=0)

    def __len__(self) -> int:
        return int(self.source.adata.n_vars)

    def _map(self, columns: Ints, work: Callable[[Floats], Floats]) -> Floats:
        means = self._means

        def centre_and_work(chunk: Chunk) -> Floats:
            values = chunk.m_values
            weighted_residuals(means, values, np.ones(len(values)), values)
            return work(values)

        return self.source.map_chunks(self.values, columns, centre_and_work)

    def map_all(self, work: Callable[[Floats], Floats]) -> Floats:
        """Apply ``work`` to each chunk of probes x samples, and join the rows that it returns."""
        return self._map(np.arange(len(self)), work)

    def map_sample(self, work: Callable[[Floats], Floats]) -> Floats:
        """Do as :meth:`map_all` for a sample of the probes, which is chosen by their ids."""
        return self._map(some_columns(self.source.adata.var_names, tuning.N_SAMPLED_PROBES), work)

    def gram(self, weights: Floats, dtype: type[np.floating] = np.float64) -> Floats:
        """Return the samples' inner products, after each probe is multiplied by its weight."""
        means = self._means

        def product(chunk: Chunk) -> list[Floats]:
            weighted = np.empty(chunk.m_values.shape, dtype)
            weighted_residuals(means, chunk.m_values, weights[chunk.columns], weighted)
            return [np.asarray(weighted.T @ weighted, np.float64)]

        # Only one product per thread is held. The chunks, and the order in which they are added, are the same for any
        # number of threads, and so is the rounding.
        n_samples = means.columns.shape[1]
        total = np.zeros((n_samples, n_samples))
        used = np.flatnonzero(weights)
        probes_at_once = CHUNK_PROBES * n_threads(self.source.n_jobs)
        for first in range(0, len(used), probes_at_once):
            columns = used[first : first + probes_at_once]
            bounds = np.append(np.arange(0, len(columns), CHUNK_PROBES), len(columns))
            for part in self.source.map_chunks(self.values, columns, product, bounds):
                total += part
        return total


def regress(values: Floats, frame: Frame, directions: Floats) -> tuple[Floats, Floats]:
    """Return each probe's coefficients on ``directions``, and its residual sum of squares: 0 if the fit is exact.

    The ``directions`` are orthonormal columns, and orthogonal to the frame's nuisance terms, which are fitted too.
    """
    coefficients = values @ np.c_[frame.nuisance.T, directions]
    ss_total = np.vecdot(values, values)
    ss_residual = ss_total - np.vecdot(coefficients, coefficients)
    return coefficients[:, len(frame.nuisance) :], np.where(ss_residual > ROUNDING * ss_total, ss_residual, 0)


def f_test(ss_tested: Floats, n_tested: int, ss_residual: Floats, df: int) -> Floats:
    """Return the p-values of an F test, from its sums of squares. A constant probe gets NaN."""
    with np.errstate(invalid="ignore"):
        return special.betainc(df / 2, n_tested / 2, ss_residual / (ss_residual + ss_tested))


def are_hits(p_values: Floats) -> Bools:
    """Say which p-values are significant after Benjamini and Hochberg's correction, which takes each column apart."""
    return np.asarray(stats.false_discovery_control(np.nan_to_num(p_values, nan=1.0)) < tuning.HIT_FDR)


class HitCounts(NamedTuple):
    """How many of the sampled probes an F test finds, before and after an adjustment."""

    before: int
    after: int

    @property
    def most_are_lost(self) -> bool:
        """Whether there were hits to speak of, and over half of them are gone."""
        return self.before >= tuning.FEWEST_HITS and 2 * self.after < self.before


def count_hits(probes: CentredProbes, shared: Frame, before: Frame, after: Frame) -> HitCounts:
    """Count the hits in two models, each of which is the ``shared`` one with any further nuisance terms."""

    def p_values(values: Floats) -> Floats:
        ss_total = np.vecdot(values, values)
        ss_reduced = ss_total - np.sum((values @ shared.nuisance.T) ** 2, axis=1)
        columns = []
        for frame in (before, after):
            own_terms = frame.all_terms[len(shared.nuisance) :]
            ss_by_term = (values @ own_terms.T) ** 2
            ss_tested = ss_by_term[:, -shared.n_tested :].sum(axis=1)
            ss_residual = (ss_reduced - ss_by_term.sum(axis=1)).clip(0)
            columns.append(f_test(ss_tested, shared.n_tested, ss_residual, frame.df))
        varies = ss_reduced > ROUNDING * ss_total
        return np.column_stack(columns)[varies]

    counts = are_hits(probes.map_sample(p_values)).sum(axis=0)
    return HitCounts(int(counts[0]), int(counts[1]))
