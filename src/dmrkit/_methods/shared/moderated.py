"""limma's moderated test of one score per probe, or per run of probes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.results import status_labels, test_table
from dmrkit._core.values import Chunk
from dmrkit._inference.analytic import Evidence, conclude, standard_error, statistic
from dmrkit._inference.consensus import consensus, probe_correlations
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.tails import inflation
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import run_means
from dmrkit._methods.shared.analysis import Analysis

type Scores = Callable[[Chunk], tuple[Floats, Floats | None]]
"""Gives a chunk's scores x samples, and the same on the beta scale if there is one."""


class Moderated(NamedTuple):
    """A row per score, and what describes them all."""

    table: pd.DataFrame
    summary: dict[str, float]


def probe_scores(chunk: Chunk) -> tuple[Floats, Floats | None]:
    """Return each probe's M-values and betas."""
    return chunk.m_values, chunk.betas_if_any


def moderated_tests(
    run: Analysis,
    columns: Ints,
    scores: Scores,
    bounds: Ints | None = None,
    *,
    trend: bool = False,
    robust: bool = False,
    blind: Callable[[Chunk], Floats] | None = None,
) -> Moderated:
    """Test the scores of the probes at ``columns``, or of the runs of them between ``bounds``.

    Scores that depend on the tested terms come with ``blind`` ones that do not, for a small study to permute.
    """
    test, model, k = (
        run.inference(len(columns if bounds is None else bounds[1:])),
        run.design.model,
        len(run.design.terms),
    )
    if run.design.comparison == "correlated samples":
        correlation = consensus(run.walk(columns, lambda chunk: probe_correlations(model, scores(chunk)[0]), bounds))
        test = replace(test, model=test.model._replace(correlation=correlation))
        run.params["correlation"] = correlation

    fit = run.walk(columns, lambda chunk: test.fit(*scores(chunk)), bounds)
    everyone = np.array([0, len(run.design.variables)])
    level = run.walk(columns, lambda chunk: run_means(scores(chunk)[0].T, everyone)[0], bounds) if trend else None
    # limma counts constant probes, and many of them would wreck the prior.
    prior_df = np.where(fit.status == status.CONSTANT, 0, fit.df) if run.calibrated else fit.df
    prior = fit_prior(fit.ss_residual, prior_df, level, robust=robust)

    def weigh(chunk: Chunk) -> Evidence:
        part_prior = prior.of(chunk.runs)
        evidence = test.weigh(LinearFit._make(field[chunk.runs] for field in fit), part_prior)
        if test.permutations is None:
            return evidence
        every = [scores(chunk)[0], *([blind(chunk)] if blind else [])]
        return test.permute(evidence, every, part_prior, len(every) - 1)

    n_tests = int(np.count_nonzero(fit.status == status.OK))
    verdict = conclude(
        run.walk(columns, weigh, bounds, reads=test.permutations is not None),
        fit.estimate,
        run.params["correction"],
        n_tests,
    )
    table = test_table(run.design.terms, fit.estimate, fit.companion, statistic(fit, prior), verdict)
    table["se_ols"] = standard_error(fit) if k == 1 else np.nan
    table["status"] = status_labels(fit.status)
    return Moderated(
        table, {"n_tests": n_tests, "inflation": inflation(verdict.log_p, k), "prior_df": float(prior.df.max())}
    )
