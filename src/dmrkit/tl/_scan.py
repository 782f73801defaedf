"""The scan for single CpGs and small regions. Its statistics are in :mod:`dmrkit._regions.scan`."""

from typing import Literal

from dmrkit._analysis.arguments import Procedure, Question, require_calibrated
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._analysis.thresholds import Origin
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.tails import Correction
from dmrkit._regions.scan.search import scan_result
from dmrkit._utils.checks import as_gap
from dmrkit._utils.seeds import Seed


@tool("method", "dmrkit's scan for small regions")
def scan(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    contrast: LevelWeights | None = None,
    subject: str | None = None,
    comparison: Level | None = None,
    min_delta: float | None = None,
    inference: Literal["calibrated"] = "calibrated",
    correction: Correction | None = None,
    max_gap: int = 1000,
    max_width: int | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "scan",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find single CpGs and small regions, whether their CpGs change in one direction or both, correlated or not.

    Every probe, every short run of neighbours, every correlated block and every cluster is a candidate. Permutations
    give all of them one family-wise threshold, and the strongest that do not overlap are reported. In sequencing, each
    sample's reads are pooled over a window before it is tested.

    A group may be a single sample. It is then compared with the spread of the other group, or read by read with another
    single sample. Such a result is about those samples, and not about their populations.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"`` or
        ``"~ bs(age, df=3)"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested jointly.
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
    min_delta
        Look for regions whose mean change in beta, ``delta_beta``, is beyond this, up or down, and test that. For data
        that are no betas, it is a mean change in their values.
    inference
        Only ``"calibrated"``, since this method has no published form.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    max_gap
        The largest distance, in bases, between neighbouring probes of a region.
    max_width
        Hits are joined up to this many bases: by default 10,000, or ten times ``max_gap`` if that is more. A broader
        change comes in pieces, and :func:`blockfinder` finds it whole.
    n_perms
        The number of permutations; by default 999. All probes contribute to the null distribution, so studies of over a
        million probes need fewer, down to 199.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests``, ``null_share`` and ``regions``).
    ``direction`` is ``"up"``, ``"down"`` or ``"both"``, ``estimate`` the mean change in M-values, and ``statistic`` the
    z-score that an average probe would need to be equally significant. A joint test has an estimate for each term. If
    it is of one factor, ``stands_out`` is the level that differs most from the rest, ``direction`` is that level's, and
    ``differences`` names the levels that differ in each hit, as in ``"b, c > a"``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group", reference="control", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "scan", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs", "direction"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs direction
    0       chr4  497600       6        up
    1       chr4  508095       5        up
    2       chr5   22781      12        up
    """
    require_calibrated("scan", inference)
    gap = as_gap("max_gap", max_gap)
    width = None if max_width is None else as_gap("max_width", max_width, 1)
    source = Source("scan", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    study = prepare(source, question, procedure, min_delta=min_delta, allows_single_samples=True)

    result = scan_result(study, gap, width)
    options = {"min_delta": min_delta, "max_gap": max_gap, "max_width": max_width}
    origin = Origin(searched=True, engine_z=result.regions["statistic"].to_numpy())
    return store_tests(study, result, output, options, origin=origin)
