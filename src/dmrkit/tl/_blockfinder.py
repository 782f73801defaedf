"""Block finding: bump hunting on the means of clusters of open-sea probes (Aryee et al. 2014)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._methods.shared.method import fit_probes, usable
from dmrkit._utils.checks import as_gap
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import listing
from dmrkit.tl._bumphunter import BumpHunting


def _collapse(positions: Ints, max_gap: int, max_width: int) -> tuple[Ints, Floats]:
    """Join probes across gaps up to ``max_gap``, cut each such run every ``max_width``, and give sizes and middles."""
    runs = bounds_of(np.diff(positions) <= max_gap)
    run = run_ids(runs)
    piece = (positions - positions[runs[run]]) // max_width
    bounds = bounds_of((np.diff(run) == 0) & (np.diff(piece) == 0))
    return np.diff(bounds), (positions[bounds[:-1]] + positions[bounds[1:] - 1]) / 2


@dataclass(kw_only=True)
class Blockfinder(BumpHunting):
    """To be removed."""

    name = "blockfinder"
    citation = "minfi's block finder (Aryee et al. 2014, doi:10.1093/bioinformatics/btu049)"
    key_added: str = "blockfinder"
    span: int = 250_000
    max_width: int = 1500
    open_sea: str = "island_relation"

    def _in_open_sea(self) -> Bools:
        """Say which of the probes with coordinates are."""
        var, column = self.adata.var, self.open_sea
        if column not in var:
            raise KeyError(
                f"blockfinder uses open-sea probes, but var has no column {column!r}. Add a manifest with "
                "pp.add_coordinates, or name a boolean column with open_sea=. An array's name gives islands, if its "
                "annotation can be downloaded."
            )
        labels = var[column].astype("str").str.replace(r"[\W_]", "", regex=True).str.lower()
        chosen = labels.isin(["opensea", "true"]).to_numpy()[self.places.columns]
        if not chosen.any():
            raise ValueError(
                f"No probe is 'OpenSea' or True in var[{column!r}], which has {listing(var[column].unique())}."
            )
        return chosen

    def compute(self) -> Result:
        chosen, fit, span = self._in_open_sea(), fit_probes(self, on_betas=True), as_gap("span", self.span, 1)
        fit.status[~chosen] = status.NOT_OPEN_SEA
        limits = as_gap("max_gap", self.max_gap), as_gap("max_width", self.max_width, 1)
        return self.hunt(fit, *_collapse(self.places.offsets[usable(self, fit.status)], *limits), span, span)


@tool("method", "minfi's block finder (Aryee et al. 2014, doi:10.1093/bioinformatics/btu049)")
def blockfinder(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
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

    Close open-sea probes are averaged into clusters, whose coefficients are smoothed and searched for bumps.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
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
    cutoff
        The smallest absolute coefficient, on the beta scale, of a cluster in a block. By default it is the 99th
        percentile under the null hypothesis: for each cluster separately or, with ``inference="published"``, over the
        whole genome.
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
        The ``var`` column that is ``"OpenSea"`` or ``True`` for the probes to use.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's ``region``, that region's
    results and ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``). The columns are those of
    :func:`bumphunter`, and ``n_cpgs`` counts open-sea CpGs.

    Examples
    --------
    >>> adata = dk.datasets.simulate(40, 3000, effect=0)
    >>> adata.var["open_sea"] = True  # a manifest's island_relation is used by default
    >>> adata.X[adata.obs["group"] == "case", 100:250] *= 0.8  # a block on chr1 loses methylation
    >>> dk.tl.blockfinder(adata, "group", open_sea="open_sea")
    >>> dk.get.regions(adata, "blockfinder", alpha=0.001)["Chromosome"].tolist()
    ['chr1']
    """
    return Blockfinder(**locals()).run()
