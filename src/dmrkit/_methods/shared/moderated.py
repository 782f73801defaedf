"""limma's moderated test of one score per probe, or per run of probes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.tables import result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Analytic, with_intervals
from dmrkit._inference.consensus import consensus, probe_correlations
from dmrkit._inference.linear import Prior, in_units_of, least_squares, standard_error, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.single import Rows, each_alone
from dmrkit._kernels import status
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import row_means
from dmrkit._methods.shared.method import Method

type Reading = Callable[[Chunk], Rows]


class _Survey(NamedTuple):
    fit: LinearFit
    level: Floats | None


@dataclass(kw_only=True)
class Moderated(Method):
    """As published, ``subject`` fits limma's consensus correlation."""

    @property
    def has_signed_statistic(self) -> bool:
        return True

    def design_options(self) -> dict[str, Any]:
        """Keep the subjects in the model, if their correlation is to be fitted."""
        return {"correlated": not self.calibrated}

    def _published_model(self, columns: Ints, scores: Reading, bounds: Ints | None) -> Model:
        if self.design.comparison != "correlated samples":
            return self.model
        each = self.map_chunks(columns, lambda chunk: probe_correlations(self.model, scores(chunk).values), bounds)
        self.params["correlation"] = correlation = consensus(each)
        return self.model._replace(correlation=correlation)

    def moderated_tests(
        self,
        columns: Ints,
        scores: Reading,
        bounds: Ints | None = None,
        *,
        trend: bool = False,
        robust: bool = False,
        for_prior: Reading | None = None,
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Test the scores of the probes at ``columns``, or of their runs, and return a table and its details.

        ``for_prior`` gives the same without the betas, if that is quicker.
        """
        model, terms = self._published_model(columns, scores, bounds), self.design.terms
        engine = None
        if self.calibrated:
            engine = self.engine(self.probe_sample.n_testable if bounds is None else len(bounds) - 1)

        def survey(chunk: Chunk) -> _Survey:
            rows = (for_prior if engine and for_prior else scores)(chunk)
            fit = least_squares(engine.model, rows.standardised) if engine else least_squares(model, *rows[:2])
            if engine is None and rows.sds is not None:
                fit = in_units_of(fit, rows.sds)
            return _Survey(fit, row_means(rows.values) if trend else None)

        def prior_of(fit: LinearFit) -> Prior:
            return fit_prior(fit, level, calibrated=not self.repeats_limma, robust=robust)

        # The engine's sample of probes shows a plain prior well, which saves a pass over the data.
        surveyed = engine is None or trend or robust or bounds is not None
        fit, level = self.map_chunks(columns, survey, bounds) if surveyed else (LinearFit.empty(0, 1), None)
        if engine is not None:
            own = prior_of(fit) if surveyed else None
            tested = self.map_chunks(
                columns, lambda chunk: each_alone(engine, model, scores(chunk), own and own.of(chunk.runs)), bounds
            )
            fit, prior, p_values = tested.fit, prior_of(tested.fit), tested.conclude(self.error_rate)
        else:
            prior = prior_of(fit)
            log_p, margin = Analytic(model, calibrated=False).test(fit, prior)
            p_values = tails.corrected(log_p, self.error_rate, int(np.sum(fit.status == status.OK)))
            p_values = with_intervals(p_values, fit.estimate[:, -1], margin)
        table = result_table(fit.estimate, fit.beta_estimate, statistic(fit, prior), p_values, terms)
        table = table.assign(se_ols=np.nan if terms[1:] else standard_error(fit), status=status_labels(fit.status))
        inflation = tails.inflation(p_values.log_p, len(terms))
        return table, {"n_tests": p_values.n_tests, "inflation": inflation, "prior_df": float(prior.df.max())}
