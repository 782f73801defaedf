"""Tests of one score at a time: a probe's M-values, or the mean of a block or region (docs/formulas.md, 5 to 7)."""

from typing import NamedTuple

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference.engine import Engine
from dmrkit._inference.hypothesis_weights import with_weighted_rates
from dmrkit._inference.intervals import with_intervals
from dmrkit._inference.linear import Prior, least_squares, with_finite_t
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import LinearFit


class Rows(NamedTuple):
    """The scores that are to be tested, one in each row."""

    values: Floats
    """Scores x samples, on the scale of the estimates."""
    betas: Floats | None = None
    """The same on the beta scale, if there is one."""
    sds: Floats | None = None
    """What is known beforehand of each score's SD, as it is for counts from their depth."""
    stand_in: Floats | None = None
    """What is tested in place of ``values``, if their mean would move with their variance."""
    hypothesis_weights: Floats | None = None
    """Each score's part of the error rate, if they do not all get the same."""

    @property
    def standardised(self) -> Floats:
        """The y_ji that are tested, in units in which all scores are expected to vary alike."""
        values = self.values if self.stand_in is None else self.stand_in
        return values if self.sds is None else values / self.sds[:, None]


class Tested(NamedTuple):
    """The estimates and statistics of some scores. Those of all chunks are joined before p-values can be given."""

    fit: LinearFit
    """The fit without the sample weights, whose estimates are the published method's."""
    statistics: Statistics
    margin: Floats
    """Half the width of an interval around that estimate, which holds the 95% interval of the weighted one."""
    hypothesis_weights: Floats | None = None
    weighted: Statistics | None = None
    """The statistics with those weights, which give the error rates."""

    def p_values(self, correction: Correction) -> PValues:
        """Return a whole genome's p-values (section 6), with the intervals of the last tested term (section 7)."""
        p_values = self.statistics.null.p_values(self.statistics.observed, correction)
        if self.weighted is not None and self.hypothesis_weights is not None:
            weighted = self.weighted.null.p_values(self.weighted.observed, correction)
            p_values = with_weighted_rates(p_values, weighted, self.hypothesis_weights)
        return with_intervals(p_values, self.fit.estimate[:, -1], self.margin)


def row_tests(engine: Engine, model: Model, rows: Rows, prior: Prior | None = None) -> Tested:
    """Return each row's z in all draws (section 5), and its estimate by the unweighted ``model`` (section 7)."""
    # The test is of standardised values in the weighted model, and the estimates are of the values as they are.
    standardised = rows.standardised
    if standardised is rows.values and np.array_equal(engine.model.root_weights, model.root_weights):
        # There is no difference, so one fit serves for both.
        scores = Scores.of(engine, standardised, prior, rows.betas)
        fit = scores.fit
    else:
        scores = Scores.of(engine, standardised, prior)
        # With the sandwich variance, a row whose effect rests on one sample gets a status that says so.
        fit = least_squares(model, rows.values, rows.betas, sandwich=True)

    weighted_estimate = scores.fit.estimate[:, -1]
    weighted_margin = scores.margin
    if rows.sds is not None:
        fit = with_finite_t(fit, rows.sds)
        weighted_estimate = rows.sds * weighted_estimate
        weighted_margin = rows.sds * weighted_margin

    # The interval is centred on the estimate that is reported, and is widened until it holds the weighted interval.
    margin = weighted_margin + np.abs(fit.estimate[:, -1] - weighted_estimate)
    weights = rows.hypothesis_weights
    if weights is None:
        return Tested(fit, scores.test_each(), margin)
    plain, weighted = scores.test_with_weights(np.array([np.ones(len(weights)), weights]))
    return Tested(fit, plain, margin, weights, weighted)
