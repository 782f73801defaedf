"""A discovery study's hits, tested in another study."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._analysis import registry
from dmrkit._analysis.arguments import Inference
from dmrkit._analysis.levels import Unit, replace_effect
from dmrkit._analysis.means import level_means
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data, build_of, modality, placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.values import Chunk
from dmrkit._design.design import Level
from dmrkit._design.provenance import current_result
from dmrkit._design.terms import Names
from dmrkit._genome.coordinates import COLUMNS, base_ids, canonical, region_text
from dmrkit._inference import tails
from dmrkit._inference.linear import fitted_slopes
from dmrkit._inference.read_effects import Effect, read_effects
from dmrkit._inference.single import Rows
from dmrkit._inference.tails import Correction
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import run_ids
from dmrkit._methods.shared.fitted import Fitted
from dmrkit._methods.shared.moderated import Moderated
from dmrkit._regions.given import Given
from dmrkit._utils.log import logger, quietly
from dmrkit._utils.seeds import Seed
from dmrkit._utils.text import listing
from dmrkit.io._summaries import tests_key
from dmrkit.tl._cohorts.validity import check_contrasts, check_directions, check_other_samples


class _Hits(NamedTuple):
    table: pd.DataFrame
    members: pd.DataFrame
    """Each probe of each hit: its ``owner`` among them, its ``id``, its coordinates, and the ``sign`` of its change."""
    contrast: str


class _OfReads(NamedTuple):
    effect: Effect
    """In the direction of the discovery."""
    delta_beta: Floats


def _hits(data: Data, key: str, alpha: float) -> _Hits:
    adata = modality(data, None, key)
    result, var = current_result(data, adata, key), placed_var(adata).reindex(columns=COLUMNS)
    if len(result.params.get("terms", ())) > 1 or (adata.n_obs and result.tool not in registry.tools("method")):
        raise ValueError(
            f"{key!r} is a joint test, or one of an outcome, so its hits have no direction of change in methylation. "
            "Test one contrast with ewas or a caller of regions, or combine the studies with tl.meta."
        )
    chosen = np.flatnonzero(significant(result.tests, key, alpha))
    if not len(chosen):
        raise ValueError(f"{key!r} has no hit with padj below {alpha:g} to replicate.")
    if result.has_regions:
        row, column = region_members(result)
        table, (row, column) = result.regions.iloc[chosen], (part[np.isin(row, chosen)] for part in (row, column))
    else:
        table, row, column = var.iloc[chosen].join(result.probes.iloc[chosen]).assign(n_cpgs=1), chosen, chosen
        table = table.assign(name=table.index).reset_index(drop=True)
    if adata.n_obs:
        with quietly():
            call = Fitted.again(adata if data is adata else data, result.params, mod=result.params.get("mod"))
            effects = call.map_chunks(column, lambda chunk: fitted_slopes(call.model, chunk.m_values))[:, 0]
    else:
        effects = Result.read(adata, tests_key(adata)).probes["estimate"].to_numpy()[column]
    members = var.iloc[column].assign(owner=np.searchsorted(chosen, row), sign=np.sign(effects))
    members = members.assign(id=base_ids(members.index)).dropna(subset="sign")
    return _Hits(table, members, str(result.params["contrast"]))


def _matched(members: pd.DataFrame, build: str | None, adata: AnnData, columns: np.ndarray) -> pd.DataFrame:
    """Give members their ``probe`` among ``columns``: by id for arrays, and on the same build by position too."""
    var, same = placed_var(adata).iloc[columns], build == build_of(adata)
    own = pd.DataFrame({"id": base_ids(var.index), "probe": np.arange(len(var))})
    # An id that is a position means another CpG on another build.
    found = [members[same | ~members["id"].str.contains(":")].merge(own, on="id")]
    if same:
        places = [
            part[COLUMNS[:2]].assign(Chromosome=part["Chromosome"].map(canonical).astype("str"))
            for part in (members, var)
        ]
        ours = places[1].assign(probe=own["probe"].to_numpy())
        found.append(members.assign(**places[0]).dropna(subset="Start").merge(ours, on=COLUMNS[:2]))
    return pd.concat(found).drop_duplicates(["owner", "probe"]).sort_values(["owner", "probe"])


@dataclass(kw_only=True)
class Replicate(Moderated):
    """To be removed."""

    name = "replicate"
    citation = "a one-sided test of the mean over each hit's CpGs"
    key_added: str = "replicate"
    discovery: Data
    key: str
    alpha: float = 0.05
    same_coding: bool = False

    @property
    def unit(self) -> Unit:
        return "other"

    def compute(self) -> Result:
        self.require_one_term()
        discovery = modality(self.discovery, None, self.key)
        hits, build = _hits(self.discovery, self.key, self.alpha), build_of(discovery)
        self.params["discovery"] = hits.contrast
        names_agree = check_contrasts(self.design.contrast, hits.contrast)
        check_other_samples(self, discovery, self.key)
        members = _matched(hits.members, build, self.adata, self.places.columns)
        if members.empty:
            raise ValueError(
                f"None of the hits' CpGs, such as {listing(hits.members['id'][:2])}, is in this study. It is on build "
                f"{build_of(self.adata)} and they are on {build}; between builds, only probe ids can be matched."
            )
        found = hits.table.assign(place=list(map(region_text, *(hits.table[name] for name in COLUMNS))))
        found = found.assign(name=found.get("name", found["place"]))
        owners, owner = np.unique(members["owner"], return_inverse=True)
        given = Given.of_members(self, found["name"].iloc[owners], owner, members["probe"].to_numpy(np.int64))
        given.keep_observed(self, self.model)
        signs = members["sign"].set_axis([owner, members["probe"]])[list(zip(given.owner, given.probe, strict=True))]
        turned: Floats = signs.to_numpy()[:, None]

        def scores(chunk: Chunk) -> Rows:
            weights = np.ones(len(chunk.columns)) if chunk.sds is None else chunk.sds**-2
            weights /= (np.add.reduceat(weights, chunk.bounds[:-1]) / np.diff(chunk.bounds))[run_ids(chunk.bounds)]
            m_values = turned[chunk.span] * chunk.m_values * weights[:, None]
            means = partial(level_means, self.model, bounds=chunk.bounds)
            return Rows(
                means(m_values, with_effect=True), means(chunk.linear_betas, with_effect=True), stand_in=means(m_values)
            )

        def of_reads(chunk: Chunk) -> _OfReads:
            aligned = read_effects(self.model, chunk, chunk.bounds, turned[chunk.span, 0] < 0)
            return _OfReads(aligned.m_values, read_effects(self.model, chunk, chunk.bounds).betas.estimate[:, 0])

        tests, _ = self.moderated_tests(given.columns, scores, given.bounds)
        if self.values.coverage is not None:
            effect, tests["delta_beta"] = self.map_chunks(given.columns, of_reads, given.bounds)
            replace_effect(tests, effect, signed=True)
        half, same = -np.log(10) * tests["neg_log10_p"].to_numpy() - np.log(2), tests["estimate"].to_numpy() > 0
        if not (names_agree or self.same_coding):
            check_directions(tests["estimate"].to_numpy(), half, self.design.contrast, hits.contrast)
        p_values = tails.corrected(np.where(same, half, np.log1p(-np.exp(half))), self.error_rate, len(tests))
        tests = tests.assign(**p_values.columns, same_direction=same, replicated=p_values.columns["padj"] < self.alpha)
        before = found.filter(["place", "n_cpgs", "delta_beta", "pvalue", "padj"]).add_suffix("_discovery")
        result = given.result(tests, members=given.members, unmatched=before.drop(before.index[owners]))
        result.regions = result.regions.join(before)
        if len(owners) < len(found):
            logger.warning("%d of the %d hits have no CpG in this study.", len(found) - len(owners), len(found))
        return result


@tool("other", "a one-sided test of the mean over each hit's CpGs")
def replicate(
    data: Data,
    variable: Names,
    *,
    key: str,
    covariates: Names = (),
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    correction: Correction | None = None,
    discovery: Data,
    same_coding: bool = False,
    alpha: float = 0.05,
    n_perms: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "replicate",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Test another study's hits in this one, each in the direction in which it was found.

    A hit's CpGs are matched by probe id, so the array and the build may differ, and on the same build by position too.
    Their M-values are averaged, after reversing the sign of those that decreased in the discovery study, and the test
    is one-sided. It is an error if the studies share samples, under any ids, or have a level on opposite sides.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    key
        Its result, of regions or of single probes.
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
    discovery
        The study, or the summary statistics, that has the hits. Its variable has to be coded in the same direction.
    same_coding
        The variable is known to be coded as in the discovery study. Otherwise it is an error if nearly all hits are
        reversed, unless the names of the levels show that the coding is the same.
    alpha
        Its hits are those with a ``padj`` below this, and a hit is replicated if the new ``padj`` is too.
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
    ``regions``, with their ``name``. Regions from a table keep its index as their ids; others are numbered from 0. The
    regions keep their ids, and have this study's coordinates, ``n_cpgs``, ``delta_beta``, one-sided ``pvalue`` and
    ``padj``; ``same_direction`` and ``replicated``; and the discovery study's ``place``, ``n_cpgs``, ``delta_beta``,
    ``pvalue`` and ``padj``, each with ``_discovery``. ``estimate`` is positive in the direction of the discovery.
    ``uns[key_added]["unmatched"]`` lists the hits that have no CpG here.

    Examples
    --------
    >>> adata = dk.datasets.simulate(120, 600, n_regions=3, effect=3, large_region=False)
    >>> discovery, validation = adata[:60].copy(), adata[60:].copy()
    >>> dk.tl.scan(discovery, "group")
    >>> dk.tl.replicate(validation, "group", discovery=discovery, key="scan")
    >>> dk.get.regions(validation, "replicate")["replicated"].tolist()
    [True, True, True]
    """
    return Replicate(**locals()).run()
