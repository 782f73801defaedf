"""limma's moderated test of one score per probe, or per run of probes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dmrkit._core.tables import result_table, status_labels
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Evidence
from dmrkit._inference.consensus import consensus, probe_correlations
from dmrkit._inference.linear import standard_error, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import row_means
from dmrkit._methods.shared.method import Method

type Scores = Callable[[Chunk], tuple[Floats, Floats | None]]
"""Gives a chunk's scores x samples, and the same on the beta scale if there is one."""


@dataclass(kw_only=True)
class Moderated(Method):
    """As published, ``subject`` fits limma's consensus correlation."""

    def design_options(self) -> dict[str, Any]:
        """Keep the subjects in the model, if their correlation is to be fitted."""
        return {"correlated": not self.calibrated}

    def moderated_tests(
        self,
        columns: Ints,
        scores: Scores,
        bounds: Ints | None = None,
        *,
        trend: bool = False,
        robust: bool = False,
        blind: Scores | None = None,
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Test the scores of the probes at ``columns``, or of their runs, and return a table and its details.

        Scores that depend on the tested terms come with ``blind`` ones that do not, for a small study to permute.
        """
        model, terms = self.design.model, self.design.terms
        engine = self.engine("linear", len(columns if bounds is None else bounds[1:]))
        if self.design.comparison == "correlated samples":
            each = self.map_chunks(columns, lambda chunk: probe_correlations(model, scores(chunk)[0]), bounds)
            self.params["correlation"] = correlation = consensus(each)
            engine = replace(engine, model=model._replace(correlation=correlation))
        fit = self.map_chunks(columns, lambda chunk: engine.fit(*scores(chunk)), bounds)
        level = self.map_chunks(columns, lambda chunk: row_means(scores(chunk)[0]), bounds) if trend else None
        prior = fit_prior(fit, level, calibrated=self.calibrated, robust=robust)

        def test(chunk: Chunk) -> Evidence:
            own, kinds = prior.of(chunk.runs), [scores, blind] if blind else [scores]
            evidence = engine.test(LinearFit._make(part[chunk.runs] for part in fit), own)
            return engine.permute(evidence, (kind(chunk)[0] for kind in kinds), own, len(kinds) - 1)

        evidence = self.map_chunks(columns, test, bounds, reads=engine.permutes)
        n_tests = int(np.sum(fit.status == status.OK))
        p_values = engine.conclude(evidence, fit.estimate, n_tests, self.error_rate)
        table = result_table(fit.estimate, fit.beta_estimate, statistic(fit, prior), p_values, terms)
        table = table.assign(se_ols=np.nan if terms[1:] else standard_error(fit), status=status_labels(fit.status))
        inflation = tails.inflation(p_values.log_p, len(terms))
        return table, {"n_tests": n_tests, "inflation": inflation, "prior_df": float(prior.df.max())}
