"""Redundancy analysis of given regions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import PValues, result_table
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.terms import Names
from dmrkit._inference import tails
from dmrkit._inference.permutations import sample_orders
from dmrkit._inference.scores import Scores, Strengths
from dmrkit._inference.sums import square_sums, standardise
from dmrkit._inference.tails import Correction
from dmrkit._kernels import status
from dmrkit._kernels.runs import run_ids
from dmrkit._methods.shared.method import Method
from dmrkit._regions.given import Given, GivenLike
from dmrkit._regions.ordination import Rda, RegionFits, genome_share
from dmrkit._utils.seeds import Seed

_N_TOP, _PUBLISHED_PERMUTATIONS = 5, 9999


def _loadings(given: Given, fits: RegionFits, axes: list[str], n_terms: int) -> pd.DataFrame:
    """Return a row for each probe of each region, ranked by its correlation with the fitted axes."""
    table = given.members
    for name, values in (("loading", fits.loadings), ("correlation", fits.correlations)):
        table = table.join(pd.DataFrame(values, table.index, [f"{name}_{axis}" for axis in axes]))
    table["probe_pvalue"] = np.exp(fits.probe_log_p)
    closeness = pd.Series((fits.correlations[:, :n_terms] ** 2).sum(axis=1))
    table["rank"] = closeness.groupby(given.owner).rank(method="first", ascending=False).astype(np.int64)
    return table


@dataclass(kw_only=True)
class RdaRegion(Method):
    """To be removed."""

    name = "rda_region"
    citation = "redundancy analysis (Ruiz-Arenas and González 2017, doi:10.1186/s12859-017-1986-0)"
    permutes_as_published = True
    key_added: str = "rda"
    region: GivenLike

    def _calibrated_p_values(self, given: Given) -> PValues:
        engine = self.engine()

        def work(chunk: Chunk) -> Strengths:
            scores, null = Scores.of(engine, chunk.scores), engine.empty_null()
            # Running sums keep their precision if all regions have about the same total.
            weights = (scores.residuals**2).sum(axis=1)
            weights /= np.add.reduceat(weights, chunk.bounds[:-1]).clip(1e-300)[run_ids(chunk.bounds)]
            return Strengths(
                standardise(square_sums(scores, sparse.diags_array(np.sqrt(weights)), chunk.bounds), null), null
            )

        observed, null = self.map_chunks(given.columns, work, given.bounds)
        return null.p_values(observed, self.error_rate)

    def _published_p_values(self, given: Given, rda: Rda) -> PValues:
        orders = sample_orders(self.model, self.n_perms or _PUBLISHED_PERMUTATIONS, self.seed).each
        self.params |= {"null": "permutations", "n_arrangements": len(orders)}
        p = self.map_chunks(
            given.columns, lambda chunk: rda.permutation_p_values(chunk.m_values, chunk.bounds, orders), given.bounds
        )
        return tails.corrected(np.log(p), self.error_rate, len(p))

    def compute(self) -> Result:
        rda, terms = Rda(self.model, self.calibrated), self.design.terms
        given, genome = Given(self, self.region), self.places
        sums = self.map_chunks(genome.columns, lambda chunk: rda.sums(chunk.m_values))
        given.keep(sums.status)
        kept, tested, totals = sums.status == status.OK, given.tested, sums.total[given.probe]

        def work(chunk: Chunk) -> RegionFits:
            return rda.fit(chunk.m_values, chunk.betas_if_any, totals[chunk.span], chunk.bounds)

        fits = self.map_chunks(given.columns, work, given.bounds)
        p_values = self._calibrated_p_values(given) if self.calibrated else self._published_p_values(given, rda)
        tests = result_table(fits.estimate, fits.delta_beta, fits.statistic, p_values, terms).assign(
            r2=fits.r2,
            r2_adj=fits.r2_adj,
            r2_genome=sums.fitted[kept].sum() / sums.total[kept].sum(),
            pvalue_genome=genome_share(sums, genome.chromosome.codes.astype(np.int64), np.diff(given.bounds), fits.r2),
            df=len(terms),
            df_resid=rda.df_residual,
            total_inertia=fits.total_inertia,
        )
        names = [*(f"eig{axis + 1}" for axis in range(len(terms))), "resid_eig1"]
        tests = tests.join(pd.DataFrame(fits.eigenvalues, columns=names))
        axes = [f"RDA{axis + 1}" for axis in range(len(terms))] + ["PC1"] * (len(terms) == 1)
        loadings = _loadings(given, fits, axes, len(terms))
        scores, arrows = (np.full((len(given.ids), *part.shape[1:]), np.nan) for part in (fits.scores, fits.arrows))
        scores[tested], arrows[tested] = fits.scores, fits.arrows
        samples = self.design.variables.rename(columns=lambda name: name.replace("/", "_")).rename_axis(None)
        ordination = {"scores": scores, "arrows": arrows, "samples": samples, "axes": np.array(axes, dtype=object)}
        result = given.result(tests, loadings=loadings, **ordination)
        top = loadings[loadings["rank"] <= _N_TOP].sort_values("rank").groupby("region")["probe_id"].agg(",".join)
        result.regions["top_cpgs"] = top.reindex(given.ids, fill_value="")
        return result


@tool("method", "redundancy analysis (Ruiz-Arenas and González 2017, doi:10.1186/s12859-017-1986-0)")
def rda_region(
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
    key_added: str = "rda",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test given regions of any size, whatever the directions of their changes (Ruiz-Arenas and González 2017).

    Redundancy analysis regresses a region's M-values on the design and takes the principal components of the fit. By
    default the test is a permutation test of the probes' squared moderated t statistics, weighted by their variances as
    in the pseudo-F, and uses every observed value. The published form is vegan's, on the probes without missing values.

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
        The number of permutations: by default 999, and 9,999 with ``inference="published"``. If the design has no more
        distinct permutations than that, each is used once.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` (each probe's best ``region``, its results and
    ``status``) and ``uns[key_added]``: ``params``; ``regions``, under their given ids, with ``r2``, ``r2_adj``,
    ``r2_genome``, ``pvalue_genome``, eigenvalues and ``top_cpgs``; ``loadings``, with a row for each probe of each
    region; ``scores`` (regions x ``samples`` x ``axes``) and ``arrows`` (regions x terms x ``axes``).

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.rda_region(adata, "group", region=["chr1:1-100,000", "chr5:1-100,000"], covariates=["age"])
    >>> dk.get.regions(adata, "rda")[["Chromosome", "n_cpgs", "r2"]].round(1)
      Chromosome  n_cpgs   r2
    1       chr5      28  0.3
    0       chr1      12  0.0
    """
    return RdaRegion(**locals()).run()
