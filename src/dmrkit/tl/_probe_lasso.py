"""Probe Lasso: windows whose width follows the spacing of probes in their kind of place (Butcher and Beck 2015)."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._analysis.arguments import Inference, Procedure, Question
from dmrkit._analysis.finish import store_tests
from dmrkit._analysis.probes import Probes, single_tests
from dmrkit._analysis.registry import tool
from dmrkit._analysis.study import Study, prepare
from dmrkit._core.container import Data, placed_var
from dmrkit._core.output import Output
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import LevelWeights, Names
from dmrkit._genome import links
from dmrkit._genome.coordinates import CHROMOSOME_SPACING
from dmrkit._inference import tails
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, filled, members_of, merged, observed_spans, unit_rows
from dmrkit._kernels.spans import Spans
from dmrkit._regions.smoothing import one_sided, permuted_p_values, stouffer
from dmrkit._regions.tables import span_result
from dmrkit._regions.windows import Windows
from dmrkit._tuning import callers as tuning
from dmrkit._utils.checks import as_gap, check_between, check_choice, check_count
from dmrkit._utils.seeds import Seed

# ChAMP's grid of quantiles, and its default for minProbes.
_QUANTILES = np.arange(1, 1001) / 1000
_PUBLISHED_MIN_CPGS = 7


def _kinds_of_place(var: pd.DataFrame, column: str | None) -> Ints:
    """Return a code for each level of a column or, by default, each combination of gene part and island relation."""
    if column is not None:
        check_choice("kinds", column, list(var))
        return pd.factorize(var[column], use_na_sentinel=False)[0]

    kinds = np.zeros(len(var), np.int64)
    if "gene" in var:
        gene_part = links.describe_links(links.listed_links(var), len(var))["gene_part"]
        kinds += gene_part.cat.codes.to_numpy()
    islands = links.listed_islands(var)
    if islands is None:
        return kinds
    # An unknown relation, whose code is -1, is one more level.
    return kinds * (len(links.ISLANDS) + 1) + islands.codes + 1


def _radii(positions: Ints, kinds: Ints, mean_radius: float) -> Ints:
    """Return each probe's radius: the one quantile of each kind's gaps at which the kinds average ``mean_radius``."""
    gaps = (np.diff(positions) - 1).clip(0)
    to_nearest = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    # The only probe of a chromosome has no gap.
    has_neighbour = to_nearest < CHROMOSOME_SPACING // 2
    if not has_neighbour.any():
        return np.zeros_like(positions)

    present = np.unique(kinds[has_neighbour])
    quantiles = np.array([np.quantile(to_nearest[has_neighbour & (kinds == kind)], _QUANTILES) for kind in present])
    chosen = np.abs(quantiles.mean(axis=0) - mean_radius).argmin()
    radius_of_kind = np.zeros(kinds.max() + 1, np.int64)
    radius_of_kind[present] = quantiles[:, chosen]
    return radius_of_kind[kinds]


def _regions(positions: Ints, radii: Ints, significant: Bools, min_cpgs: int, min_gap: int, min_width: int) -> Spans:
    """Join the lassos that catch ``min_cpgs`` significant probes, and return the probes of those that are wide."""
    start = positions - radii
    end = positions + radii
    targets = positions[significant]
    n_caught = np.searchsorted(targets, end) - np.searchsorted(targets, start)
    enough = n_caught >= min_cpgs
    start, end = merged(start[enough], end[enough], min_gap - 1)
    wide = end - start > min_width
    return observed_spans(np.searchsorted(positions, start[wide]), np.searchsorted(positions, end[wide]))


def _lassos(positions: Ints, radii: Ints) -> Windows:
    """Return the probes in each lasso. Even one of radius 0 holds its own probe."""
    first = np.searchsorted(positions, positions - radii)
    last = np.searchsorted(positions, positions + radii)
    return Windows(first, np.maximum(last, np.arange(len(last)) + 1), positions)


def _weights(chunk: Chunk) -> Floats:
    """Weigh each probe by one over the sum of its squared correlations within its region."""
    betas = filled(chunk.linear_betas)
    units = unit_rows(betas - betas.mean(axis=1, keepdims=True))
    sums = []
    for first, last in pairwise(chunk.bounds):
        # With R = U U', sum_k R_jk^2 = u_j' (U' U) u_j, which needs no matrix of probes x probes.
        rows = units[first:last]
        sums.append(np.einsum("ji,ji->j", rows @ (rows.T @ rows), rows))
    return 1 / np.concatenate(sums).clip(1)


def _weighted_stouffer(study: Study, probes: Probes, spans: Spans) -> Floats:
    """Return each region's sum(w z) / sqrt(sum(w^2)), where a probe's z has its p-value as the upper tail."""
    members = members_of(spans.first, spans.last)
    if not len(members):
        return np.empty(0)
    bounds = bounds_from_sizes(spans.last - spans.first)
    weights = study.map_chunks(study.places.columns[probes.kept[members]], _weights, bounds)
    sums = np.add.reduceat(weights * one_sided(probes.log_p[members]), bounds[:-1])
    return np.asarray(sums / np.sqrt(np.add.reduceat(weights**2, bounds[:-1])))


@tool("method", "Probe Lasso (Butcher and Beck 2015, doi:10.1016/j.ymeth.2014.10.036)")
def probe_lasso(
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
    radius: int = 375,
    fdr: float = 0.05,
    min_gap: int = 1000,
    min_width: int = 50,
    kinds: str | None = None,
    min_cpgs: int | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "probe_lasso",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Find regions that hold several significant probes, with ChAMP's Probe Lasso (Butcher and Beck 2015).

    Each probe has a window, its lasso, which is wider where probes are sparse. Lassos that catch enough significant
    probes are joined into regions. With ``inference="published"``, limma tests the betas, and ``padj`` is the false
    discovery rate among the regions whatever the ``correction``.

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
        The published method ignores it.
    radius
        The mean radius of the lassos, in bases: ChAMP's ``meanLassoRadius``.
    fdr
        A probe is significant at this false discovery rate: ChAMP's ``adjPvalProbe``.
    min_gap
        Lassos with fewer bases between them are joined: ChAMP's ``minDmrSep``.
    min_width
        Joined lassos have to be wider than this: ChAMP's ``minDmrSize``.
    kinds
        A column of ``var`` whose levels each get their own radius. By default those are the combinations of gene part
        and island relation, as far as ``var`` has them.
    min_cpgs
        How many significant probes a lasso has to catch: ChAMP's ``minProbes``. By default 3, and 7 with
        ``inference="published"``.
    n_perms
        The number of permutations; by default 999. The published method takes none.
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
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). A region reaches from its
    first probe to its last, like ChAMP's core region. ``estimate`` is the mean change in M-values, or in betas with
    ``inference="published"``, and ``statistic`` is Stouffer's weighted z.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.probe_lasso(adata, "group", covariates=["age", "sex"])
    >>> hits = dk.get.regions(adata, "probe_lasso", alpha=0.05)
    >>> hits[["Chromosome", "Start", "n_cpgs"]].sort_values(["Chromosome", "Start"], ignore_index=True)
      Chromosome   Start  n_cpgs
    0       chr4  497600       6
    1       chr4  508095       5
    2       chr5   22781      12
    """
    source = Source("probe_lasso", data, mod, layer, scale, n_jobs)
    output = Output(source, key_added, copy)
    question = Question(variable, covariates, group, reference, subject, comparison, contrast)
    procedure = Procedure(inference, correction, n_perms, rng)
    if min_cpgs is None:
        min_cpgs = tuning.LASSO_MIN_CPGS if procedure.calibrated else _PUBLISHED_MIN_CPGS
    check_between("fdr", fdr, 0, 1)
    check_count("min_cpgs", min_cpgs, 1)
    mean_radius = as_gap("radius", radius, 1)
    gap = as_gap("min_gap", min_gap, 1)
    width = as_gap("min_width", min_width)
    study = prepare(source, question, procedure)

    probes = single_tests(study, moderated=True, on_betas=not study.calibrated)
    significant = tails.adjust(probes.log_p, "fdr_bh", len(probes.log_p)) < fdr
    positions = study.places.offsets[probes.kept]
    var = placed_var(study.adata).iloc[study.places.columns[probes.kept]]
    radii = _radii(positions, _kinds_of_place(var, kinds), mean_radius)
    spans = _regions(positions, radii, significant, min_cpgs, gap, width)
    z = _weighted_stouffer(study, probes, spans)

    if study.calibrated:
        p_values = permuted_p_values(study, probes, stouffer(_lassos(positions, radii)), spans)
    else:
        p_values = tails.corrected(special.log_ndtr(-z), "fdr_bh", len(z))

    estimate, delta_beta = probes.effects(spans)
    tests = result_table(estimate, delta_beta, z, p_values)
    result = span_result(source, probes.state, spans, tests, n_tests=p_values.n_tests)
    result.params["correction"] = p_values.correction
    options = {
        "radius": radius,
        "fdr": fdr,
        "min_gap": min_gap,
        "min_width": min_width,
        "kinds": kinds,
        "min_cpgs": min_cpgs,
    }
    return store_tests(study, result, output, options, unit="m" if study.calibrated else "beta")
