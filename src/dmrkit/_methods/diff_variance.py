"""Scores whose mean is a probe's variability.

DiffVar (Phipson and Oshlack 2014, doi 10.1186/s13059-014-0465-4) takes deviations from the fitted means. One outlier
then moves those of its whole group, which passes for evidence from every sample. Deviations from the median (Brown and
Forsythe 1974, doi 10.1080/01621459.1974.10482955) stay as they were.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from dmrkit._core.results import Result
from dmrkit._core.values import Chunk
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.residuals import resistant_residuals
from dmrkit._kernels.runs import row_classes
from dmrkit._methods.shared.levels import Unit
from dmrkit._methods.shared.moderated import Moderated

# Medians keep an outlier from moving its group, and these steps keep it from tilting a slope.
_HUBER_STEPS = 8
_ROUNDING = 1e-9


def _cells(model: Model, groups: Ints) -> Ints:
    """Split ``groups`` for as long as the model has a mean for each part, as for the four cells of an interaction."""
    span = linalg.orth(np.vstack([model.columns, np.eye(groups.max() + 1)[:, groups]]).T)
    for column in model.columns[::-1]:
        parts = np.eye(groups.max() + 1)[:, groups] * (column == column[0])
        if len(np.unique(column)) == 2 and np.allclose(parts @ span @ span.T, parts):
            groups = row_classes(np.array([groups, column]))
    return groups


def _group_medians(residuals: Floats, groups: Ints) -> Floats:
    """Return probes x groups. Of two middle values, take the one on the side where most of a probe's residuals lie.

    Halfway between them, a small group that is split between two modes would be far out in every sample.
    """
    lower = np.count_nonzero(residuals < -_ROUNDING, axis=1) >= np.count_nonzero(residuals > _ROUNDING, axis=1)
    medians = np.empty((len(residuals), groups.max() + 1))
    for group in range(medians.shape[1]):
        ordered = np.sort(np.compress(groups == group, residuals, axis=1))
        n_seen = np.count_nonzero(~np.isnan(ordered), axis=1)
        medians[:, group] = ordered[np.arange(len(ordered)), (n_seen - lower) // 2]
    return medians


def deviations(model: Model, values: Floats, groups: Ints | None = None) -> Floats:
    """Return probes x samples of absolute deviations from the model's means, or from the medians of ``groups``."""
    residuals, scales = resistant_residuals(model._replace(n_tested=0), values, 0 if groups is None else _HUBER_STEPS)
    if groups is not None:
        residuals -= np.take(_group_medians(residuals, groups), groups, axis=1)
    np.abs(residuals, out=residuals)
    return np.multiply(residuals, scales, out=residuals)


@dataclass(kw_only=True)
class DiffVariance(Moderated):
    """Test whether each probe's M-values vary more in some samples than in others (DiffVar, Phipson and Oshlack 2014).

    This is the moderated test of :func:`ewas` on absolute residuals, scaled for leverage. With
    ``inference="published"``, the residuals are deviations from the fitted means. By default they are deviations from
    each group's median, since probes with skewed values would otherwise be false positives.

    Parameters
    ----------
    trend
        Let the prior variance depend on a probe's mean deviation.
    robust
        Protect the prior from probes with outlying variances, as limma's ``eBayes(robust=TRUE)`` does.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes the same slots as :func:`ewas`. ``estimate`` is the change in the
    mean absolute deviation of the M-values and ``delta_beta`` that of the betas, so both are positive where ``group``
    varies more.

    Examples
    --------
    >>> adata = dk.datasets.simulate(100, 600, effect=0)
    >>> adata.X[adata.obs["group"] == "case", 0] = [0.1, 0.3, 0.5, 0.7, 0.9] * 10  # one CpG varies widely in cases
    >>> dk.tl.diff_variance(adata, "group")
    >>> adata.varm["diff_variance"].query("padj < 0.01").index.tolist()
    ['cg00000000']
    """

    name = "diff_variance"
    citation = "DiffVar (Phipson and Oshlack 2014, doi:10.1186/s13059-014-0465-4)"
    needs_coordinates = False
    key_added: str = "diff_variance"
    correction: Correction = "fdr_bh"
    trend: bool = True
    robust: bool = True

    @property
    def unit(self) -> Unit:
        return "other"

    @cached_property
    def _groups(self) -> Ints | None:
        return _cells(self.design.independent, self.design.groups) if self.calibrated else None

    def _deviations(self, chunk: Chunk, *, on_betas: bool = False) -> Floats:
        """Score single samples whatever the subjects: a pair is equally far from its mean, and means vary less."""
        design, chunk = self.design, chunk.unpooled
        scores = deviations(design.independent, chunk.linear_betas if on_betas else chunk.scores, self._groups)
        return scores if design.pools is None else design.pools.average(scores)

    def scores(self, chunk: Chunk) -> Floats:
        return self._deviations(chunk)

    def compute(self) -> Result:
        def both(chunk: Chunk) -> Rows:
            linear = self.values.scale == "linear"
            return Rows(self.scores(chunk), None if linear else self._deviations(chunk, on_betas=True))

        table, details = self.moderated_tests(
            np.arange(self.adata.n_vars),
            both,
            trend=self.trend,
            robust=self.robust,
            for_prior=lambda chunk: Rows(self.scores(chunk)),
        )
        return Result(table.set_axis(self.adata.var_names), details=details)
