"""Methods that smooth the tests of single probes, and so can start from summary statistics too."""

from dataclasses import dataclass

import numpy as np

from dmrkit._core.results import Result, check_key
from dmrkit._core.tables import PValues
from dmrkit._core.values import Chunk
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.selection import selection_among
from dmrkit._kernels import status
from dmrkit._kernels.runs import reduce_spans
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.method import Method, Probes, usable
from dmrkit._regions.windows import Autocorrelation, Smoother, Windows
from dmrkit._utils.text import listing
from dmrkit.io._summaries import tests_key

_LAG_STEP, _ENOUGH_TO_TELL = 50, 20
_NEED_SAMPLES = ("variable", "covariates", "group", "reference", "subject", "comparison", "n_perms", "layer", "scale")


def permuted_p_values(call: Method, probes: Probes, smoother: Smoother, spans: Spans) -> PValues:
    """Judge each region by its strongest smoothed probe, against the strongest that a genome without signal has.

    Unlike a test of the regions themselves, that does not depend on a threshold that the real signal has lowered.
    """
    engine, own = call.engine(), smoother.windows.cut_to(spans)

    def work(chunk: Chunk) -> Strengths:
        return smoother.strengths(chunk.span, own, Scores.of(engine, chunk.scores))

    observed, null = call.map_chunks(call.places.columns[probes.kept], work, smoother.windows.clusters)
    return null.p_values(reduce_spans(np.maximum, observed, spans), call.error_rate, len(probes.t))


@dataclass
class Smoothing(Method):
    """Without samples, the tests are those in ``varm["ewas"]`` or ``varm["meta"]``."""

    variable: Names | None = None  # type: ignore[assignment]

    def test_probes(self, *, moderated: bool, on_betas: bool = False) -> Probes:
        """Test the samples' values, or else look the tests up."""
        if self.adata.n_obs:
            return super().test_probes(moderated=moderated, on_betas=on_betas)
        if given := [name for name in _NEED_SAMPLES if self.params[name] is not None and np.size(self.params[name])]:
            raise ValueError(f"These are summary statistics without samples, so {listing(given)} cannot apply.")
        check_key(self.key_added, reserved=(key := tests_key(self.adata)))
        summaries, null = Result.read(self.adata, key), "autocorrelation" if self.calibrated else "published"
        self.params |= {"contrast": summaries.params["contrast"], "rng": None, "null": null}
        table = summaries.probes.iloc[self.places.columns]
        state = np.where(table["neg_log10_p"].notna(), status.OK, status.NO_STATISTIC).astype(np.int8)
        columns = table.iloc[usable(self, state)][["estimate", "delta_beta", "statistic", "neg_log10_p"]]
        estimate, delta_beta, t, neg_log10_p = np.array(columns.to_numpy().T, order="C")
        log_p = -np.log(10) * neg_log10_p
        t = np.where(np.isnan(t), tails.normal_deviate(log_p), t)
        return Probes(state, estimate, delta_beta, t, log_p)

    def smoothed_p_values(self, probes: Probes, smoother: Smoother, spans: Spans) -> PValues:
        """Judge each region by its strongest smoothed probe: by permutations, or else by the autocorrelation."""
        if self.adata.n_obs:
            return permuted_p_values(self, probes, smoother, spans)
        each = self._from_autocorrelation(probes, smoother, smoother.windows.cut_to(spans))
        log_p, fwer, fdr = (reduce_spans(np.minimum, part, spans) for part in (each.log_p, each.fwer, each.fdr))
        return PValues(log_p, fwer, fdr, each.correction, each.n_tests)

    def _from_autocorrelation(self, probes: Probes, smoother: Smoother, own: Windows) -> PValues:
        n_tests, windows = len(probes.t), smoother.windows
        if selection := selection_among(probes.log_p, _ENOUGH_TO_TELL):
            raise ValueError(f"{selection}. Regions can be tested only with the p-values of all probes.")
        start, end = self.places.offsets[probes.kept], self.places.end_offsets[probes.kept]
        reach = int((start[windows.last - 1] - start[windows.first]).max())
        fitted = Autocorrelation.fit(start, end, probes.log_p, reach, max(_LAG_STEP, reach // 30))
        log_p = smoother.log_tail(own, tails.normal_deviate(probes.log_p), fitted.between(start, end, windows.pairs))
        return tails.corrected(log_p, self.error_rate, n_tests)
