"""GlobalP: the z of a region's probes against their correlation, on as many degrees of freedom (Lent et al. 2018)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.linear import fit_with_residuals, statistic, with_finite_t
from dmrkit._inference.resampling import Resampling
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.sums import square_sums, standardise
from dmrkit._inference.tails import Correction
from dmrkit._kernels.basis import DF, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, run_means, unit_rows
from dmrkit._methods.shared.method import Method, fit_probes
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.seeds import Seed

# Directions in which the probes vary less than this share of the most are collinear: a condition number of 30.
_COLLINEAR = 1 / 900


class _Tests(NamedTuple):
    """One row per region."""

    chi2: Floats
    df: Ints
    strengths: Strengths | None


def _whitener(units: Floats, most: int) -> Floats:
    """Return components x probes that turn correlated probes into uncorrelated scores, at most ``most`` of them."""
    vectors, lengths, _ = linalg.svd(units, full_matrices=False)
    count = min(int(np.count_nonzero(lengths**2 > _COLLINEAR * lengths[0] ** 2)), most)
    return (vectors[:, :count] / lengths[:count]).T


def _test(model: Model, engine: Resampling | None, chunk: Chunk) -> _Tests:
    """Test the regions of a chunk."""
    fit, residuals = fit_with_residuals(model, chunk.m_values, robust=False)
    units, t = unit_rows(residuals), statistic(with_finite_t(fit, chunk.sds))
    # As many components as samples would fit any variable perfectly.
    most = max(int(complete_basis(model).counts[DF]) // 2, 1)
    regions = [(part, _whitener(units[part], most)) for part in (slice(*ends) for ends in pairwise(chunk.bounds))]
    df = np.array([len(whitener) for _, whitener in regions])
    chi2 = np.array([np.sum((whitener @ t[part]) ** 2) for part, whitener in regions])
    if engine is None:
        return _Tests(chi2, df, None)

    # Without the weights, the leading components would be those of the noisier samples.
    scores, null = Scores.of(engine, chunk.scores), engine.empty_null()
    weighted = unit_rows(scores.residuals)
    whiteners = [_whitener(weighted[part], most) for part, _ in regions]
    mixing, counts = (
        sparse.block_diag(list(map(sparse.coo_array, whiteners)), "csr"),
        np.array(list(map(len, whiteners))),
    )
    return _Tests(chi2, df, Strengths(standardise(square_sums(scores, mixing, bounds_from_sizes(counts)), null), null))


@dataclass(kw_only=True)
class Globalp(Method):
    """To be removed."""

    name = "globalp"
    citation = "GlobalP (Lent et al. 2018, doi:10.1186/s12863-018-0637-4)"
    key_added: str = "globalp"
    region: GivenLike

    def compute(self) -> Result:
        given = Given(self, self.region)
        fit = fit_probes(self, unmoderated=True)
        engine = self.engine() if self.calibrated else None
        given.keep(fit.status)
        columns, bounds = given.columns, given.bounds
        chi2, df, strengths = self.map_chunks(columns, lambda chunk: _test(self.model, engine, chunk), bounds)
        if strengths is None:
            p_values = tails.corrected(tails.log_chi2_tail(chi2, df.astype(float)), self.error_rate, len(df))
        else:
            p_values = strengths.null.p_values(strengths.observed, self.error_rate)
        estimate, delta_beta = (run_means(part[given.probe], bounds) for part in (fit.estimate, fit.beta_estimate))
        return given.result(result_table(estimate, delta_beta, chi2, p_values).assign(df=df), members=given.members)


@tool("method", "GlobalP (Lent et al. 2018, doi:10.1186/s12863-018-0637-4)")
def globalp(
    data: Data,
    variable: Names,
    *,
    region: GivenLike,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "globalp",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions for a change in any direction, with GlobalP (Lent et al. 2018).

    The statistic is ``z' inv(R) z``, where ``z`` has the probes' t statistics and ``R`` their correlations, adjusted
    for the covariates. Principal components of ``R`` with almost no variance are left out, and the number kept is
    at most half the residual degrees of freedom, so ``df`` can be below ``n_cpgs``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    region
        A PyRanges; the path of a BED file; 1-based text such as ``"chr17:37,700,000-38,000,000"``, or a list of it;
        or a column of ``var``, such as ``"gene"``, whose every label is a region. Regions may overlap.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's best ``region``, its results
    and ``status``) and ``uns[key_added]``: ``params``, ``n_tests``, each region's probes in ``members``, and
    ``regions``, with their ``name``. Regions from a table keep its index as their ids; others are numbered from 0.
    ``statistic`` is chi-squared on ``df`` degrees of freedom, and ``estimate`` the mean over the probes.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.globalp(adata, "group", region=["chr1:1-50,000", "chr5:1-50,000"], covariates=["age"])  # or "gene"
    >>> dk.get.regions(adata, "globalp", alpha=0.01)["Chromosome"].tolist()
    ['chr5']
    """
    return Globalp(**locals()).run()
