"""Methylation against the expression of nearby genes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.registry import tool
from dmrkit._core.call import Call, FollowUp, OnValues
from dmrkit._core.chunks import map_chunks
from dmrkit._core.container import Data, placed_var
from dmrkit._core.hits import region_members, significant
from dmrkit._core.params import Scale
from dmrkit._core.results import Result
from dmrkit._core.tables import LEADING
from dmrkit._core.values import Chunk
from dmrkit._design.omics import Compare, Omics
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.coordinates import COLUMNS
from dmrkit._genome.overlaps import overlapping
from dmrkit._genome.transcripts import direction_of, from_site, start_sites
from dmrkit._inference import tails
from dmrkit._inference.tails import ALPHA, Correction
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, run_ids
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import compared, described, found_among, listing
from dmrkit.io._table.tables import Source
from dmrkit.tl._biology.pair_tests import is_clustered, test_pairs
from dmrkit.tl._biology.region_genes import Expression

_STATES = (*status.LABELS, "no gene nearby")


class _Units(NamedTuple):
    """The CpGs or regions to test, with their probes as runs of positions in ``var``."""

    table: pd.DataFrame
    columns: Ints
    bounds: Ints
    are_regions: bool


class _Pairs(NamedTuple):
    """The pairs that have a test, by their rows among the units and the genes."""

    unit: Ints
    gene: Ints
    tss_distance: Floats
    estimate: Floats
    correlation: Floats
    statistic: Floats
    log_p: Floats


def _choose_units(call: "Eqtm") -> _Units:
    adata, genome, key, alpha, region = call.adata, call.places, call.key, call.alpha, call.region
    if key is not None and region is not None:
        raise ValueError("Give the key of a result or region=, not both.")
    result = Result() if key is None else Result.with_probes(adata, key)
    if region is not None:
        given = Given(call, region)
        regions, row, probe = given.table.set_axis(given.ids), given.owner, given.probe
        if len(empty := given.table["name"].drop(np.unique(row))):
            logger.warning("Leaving out regions without probes: %s.", listing(empty))
        column = genome.columns[probe]
    elif key is not None and result.has_regions:
        regions, (row, column) = result.regions, region_members(result)
        if alpha is not None:
            chosen = significant(regions, key, alpha)[row]
            row, column = row[chosen], column[chosen]
    else:
        column = genome.columns
        if key is not None and alpha is not None:
            column = column[significant(result.probes, key, alpha)[column]]
        return _Units(placed_var(adata)[COLUMNS].iloc[column], column, np.arange(len(column) + 1), False)
    rows, sizes = np.unique(row, return_counts=True)
    table, bounds = regions[regions.columns.intersection([*COLUMNS, "name"])].iloc[rows], bounds_from_sizes(sizes)
    if len(rows):
        position = np.zeros(adata.n_vars, np.int64)
        position[genome.columns] = np.arange(len(genome.columns))
        position = position[column][np.lexsort((position[column], row))]
        # A region is measured only where it has probes, so distances count from those.
        table, column = table.assign(**genome.spans(position, bounds).set_axis(table.index)), genome.columns[position]
    return _Units(table, column, bounds, True)


def _test(call: "Eqtm", omics: Omics, units: _Units, genes: pd.DataFrame) -> tuple[_Pairs, Ints]:
    """Test each unit against the genes within the window, and count those."""
    window, calibrated = call.window, call.inference == "calibrated"
    unit, gene = overlapping(units.table, genes.assign(Start=genes["Start"] - window, End=genes["End"] + window))
    if len(units.table) and not len(unit):
        logger.warning("None of the %d genes is within %d bases of what is tested.", len(genes), window)
    n_subjects = len(omics.model.subjects) - 1
    if calibrated and is_clustered(omics.model) and 0.5**n_subjects * len(unit) > ALPHA:
        logger.warning(
            "Within %d subjects, some with over two samples, few p-values can be small enough for %d pairs. Test fewer "
            "pairs, or pass compare='between'.",
            n_subjects,
            len(unit),
        )
    first = np.searchsorted(unit, np.arange(len(units.table) + 1))
    start, end = units.table[["Start", "End"]].to_numpy(float).T
    site, sign = start_sites(genes), direction_of(genes)

    def work(chunk: Chunk) -> _Pairs:
        part = slice(first[chunk.runs.start], first[chunk.runs.stop])
        u, g = unit[part], gene[part]
        used = np.bincount(g, minlength=len(genes)) > 0
        x, y = omics.predictors(chunk), omics.responses(np.flatnonzero(used))
        tests = test_pairs(omics.model, x, y, u - chunk.runs.start, used.cumsum()[g] - 1, calibrated=calibrated)
        distance, kept = from_site(start[u], end[u], site[g], sign[g]), ~np.isnan(tests.log_p)
        return _Pairs._make(values[kept] for values in (u.astype(np.int32), g.astype(np.int32), distance, *tests))

    pairs = _Pairs(unit, gene, *np.empty((5, 0)))
    if len(unit):
        pairs = map_chunks(
            omics.methylation, units.columns, work, label="eqtm", n_jobs=call.n_jobs, bounds=units.bounds
        )
    call.params["n_untested"] = untested = len(unit) - len(pairs.unit)
    if untested:
        logger.debug("Leaving out %d pairs with a constant side or too few samples.", untested)
    return pairs, np.diff(first)


def _pair_table(pairs: _Pairs, units: _Units, genes: pd.DataFrame, correction: Correction) -> pd.DataFrame:
    ids = units.table.index
    columns = {
        "region" if units.are_regions else "probe_id": (
            ids.to_numpy(np.int64)[pairs.unit]
            if units.are_regions
            else pd.Categorical.from_codes(pairs.unit, ids.rename(None))
        ),
        "gene_id": pd.Categorical.from_codes(pairs.gene, genes.index.rename(None)),
        "gene_name": pd.Categorical(genes["gene"])[pairs.gene],
        "tss_distance": pairs.tss_distance,
        "estimate": pairs.estimate,
        "correlation": pairs.correlation,
        "statistic": pairs.statistic,
        **tails.corrected(pairs.log_p, correction, len(pairs.log_p)).columns,
    }
    return pd.DataFrame(columns, copy=False)


def _best_pairs(table: pd.DataFrame, unit: Ints, units: _Units, n_nearby: Ints) -> pd.DataFrame:
    """Return each unit's strongest pair, its number of genes, and its status."""
    best, n_genes = np.full(len(units.table), -1), np.bincount(unit, minlength=len(units.table))
    if len(unit):
        bounds, strength = bounds_of(np.diff(unit) == 0), table["neg_log10_p"].to_numpy()
        top = np.flatnonzero(strength == np.maximum.reduceat(strength, bounds[:-1])[run_ids(bounds)])[::-1]
        best[unit[top]] = top
    state = np.select([n_genes > 0, n_nearby > 0], [status.OK, status.NOT_ESTIMABLE], _STATES.index("no gene nearby"))
    return table.iloc[:, 1:].reindex(best).assign(n_genes=n_genes, status=state).set_axis(units.table.index)


def _result(call: Call, units: _Units, best: pd.DataFrame) -> Result:
    """Give each probe the result of the strongest unit that it is in, and describe the regions if there are any."""
    names, unit = call.adata.var_names, run_ids(units.bounds)
    order = np.argsort(best["neg_log10_p"].fillna(-1).to_numpy()[unit], kind="stable")
    own, state = np.full(len(names), -1), np.full(len(names), status.NO_COORDINATES)
    own[units.columns[order]], state[call.places.columns] = unit[order], status.OUTSIDE
    state[own >= 0] = best["status"].to_numpy()[own[own >= 0]]
    probes = best.reset_index(drop=True).reindex(own).set_axis(names).fillna({"n_genes": 0}).astype({"n_genes": int})
    probes["status"] = pd.Categorical.from_codes(state, _STATES)
    if not units.are_regions:
        return Result(probes)
    ids = best.index.to_numpy(np.int64)
    probes.insert(0, "region", pd.arrays.IntegerArray(np.append(ids, -1)[own], own < 0))
    regions = units.table.join(best)
    regions["status"] = pd.Categorical.from_codes(best["status"], _STATES)
    regions = regions.reindex(columns=list(dict.fromkeys([*LEADING, *regions])))
    return Result(probes, regions, {"members": pd.DataFrame({"region": ids[unit], "probe_id": names[units.columns]})})


@dataclass(kw_only=True)
class Eqtm(OnValues, FollowUp):
    """To be removed."""

    name = "eqtm"
    key_added: str = "eqtm"
    alpha: float | None = 0.05
    region: GivenLike | None = None
    window: int = 250_000
    genes: Source | None = None
    genome: str | None = None
    covariates: Names = ()
    subject: str | None = None
    compare: Compare | None = None
    predictor: Literal["m", "beta"] = "m"
    inference: Inference = "calibrated"
    correction: Correction = "fdr_bh"
    expression: str | None = None
    expression_layer: str | None = None

    def compute(self) -> Result:
        check_inference(self.inference, self.correction)
        check_count("window", self.window, 0)
        omics = Omics(self.data, self.adata, self.params)
        units = _choose_units(self)
        genes = Expression.of(self.data, self.adata, omics.name, self.genes, self.genome).genes
        pairs, n_nearby = _test(self, omics, units, genes)
        table = _pair_table(pairs, units, genes, self.correction)
        self.params |= {
            "region": self.region if isinstance(self.region, str | None) else units.table["name"],
            "genes": described(self.genes),
            "covariates": as_list(self.covariates),
            "expression": omics.name,
            "scale": omics.methylation.scale,
            "contrast": f"expression per unit of {'M-value' if self.predictor == 'm' else 'beta'}",
            "comparison": omics.comparison,
            "samples_used": omics.ids.sort_values(),
            "samples_dropped": self.adata.obs_names.union(omics.rna.obs_names).difference(omics.ids),
        }
        tested = f"{self.params['contrast']} ({len(omics.ids):,} samples{compared(omics.comparison)})"
        logger.info("eqtm: %s: %s.", tested, found_among(table["padj"], "pairs", self.correction))
        result = _result(self, units, _best_pairs(table, pairs.unit, units, n_nearby))
        result.details |= {"pairs": table, "n_tests": len(table)}
        return result


@tool("other", "the regression of nearby genes' expression", settings=["window", "predictor"])
def eqtm(
    data: Data,
    key: str | None = None,
    *,
    region: GivenLike | None = None,
    covariates: Names = (),
    subject: str | None = None,
    inference: Inference = "calibrated",
    correction: Correction = "fdr_bh",
    window: int = 250000,
    genes: Source | None = None,
    genome: str | None = None,
    compare: Compare | None = None,
    predictor: Literal["m", "beta"] = "m",
    expression: str | None = None,
    expression_layer: str | None = None,
    alpha: float | None = 0.05,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "eqtm",
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Regress the expression of nearby genes on the methylation of each CpG or region.

    Samples are matched by id, and each pair uses the samples that have both methylation and expression.

    Parameters
    ----------
    data
        A MuData with methylation and with expression on a logarithmic scale.
    key
        A result whose regions or probes to test. By default every CpG is tested.
    region
        Regions to test instead, as :func:`region_mean` takes them. A region's methylation is the mean of its probes.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for, from either modality or the MuData.
    subject
        The ``obs`` column that marks paired or repeated samples.
    inference
        ``"calibrated"`` for p-values that stay valid with outliers in both methylation and expression, ``"published"``
        for those of least squares.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``. None means the first, except in a design with at most 256 distinct permutations, such as 5 against 5.
    window
        The largest distance, in bases, between a CpG or region and any part of a gene.
    genes
        A GTF, GFF3 or table, as :func:`~dmrkit.io.read_expression` takes it; by default the expression's ``var``.
    genome
        The build of ``genes``, which must be the probes'. Required, unless the file's name gives it.
    compare
        ``"within"`` subjects or ``"between"`` their means; by default whichever has more degrees of freedom.
    predictor
        Whether methylation enters as M-values or as betas.
    expression
        The modality with expression; by default the only other one.
    expression_layer
        Its layer to use instead of ``X``.
    alpha
        With ``key``, take those whose ``padj`` is below this; None for all.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes to the methylation's ``uns[key_added]``: ``params``, and ``pairs``,
    with ``probe_id`` or ``region``, ``gene_id``, ``gene_name``, ``tss_distance``, ``estimate`` (expression per unit of
    methylation), the partial ``correlation``, ``statistic``, ``pvalue``, ``padj`` and ``neg_log10_p``.
    ``varm[key_added]`` has each probe's strongest pair, ``n_genes`` and ``status``. For regions there are also
    ``regions``, with the strongest pair of each, and their ``members``.

    Examples
    --------
    >>> from mudata import MuData
    >>> meth = dk.datasets.simulate(60, 600, n_regions=3)
    >>> table = (8 - 5 * meth.to_df().T[:1]).round(1).set_axis(["ABC1"])  # expression that falls with the first CpG
    >>> rna = dk.io.read_expression(table.assign(chrom="chr1", start=1, end=20_000), genome="simulated")
    >>> dk.tl.eqtm(mdata := MuData(dict(meth=meth, rna=rna)), covariates=["sex"])
    >>> mdata["meth"].uns["eqtm"]["pairs"].nsmallest(1, "pvalue")[["probe_id", "gene_id", "estimate"]].round(1)
         probe_id gene_id  estimate
    0  cg00000000    ABC1      -0.3
    """
    return Eqtm(**locals()).run()
