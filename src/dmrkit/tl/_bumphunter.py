"""Bump hunting among single probes (Jaffe et al. 2012)."""

from typing import Literal

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import fit_probes, usable
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.tails import Correction
from dmrkit._regions.bumps import Units, check_hunt, hunt
from dmrkit._utils.checks import as_gap
from dmrkit._utils.seeds import Seed


@tool("method", "bumphunter (Jaffe et al. 2012, doi:10.1093/ije/dyr238)")
def bumphunter(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    cutoff: float | None = None,
    max_gap: int = 500,
    resampling: Literal["permutation", "bootstrap"] = "permutation",
    smooth: bool = False,
    span: int = 1000,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "bumphunter",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find runs of probes whose betas change by more than a cutoff, with bumphunter (Jaffe et al. 2012).

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, or a formula with one tested term, such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The level to compare with ``reference``, if there are more than two. Other levels stay in the model.
    reference
        The baseline level; by default the first category, or the first in sorted order. ``"rest"`` is all other levels,
        each weighted by its number of samples.
    contrast
        Weights of the variable's levels that sum to 0, such as ``{"b": 0.5, "c": 0.5, "a": -1}``, in place of ``group``
        and ``reference``.
    subject
        The ``obs`` column that marks paired or repeated samples.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` for p-values that control the false positive rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    cutoff
        The smallest absolute coefficient, on the beta scale, of a probe in a bump. By default it is the 99th percentile
        under the null hypothesis: for each probe separately or, with ``inference="published"``, over the whole genome.
    max_gap
        The largest distance, in bases, between neighbouring probes of a cluster.
    resampling
        ``"bootstrap"`` draws the full model's residuals with replacement, as bumphunter advises with covariates. It
        needs ``inference="published"``; the default permutations already allow for covariates.
    smooth
        Smooth the coefficients by local quadratic regression, which leaves out clusters of fewer than seven probes.
    span
        How far smoothing reaches to each side, in bases.
    n_perms
        The number of permutations or bootstrap samples, also for the published method; by default 999.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). ``estimate`` is a bump's
    mean coefficient and ``area`` the absolute value of their sum. ``statistic`` is that area as a z-score or, with
    ``inference="published"``, the area itself. ``uns[key_added]["cutoff"]`` is the cutoff, if all probes have the same.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.bumphunter(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "bumphunter", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    gap = as_gap("max_gap", max_gap)
    reach = as_gap("span", span, 1) if smooth else None
    source = Source("bumphunter", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, permutes_as_published=True)
    check_hunt(study, cutoff, resampling)

    fit = fit_probes(study, on_betas=True)
    positions = study.places.offsets[usable(study.tool, fit.status)]
    single_probes = Units(np.ones_like(positions), positions.astype(float))
    result = hunt(study, fit, single_probes, cutoff=cutoff, resampling=resampling, max_gap=gap, span=reach)
    options = {"cutoff": cutoff, "max_gap": max_gap, "resampling": resampling, "smooth": smooth, "span": span}
    return store_tests(study, result, output, options, unit="beta", signed=study.calibrated)
