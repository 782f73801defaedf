"""What the tools that call regions from per-probe statistics share: their input, their verdict and their tables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, modality
from dmrkit._core.results import probe_table, status_labels, test_table
from dmrkit._core.values import Chunk
from dmrkit._inference import tails
from dmrkit._inference.analytic import Prior, Verdict, least_squares, statistic
from dmrkit._inference.moderation import fit_prior
from dmrkit._inference.resampling import Strengths
from dmrkit._kernels import status
from dmrkit._kernels.jit import Codes, Floats, Ints
from dmrkit._kernels.linear import LinearFit
from dmrkit._kernels.runs import bounds_from_sizes, members_of, reduce_spans, run_ids, run_means
from dmrkit._kernels.spans import Spans
from dmrkit._methods.shared.analysis import Analysis, Tool
from dmrkit._methods.shared.windows import Autocorrelation, Smoother
from dmrkit._utils.text import listing
from dmrkit.io._summaries import Summaries

_LAG_STEP, _ENOUGH_TO_TELL = 50, 20


class Probes(NamedTuple):
    """The probes that a caller works on, in genome order, and what a test of each alone says."""

    state: Codes
    """For every probe with coordinates. The other fields are for those that are OK."""
    estimate: Floats
    delta_beta: Floats
    t: Floats
    log_p: Floats
    prior: Prior

    @property
    def kept(self) -> Ints:
        """Their positions among the probes with coordinates."""
        return np.flatnonzero(self.state == status.OK)


def fit_probes(run: Analysis, *, on_betas: bool = False) -> LinearFit:
    """Fit each probe with coordinates by least squares."""

    def fit(chunk: Chunk) -> LinearFit:
        values = chunk.betas if on_betas else chunk.m_values
        return least_squares(run.design.model, values, chunk.betas_if_any, robust=run.calibrated)

    run.require_one_term()
    probes = run.walk(run.genome.columns, fit)
    probes.status[(probes.status == status.OK) & (probes.ss_residual <= 1e-20 * probes.ss_tested)] = status.PERFECT_FIT
    return probes


def usable(run: Tool, state: Codes) -> Ints:
    """Return the probes whose state is OK, or say why there are none."""
    kept = np.flatnonzero(state == status.OK)
    if not len(kept):
        raise ValueError(f"{run.name} can use none of the probes: {listing(status_labels(state).unique())}.")
    return kept


def from_samples(run: Analysis, *, moderated: bool) -> Probes:
    """Test each probe's M-values by least squares, or by limma's moderated t."""
    fit = fit_probes(run)
    kept, prior = usable(run, fit.status), Prior.flat(len(fit.df))
    if moderated:
        prior = fit_prior(
            fit.ss_residual, np.where(fit.status == status.CONSTANT, 0, fit.df) if run.calibrated else fit.df
        )
    t, prior = statistic(fit, prior)[kept], prior.of(kept)
    log_p = tails.log_f_tail(t**2, 1, fit.df[kept] + prior.df)
    return Probes(fit.status, fit.estimate[kept, 0], fit.companion[kept, 0], t, log_p, prior)


def from_pvalues(
    name: str, arguments: Mapping[str, Any], *, moderated: bool = False
) -> tuple[Analysis | Summaries, Probes]:
    """Start a tool that needs only each probe's test: from the samples, or else from summary statistics."""
    if modality(arguments["data"], arguments["mod"]).n_obs == 0:
        summaries = Summaries(name, arguments)
        table = summaries.table.iloc[summaries.genome.columns]
        state = np.where(table["neg_log10_p"].notna(), status.OK, status.NO_STATISTIC).astype(np.int8)
        table = table.iloc[usable(summaries, state)]
        log_p = -np.log(10) * table["neg_log10_p"].to_numpy()
        t = table["statistic"].to_numpy()
        t = np.where(np.isnan(t), tails.normal_deviate(log_p), t)
        estimate, delta_beta = (table[column].to_numpy() for column in ("estimate", "delta_beta"))
        return summaries, Probes(state, estimate, delta_beta, t, log_p, Prior.flat(len(t)))
    run = Analysis(name, arguments)
    run.refuse_permutations()
    return run, from_samples(run, moderated=moderated)


def permutation_verdict(run: Analysis, strengths: Strengths, n_tests: int) -> Verdict:
    """Return p-values from the pooled permutations, and family-wise ones from the best of each.

    Beyond the strongest of the random permutations a calibrated ``pvalue`` falls as a normal tail does. That ranks the
    hits, and changes no ``padj``.
    """
    observed, null = strengths
    null.best[0] = np.inf
    log_p = np.log(null.pooled(observed, max(n_tests, 1)))
    padj = (
        null.familywise(observed)
        if run.params["correction"] == "bonferroni"
        else tails.adjust(log_p, "fdr_bh", n_tests)
    )
    strongest = null.best[1:].max(initial=0.0)
    if run.calibrated and run.params["n_arrangements"] > run.n_perms and (beyond := observed > strongest).any():
        fall = tails.log_chi2_tail(observed[beyond] ** 2, 1) - tails.log_chi2_tail(np.array([strongest**2]), 1)
        log_p[beyond] = log_p[beyond].max() + fall
    return Verdict(log_p, padj, np.full(len(log_p), np.nan))


def smoothed_verdict(run: Analysis | Summaries, probes: Probes, smoother: Smoother, spans: Spans) -> Verdict:
    """Judge each region by its strongest smoothed probe, against the strongest that a genome without signal has.

    Unlike a test of the regions themselves, that does not depend on a threshold that the real signal has lowered.
    """
    n_tests, genome, kept, windows = len(probes.t), run.genome, probes.kept, smoother.windows
    own = windows.cut_to(spans)
    if isinstance(run, Summaries):
        if n_tests >= _ENOUGH_TO_TELL and probes.log_p.max() < np.log(0.5):
            raise ValueError(
                f"The largest of these {n_tests:,} p-values is {np.exp(probes.log_p.max()):.2g}, so they are a "
                "selection of the best. Regions can be tested only with the p-values of all probes."
            )
        start, end = genome.offsets[kept], genome.end_offsets[kept]
        reach = int((start[windows.last - 1] - start[windows.first]).max())
        fitted = Autocorrelation.fit(start, end, probes.log_p, reach, max(_LAG_STEP, reach // 30))
        log_p = smoother.log_tail(own, tails.normal_deviate(probes.log_p), fitted.between(start, end, windows.pairs))
        padj = tails.adjust(log_p, run.params["correction"], n_tests)
        return Verdict(*(reduce_spans(np.minimum, part, spans) for part in (log_p, padj, np.full(n_tests, np.nan))))
    deviates = run.deviates()

    def work(chunk: Chunk) -> Strengths:
        return smoother.strengths(
            chunk.span, own, deviates, deviates.residuals(chunk.m_values), probes.prior.of(chunk.span)
        )

    observed, null = run.walk(genome.columns[kept], work, windows.clusters)
    return permutation_verdict(run, Strengths(reduce_spans(np.maximum, observed, spans), null), n_tests)


def published_verdict(run: Tool, log_p: Floats, n_tests: int, familywise: Floats | None = None) -> Verdict:
    """Correct a tool's own p-values, by its own ``familywise`` rule if it has one."""
    own = familywise if run.params["correction"] == "bonferroni" else None
    padj = tails.adjust(log_p, run.params["correction"], n_tests) if own is None else own
    return Verdict(log_p, padj, np.full(len(log_p), np.nan))


def effect_table(estimate: Floats, delta_beta: Floats, statistic: Floats, verdict: Verdict) -> pd.DataFrame:
    """Return the shared columns for tests that have no interval."""
    table = test_table([""], estimate[:, None], delta_beta[:, None], statistic, verdict)
    return table.drop(columns=["ci_low", "ci_high"])


def span_means(spans: Spans) -> Callable[[Floats], Floats]:
    """Return the function that averages per-probe values over each span."""
    members, bounds = members_of(spans.first, spans.last), bounds_from_sizes(spans.last - spans.first)
    return lambda values: run_means(values[members], bounds)


def store_spans(run: Tool, state: Codes, spans: Spans, tests: pd.DataFrame, **entries: Any) -> Data | None:
    """Store regions that are spans of the probes whose ``state`` is OK, with a row of ``tests`` each."""
    kept, bounds = np.flatnonzero(state == status.OK), bounds_from_sizes(spans.last - spans.first)
    members, region = kept[members_of(spans.first, spans.last)], np.full(len(state), -1)
    region[members] = run_ids(bounds)
    state = np.where((state == status.OK) & (region < 0), status.OUTSIDE, state).astype(np.int8)
    regions = pd.concat([run.genome.spans(members, bounds), tests], axis=1)
    return run.store(probe_table(run.adata, regions, run.genome.columns, region, state), regions=regions, **entries)
