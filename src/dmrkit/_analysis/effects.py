"""The design of a stored result, applied again to single probes."""

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis.arguments import Question
from dmrkit._analysis.study import values_for
from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, Samples
from dmrkit._core.params import Params
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.design import build_design
from dmrkit._design.terms import as_list
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.linear import least_squares, with_finite_t
from dmrkit._inference.read_effects import own_effects, read_effects
from dmrkit._inference.tails import log_chi2_tail
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.read_tables import independent_z
from dmrkit._utils.log import quietly


def compares_methylation(adata: AnnData, params: Params) -> bool:
    """Say whether a result is of samples' methylation against a variable, and not of an outcome or of summaries."""
    return bool(adata.n_obs) and params.get("variable") is not None and "effect" not in params


def probe_effects(data: Data, adata: AnnData, params: Params, columns: Ints) -> pd.DataFrame:
    """Return each probe's least-squares ``estimate``, ``delta_beta`` and ``neg_log10_p``.

    In a joint test the first two have a column for each term. On the linear scale they are the same.
    """
    question = Question.of(params)
    with quietly():
        design = build_design(
            Samples(data, adata),
            as_list(question.variable),
            question.covariates,
            question.levels,
            subject=question.subject,
            weights=params.get("weights"),
            comparison=question.comparison,
            calibrated=False,
            screen=False,
            allows_single_samples=True,
        )
    values = values_for(Source("probes", adata, None, params["layer"], params["scale"]), design)
    if "dispersion" in params:
        values.dispersion = params["dispersion"]
    mixed = design.comparison == "within and between subjects"
    model = design.model._replace(correlation=params["correlation"]) if mixed else design.model

    def of_two_samples(chunk: Chunk) -> Floats:
        assert chunk.reads is not None
        z = independent_z(*chunk.reads, design.compared_pair, np.arange(len(chunk.columns) + 1))
        effects = read_effects(model, chunk)
        return np.c_[effects.m_values.estimate, effects.betas.estimate, log_chi2_tail(z**2, 1) / -np.log(10)]

    def work(chunk: Chunk) -> Floats:
        if not design.has_replicates:
            return of_two_samples(chunk)
        fit = least_squares(model, chunk.m_values, chunk.linear_betas)
        if chunk.reads:
            fit = with_finite_t(fit, chunk.sds)
        log_p = Analytic(model, calibrated=False).test(fit).log_p
        effects = own_effects(model, chunk, fit)
        return np.c_[effects.estimate, effects.delta_beta, log_p / -np.log(10)]

    suffixes = [f"_{term}" for term in design.terms] if design.terms[1:] else [""]
    names = [*(name + suffix for name in ("estimate", "delta_beta") for suffix in suffixes), "neg_log10_p"]
    if not len(columns):
        return pd.DataFrame(columns=names, dtype=float)
    return pd.DataFrame(map_chunks(values, columns, work, label="probes", n_jobs=None), columns=names)
