"""cox."""

from typing import Literal

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction
from dmrkit._regions.given import GivenLike
from dmrkit._utils.seeds import Seed
from dmrkit.tl._epidemiology.outcomes import Cox


@tool("model", "Cox's regression of the time to the event on methylation")
def cox(
    data: Data,
    variable: Names,
    *,
    region: GivenLike | None = None,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    per: Literal["sd", "m", "percent"] = "sd",
    event: str,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "cox",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Regress the time to an event on each CpG, or on the mean of given regions, by Cox's proportional hazards.

    Estimates are those of R's ``coxph``, with Efron's method for ties. With ``comparison="within"``, each ``subject``,
    such as a pair of twins, is a stratum. With ``inference="published"``, p-values are Wald's.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column of the time to the event, or to the end of follow-up.
    region
        Regions, given as for :func:`region_mean`, whose mean is the predictor. By default each probe is.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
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
    per
        The change that a ratio is for: one ``"sd"`` of the M-values, one unit of ``"m"``, or one ``"percent"``
        point of beta.
    event
        The ``obs`` column that is 1, true or yes for an event, and 0, false or no for a sample that was censored.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so large studies
        need fewer, down to 199: from 20,000 tests of single probes or blocks on, and from a million probes in ``scan``.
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
    A copy if ``copy=True``, otherwise None. Writes a result like that of :func:`ewas` or, with ``region``, of
    :func:`region_mean`. ``estimate`` is the log of the ratio, ``se`` the standard error that agrees with the
    p-value, and ``se_wald`` Wald's. Where methylation separates the outcomes perfectly, the estimate is missing
    and ``status`` is ``"not converged"``. ``hazard_ratio`` has its confidence interval in ``hazard_ratio_low`` and
    ``hazard_ratio_high``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(100, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.obs["relapse"] = adata.obs["group"] == "case"  # the three regions lose methylation in cases
    >>> adata.obs["months"] = adata.obs["age"] / 2  # made-up follow-up times
    >>> dk.tl.cox(adata, "months", event="relapse", covariates=["sex"], region=adata.uns["truth"])
    >>> dk.get.regions(adata, "cox").sort_index()["hazard_ratio"].round(1).tolist()
    [0.4, 0.5, 0.3]
    """
    return Cox(**locals()).run()
