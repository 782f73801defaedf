"""The p-values of single probes that ``rda_region`` lists with their loadings. No other result depends on them."""

import numpy as np

from dmrkit._analysis.study import Study
from dmrkit._core.sampling import some_columns
from dmrkit._core.values import Chunk
from dmrkit._inference.analytic import Analytic
from dmrkit._inference.engine import Engine
from dmrkit._inference.linear import least_squares
from dmrkit._inference.scores import Scores, Statistics
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._tuning import engine as tuning


def log_p_as_in_ewas(study: Study, engine: Engine, columns: Ints, usable: Ints) -> Floats:
    """Test the probes at ``columns`` as ``ewas`` does, against the permutations of the genome's ``usable`` ones.

    Of a large genome, only as many probes are permuted as give enough statistics. The given regions have no part in
    that choice, so a probe's p-value does not depend on them.
    """

    def test_pooled(chunk: Chunk) -> Statistics:
        return Scores.of(engine, chunk.scores).test_each()

    def test_given(chunk: Chunk) -> Floats:
        scores = Scores.of(engine, chunk.scores)
        return np.where(scores.fit.status == status.OK, np.abs(scores.observed.z[:, 0]), np.nan)

    statistics_per_probe = max(engine.n_perms, 1) * engine.model.n_tested
    n_pooled = max(tuning.ENOUGH_STATISTICS // statistics_per_probe, tuning.SAMPLED_PROBES)
    _, null = study.map_chunks(some_columns(study.adata.var_names, n_pooled, usable), test_pooled)

    # With one place, the pool alone sets the number of chances, however many probes are given.
    return null.p_values(study.map_chunks(columns, test_given), "fdr_bh", n_places=1).log_p


def log_p_by_least_squares(study: Study, columns: Ints) -> Floats:
    """Test each of the probes at ``columns`` by the ordinary t or F test."""
    fit = study.map_chunks(columns, lambda chunk: least_squares(study.model, chunk.m_values))
    return Analytic(study.model, calibrated=False).test(fit).log_p
