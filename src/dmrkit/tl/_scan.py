"""Small regions of any shape."""

from typing import Literal

import numpy as np
import pandas as pd

from dmrkit._core.container import Data
from dmrkit._core.values import Chunk, Scale
from dmrkit._design.terms import Names
from dmrkit._inference.resampling import Strengths
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import DF
from dmrkit._kernels.correlation import neighbour_correlations
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.linear import reduced_residuals
from dmrkit._methods import scan as method
from dmrkit._methods.shared.analysis import Analysis, Seed
from dmrkit._methods.shared.callers import effect_table, from_samples, permutation_verdict, span_means, store_spans
from dmrkit._methods.shared.candidates import Plan
from dmrkit._utils.checks import as_gap, check_choice
from dmrkit.tl._docs import shared_docs


@shared_docs
def scan(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated"] = "calibrated",
    correction: Correction = "bonferroni",
    max_gap: int = 1000,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "scan",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find single CpGs and small regions, whether they move one way or both, and whatever their correlation.

    Every probe, every short run of neighbours, every correlated block and every cluster is a candidate. Permutations
    give all of them one family-wise threshold, and the strongest that do not overlap are reported.

    Parameters
    ----------
    {data}
    {contrast}
    {own_inference}
    max_gap
        The largest distance, in bases, between neighbouring probes of a region.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``direction`` is ``"up"``, ``"down"`` or ``"both"``, ``estimate`` the mean change in M-values,
    and ``statistic`` the z that a single probe would need to be as convincing.
    """
    run = Analysis("scan", locals())
    check_choice("inference", inference, ("calibrated",))
    max_gap, probes = as_gap("max_gap", max_gap), from_samples(run, moderated=True)
    columns, close = run.genome.columns[probes.kept], np.diff(run.genome.offsets[probes.kept]) <= max_gap

    def correlations(chunk: Chunk) -> Floats:
        return neighbour_correlations(reduced_residuals(run.design.model, chunk.m_values))

    deviates = run.deviates()
    plan = Plan(close, run.walk(columns, correlations, overlap=1), int(deviates.basis.counts[DF]))
    search = method.Scan(deviates, plan)
    pieces = run.walk(
        columns,
        lambda chunk: search.call(chunk.m_values, chunk.span, chunk.bounds, probes.prior.of(chunk.span)),
        plan.clusters,
    )
    spans, strength = method.regions(pieces, close)
    verdict, mean = permutation_verdict(run, Strengths(strength, pieces.null), len(columns)), span_means(spans)
    tests = effect_table(mean(probes.estimate), mean(probes.delta_beta), strength, verdict)
    tests["direction"] = pd.Categorical.from_codes(method.directions(pieces.z, spans), pd.Index(method.DIRECTIONS))
    return store_spans(run, probes.state, spans, tests, n_tests=len(columns))
