"""The least-squares or moderated test of each probe alone, from which region callers start."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dmrkit._analysis.study import Study
from dmrkit._core.tables import status_labels
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.linear import Prior, in_units_of, least_squares, statistic, with_finite_t
from dmrkit._inference.moderation import fit_prior
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import span_means
from dmrkit._kernels.spans import Spans
from dmrkit._utils.text import listing


class Probes(NamedTuple):
    """The probes that a caller works on, in genome order, and what a test of each alone says."""

    state: Codes
    """The status of every probe with coordinates. The other fields are for those that are OK."""
    estimate: Floats
    delta_beta: Floats
    t: Floats
    log_p: Floats

    @property
    def kept(self) -> Ints:
        """The positions of those that are OK, among the probes with coordinates."""
        return np.flatnonzero(self.state == status.OK)

    def effects(self, spans: Spans) -> tuple[Floats, Floats]:
        """Return the mean ``estimate`` and ``delta_beta`` of each span."""
        return span_means(self.estimate, spans), span_means(self.delta_beta, spans)


def usable(tool: str, state: Codes) -> Ints:
    """Return the probes whose state is OK, or say why there are none."""
    kept = np.flatnonzero(state == status.OK)
    if not len(kept):
        raise ValueError(f"{tool} can use none of the probes: {listing(status_labels(state).unique())}.")
    return kept


def fit_chunk(study: Study, chunk: Chunk, *, on_betas: bool = False, unmoderated: bool = False) -> LinearFit:
    """Fit each probe by least squares. ``unmoderated`` says that its own residual variance will be divided by."""
    values = chunk.linear_betas if on_betas else chunk.m_values
    fit = least_squares(study.model, values, chunk.betas_if_any, sandwich=study.calibrated)

    # Counts have SDs that the model of their reads predicts.
    sds = chunk.beta_sds if on_betas else chunk.sds
    if sds is not None:
        return in_units_of(fit, sds)
    return with_finite_t(fit, None) if unmoderated else fit


def fit_probes(study: Study, *, on_betas: bool = False, unmoderated: bool = False) -> LinearFit:
    """Fit each probe with coordinates, for one tested term."""
    study.require_one_term()
    fit = partial(fit_chunk, study, on_betas=on_betas, unmoderated=unmoderated)
    return study.map_chunks(study.places.columns, fit)


def single_tests(study: Study, *, moderated: bool, on_betas: bool = False) -> Probes:
    """Test each probe's M-values or betas by least squares, or by limma's moderated t."""
    fit = fit_probes(study, on_betas=on_betas, unmoderated=not moderated)
    kept = usable(study.tool, fit.status)
    prior = fit_prior(fit, calibrated=not study.repeats_limma) if moderated else Prior.flat(len(fit.df))
    t = statistic(fit, prior)[kept]
    df = fit.df[kept] + prior.of(kept).df
    log_p = tails.log_f_tail(t**2, 1, df)
    return Probes(fit.status, fit.estimate[kept, 0], fit.beta_estimate[kept, 0], t, log_p)
