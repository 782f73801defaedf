"""Block finding: bump hunting on the means of clusters of open-sea probes (Aryee et al. 2014)."""

from typing import Literal

import numpy as np

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import fit_probes, usable
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data
from dmrkit._core.depth import is_sequenced
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._regions.bumps import Units, check_hunt, hunt
from dmrkit._tuning import callers as tuning
from dmrkit._utils.checks import as_gap
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import listing
from dmrkit.tl._count_blocks import find_blocks

_ISLAND_RELATION = "island_relation"


def _in_sparse_stretches(positions: Ints) -> Bools:
    """Say which sequenced sites have fewer neighbours than those of a CpG island."""
    reach = tuning.ISLAND_WINDOW // 2
    n_near = np.searchsorted(positions, positions + reach) - np.searchsorted(positions, positions - reach)
    if n_near.min() >= tuning.ISLAND_CPGS:
        raise ValueError("All sites are as dense as in a CpG island. Mark those to use in a column, for open_sea=.")
    return n_near < tuning.ISLAND_CPGS


def _in_open_sea(source: Source, column: str) -> Bools:
    """Say which of the probes with coordinates lie in the open sea, far from any CpG island."""
    var = source.adata.var
    if column == _ISLAND_RELATION and column not in var and is_sequenced(source.adata):
        return _in_sparse_stretches(source.places.offsets)
    if column not in var:
        raise KeyError(
            f"blockfinder uses open-sea probes, but var has no column {column!r}. Add a manifest with "
            "pp.add_coordinates, or name a boolean column with open_sea=. An array's name gives islands, if its "
            "annotation can be downloaded."
        )
    # Manifests spell it in many ways, such as "OpenSea", "open sea" and "Open_Sea".
    labels = var[column].astype("str").str.replace(r"[\W_]", "", regex=True).str.lower()
    chosen = labels.isin(["opensea", "true"]).to_numpy()[source.places.columns]
    if not chosen.any():
        raise ValueError(
            f"No probe is 'OpenSea' or True in var[{column!r}], which has {listing(var[column].unique())}."
        )
    return chosen


def _collapse(positions: Ints, max_gap: int, max_width: int) -> Units:
    """Join probes across gaps up to ``max_gap``, and cut each such run every ``max_width`` bases."""
    runs = bounds_of(np.diff(positions) <= max_gap)
    run = run_ids(runs)
    piece = (positions - positions[runs[run]]) // max_width
    bounds = bounds_of((np.diff(run) == 0) & (np.diff(piece) == 0))
    middle = (positions[bounds[:-1]] + positions[bounds[1:] - 1]) / 2
    return Units(np.diff(bounds), middle)


@tool("method", "minfi's block finder (Aryee et al. 2014, doi:10.1093/bioinformatics/btu049)")
def blockfinder(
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
    span: int = 250000,
    max_width: int = 1500,
    open_sea: str = "island_relation",
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "blockfinder",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find blocks of hundreds of kilobases in which open-sea methylation changes, as minfi does (Aryee et al. 2014).

    Close open-sea probes are averaged into clusters, whose coefficients are smoothed and searched for bumps. In
    sequencing, reads are summed over tiles of a fiftieth of ``span``, which :func:`scan` then tests. That
    needs no annotation and no replicates.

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
        The smallest absolute coefficient, on the beta scale, of a cluster in a block. By default it is the 99th
        percentile under the null hypothesis: for each cluster separately or, with ``inference="published"``, over the
        whole genome. In sequencing, it is the smallest mean change of a block's tiles, by default 0.1.
    max_gap
        The largest distance between neighbouring probes of a cluster.
    resampling
        As for :func:`bumphunter`.
    span
        How far smoothing reaches to each side, and the largest gap in a block, in bases. Stretches with fewer than
        seven clusters are left out.
    max_width
        The largest width of a cluster.
    open_sea
        The ``var`` column that is ``"OpenSea"`` or ``True`` for the probes to use. Sequencing without
        ``island_relation`` uses the sites that have fewer than 40 CpGs in the surrounding kilobase.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). The columns are those of
    :func:`bumphunter`, and ``n_cpgs`` counts open-sea CpGs. Tiles give no ``area``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(40, 3000, effect=0)
    >>> adata.var["open_sea"] = True  # a manifest's island_relation is used by default
    >>> adata.X[adata.obs["group"] == "case", 100:250] *= 0.8  # a block on chr1 loses methylation
    >>> dk.tl.blockfinder(adata, "group", open_sea="open_sea")
    >>> dk.get.regions(adata, "blockfinder", alpha=0.001)["Chromosome"].tolist()
    ['chr1']
    """
    reach = as_gap("span", span, 1)
    gap = as_gap("max_gap", max_gap)
    width = as_gap("max_width", max_width, 1)
    source = Source("blockfinder", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    on_tiles = procedure.calibrated and source.values().coverage is not None
    study = prepare(source, question, procedure, permutes_as_published=True, allows_single_samples=on_tiles)
    check_hunt(study, cutoff, resampling)

    in_open_sea = _in_open_sea(source, open_sea)
    if on_tiles:
        study.require_one_term()
        result = find_blocks(study, in_open_sea, reach, cutoff)
    else:
        fit = fit_probes(study, on_betas=True)
        fit.status[~in_open_sea] = status.NOT_OPEN_SEA
        clusters = _collapse(study.places.offsets[usable(study.tool, fit.status)], gap, width)
        result = hunt(study, fit, clusters, cutoff=cutoff, resampling=resampling, max_gap=reach, span=reach)
    options = {
        "cutoff": cutoff,
        "max_gap": max_gap,
        "resampling": resampling,
        "span": span,
        "max_width": max_width,
        "open_sea": open_sea,
    }
    return store_tests(study, result, output, options, unit="beta", signed=study.calibrated)
