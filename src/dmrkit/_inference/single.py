"""Tests of one score at a time: a probe's M-values, or the mean of a block or region."""

from typing import NamedTuple

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference.analytic import with_intervals
from dmrkit._inference.linear import Prior, least_squares, with_finite_t
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit


class Rows(NamedTuple):
    """Scores x samples."""

    values: Floats
    betas: Floats | None = None
    """The same on the beta scale, if there is one."""
    sds: Floats | None = None
    """What is known beforehand of each score's SD."""
    stand_in: Floats | None = None
    """What is permuted instead, if the mean of ``values`` would move with their variance."""

    @property
    def standardised(self) -> Floats:
        """The values, in units in which the scores are expected to vary alike."""
        values = self.values if self.stand_in is None else self.stand_in
        return values if self.sds is None else values / self.sds[:, None]


class Tested(NamedTuple):
    """One row per score."""

    fit: LinearFit
    """Without the variance weights, as published."""
    strengths: Strengths
    margin: Floats
    """Half the width of an interval around that estimate, which holds the 95% interval of the weighted one."""

    def conclude(self, correction: Correction) -> PValues:
        """Return the p-values of a whole genome, with the intervals of the last tested term."""
        p_values = self.strengths.null.p_values(self.strengths.observed, correction)
        return with_intervals(p_values, self.fit.estimate[:, -1], self.margin)


def each_alone(engine: Resampling, model: Model, rows: Rows, prior: Prior | None = None) -> Tested:
    """Test each row, and estimate its effects by ``model``."""
    alike = rows.standardised is rows.values and np.array_equal(engine.model.root_weights, model.root_weights)
    scores, sds = (
        Scores.of(engine, rows.standardised, prior, rows.betas if alike else None),
        1 if rows.sds is None else rows.sds,
    )
    fit = scores.fit if alike else least_squares(model, rows.values, rows.betas, robust=True)
    if rows.sds is not None:
        fit = with_finite_t(fit, rows.sds)
    margin = sds * scores.margin + np.abs(fit.estimate[:, -1] - sds * scores.fit.estimate[:, -1])
    return Tested(fit, scores.test_each(), margin)
