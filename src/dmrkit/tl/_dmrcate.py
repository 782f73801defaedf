"""Regions by kernel smoothing of moderated t statistics."""

from typing import Literal

import numpy as np

from dmrkit._core.container import Data
from dmrkit._core.values import Scale
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction, normal_deviate
from dmrkit._kernels.runs import bounds_from_sizes, members_of, reduce_spans
from dmrkit._kernels.spans import Spans
from dmrkit._methods import dmrcate as method
from dmrkit._methods.shared.analysis import Seed
from dmrkit._methods.shared.callers import (
    effect_table,
    from_pvalues,
    published_verdict,
    smoothed_verdict,
    span_means,
    store_spans,
)
from dmrkit._utils.checks import as_gap, check_between, check_count
from dmrkit.tl._docs import shared_docs


@shared_docs
def dmrcate(
    data: Data,
    variable: Names | None = None,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    correction: Correction = "bonferroni",
    bandwidth: int = 1000,
    scaling: float = 2,
    fdr: float = 0.05,
    min_cpgs: int = 2,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "dmrcate",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions of large moderated t statistics, whatever their directions, with DMRcate (Peters et al. 2015).

    There are no regions unless single probes are discoveries. On summary statistics from
    :func:`dmrkit.io.read_sumstats`, leave out ``variable``. As published, ``padj`` is ``min_smoothed_fdr`` whatever the
    ``correction``.

    Parameters
    ----------
    {data}
    {design}
    bandwidth
        The largest distance, in bases, between neighbouring significant probes of a region: DMRcate's ``lambda``.
    scaling
        The kernel's SD is ``bandwidth / scaling``: DMRcate's ``C``.
    fdr
        As many smoothed probes are significant as limma finds at this false discovery rate.
    min_cpgs
        The fewest CpGs of a region.
    {always_perms}
    {source}
    {target}
    {rng}
    {run}

    Returns
    -------
    {regions_written} ``estimate`` and ``delta_beta`` (DMRcate's ``meandiff``) are means over a region's probes,
    ``statistic`` is the z of its strongest smoothed probe, and ``min_smoothed_fdr``, ``stouffer``, ``hmfdr``,
    ``fisher`` and ``maxdiff`` are DMRcate's own.
    """
    run, probes = from_pvalues("dmrcate", locals(), moderated=True)
    check_between("scaling", scaling, 0.2, np.inf)
    check_between("fdr", fdr, 0, 1)
    check_count("min_cpgs", min_cpgs, 1)
    bandwidth = as_gap("bandwidth", bandwidth, 1)
    smoother = method.smoother(run.genome.offsets[probes.kept], bandwidth / min(scaling, 1e12))
    every = method.regions(smoother.windows, probes.t, probes.log_p, fdr, bandwidth)
    _, first, last = every.spans
    large = run.genome.count_cpgs(probes.kept[members_of(first, last)], bounds_from_sizes(last - first)) >= min_cpgs
    spans, found = Spans._make(part[large] for part in every.spans), every._asdict()
    own = {name: found[name][large] for name in every._fields[2:]}
    if run.calibrated:
        verdict = smoothed_verdict(run, probes, smoother, spans)
    else:
        verdict = published_verdict(run, every.log_p[large], len(probes.t))._replace(padj=own["min_smoothed_fdr"])
        run.params["correction"] = "fdr_bh"
    mean = span_means(spans)
    tests = effect_table(mean(probes.estimate), mean(probes.delta_beta), normal_deviate(every.log_p[large]), verdict)
    low, high = (reduce_spans(extreme, probes.delta_beta, spans) for extreme in (np.fmin, np.fmax))
    tests = tests.assign(**own, maxdiff=np.where(high >= -low, high, low))
    return store_spans(run, probes.state, spans, tests, n_tests=len(probes.t))
