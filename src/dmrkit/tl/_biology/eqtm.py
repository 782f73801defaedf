"""Methylation against the expression of nearby genes. ``pair_tests`` says how the p-values are made, and why."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dmrkit._analysis.arguments import Inference, check_inference
from dmrkit._analysis.registry import tool
from dmrkit._core.container import Data
from dmrkit._core.output import Output
from dmrkit._core.params import Params, Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Chunk
from dmrkit._design.omics import Compare, Omics
from dmrkit._design.terms import Names, as_list
from dmrkit._genome.overlaps import overlapping
from dmrkit._genome.transcripts import direction_of, from_site, start_sites
from dmrkit._inference import tails
from dmrkit._inference.tails import ALPHA, Correction
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._regions.given import GivenLike
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger
from dmrkit._utils.text import compared, described, found_among
from dmrkit.io._table.tables import Source as TableSource
from dmrkit.tl._biology.pair_tests import is_clustered, test_pairs
from dmrkit.tl._biology.region_genes import Expression
from dmrkit.tl._biology.units import Units, choose_units, strongest_pairs, unit_result


class _Nearby(NamedTuple):
    """The pairs of a CpG or region and a gene within the window, by their rows, and sorted by the first."""

    unit: Ints
    gene: Ints


class _Tested(NamedTuple):
    """The pairs that have a test."""

    unit: Ints
    gene: Ints
    tss_distance: Floats
    estimate: Floats
    correlation: Floats
    statistic: Floats
    log_p: Floats


def _nearby_genes(units: Units, genes: pd.DataFrame, window: int) -> _Nearby:
    widened = genes.assign(Start=genes["Start"] - window, End=genes["End"] + window)
    unit, gene = overlapping(units.table, widened)
    if len(units.table) and not len(unit):
        logger.warning("None of the %d genes is within %d bases of what is tested.", len(genes), window)
    return _Nearby(unit, gene)


def _warn_of_few_subjects(model: Model, n_pairs: int) -> None:
    """Warn if the permutation tail by subject, which can hardly go below 2^-n, is too large for so many pairs."""
    n_subjects = len(model.subjects) - 1
    if is_clustered(model) and 0.5**n_subjects * n_pairs > ALPHA:
        logger.warning(
            "Within %d subjects, some with over two samples, few p-values can be small enough for %d pairs. Test fewer "
            "pairs, or pass compare='between'.",
            n_subjects,
            n_pairs,
        )


def _test(
    source: Source, omics: Omics, units: Units, genes: pd.DataFrame, nearby: _Nearby, *, calibrated: bool
) -> _Tested:
    """Test the nearby pairs, and leave out those with a constant side or too few samples."""
    if not len(nearby.unit):
        return _Tested(nearby.unit, nearby.gene, *np.empty((5, 0)))

    first_pair = np.searchsorted(nearby.unit, np.arange(len(units.table) + 1))
    starts = units.table["Start"].to_numpy(float)
    ends = units.table["End"].to_numpy(float)
    sites = start_sites(genes)
    directions = direction_of(genes)

    def test_chunk(chunk: Chunk) -> _Tested:
        own_pairs = slice(first_pair[chunk.runs.start], first_pair[chunk.runs.stop])
        unit = nearby.unit[own_pairs]
        gene = nearby.gene[own_pairs]

        # Only the genes near this chunk are read, each once.
        is_read = np.bincount(gene, minlength=len(genes)) > 0
        methylation = omics.predictors(chunk)
        expression = omics.responses(np.flatnonzero(is_read))
        methylation_rows = unit - chunk.runs.start
        expression_rows = is_read.cumsum()[gene] - 1
        tests = test_pairs(
            omics.model, methylation, expression, methylation_rows, expression_rows, calibrated=calibrated
        )

        distance = from_site(starts[unit], ends[unit], sites[gene], directions[gene])
        columns = (unit.astype(np.int32), gene.astype(np.int32), distance, *tests)
        has_test = ~np.isnan(tests.log_p)
        return _Tested._make(column[has_test] for column in columns)

    return source.map_chunks(omics.methylation, units.columns, test_chunk, units.bounds)


def _pair_table(tested: _Tested, units: Units, genes: pd.DataFrame, correction: Correction) -> pd.DataFrame:
    """Return a row for each tested pair, with p-values that are corrected for all of them."""
    ids = units.table.index
    unit_column: dict[str, Ints | pd.Categorical]
    if units.are_regions:
        unit_column = {"region": ids.to_numpy(np.int64)[tested.unit]}
    else:
        unit_column = {"probe_id": pd.Categorical.from_codes(tested.unit, ids.rename(None))}
    columns = {
        **unit_column,
        "gene_id": pd.Categorical.from_codes(tested.gene, genes.index.rename(None)),
        "gene_name": pd.Categorical(genes["gene"])[tested.gene],
        "tss_distance": tested.tss_distance,
        "estimate": tested.estimate,
        "correlation": tested.correlation,
        "statistic": tested.statistic,
        **tails.corrected(tested.log_p, correction, len(tested.log_p)).columns,
    }
    return pd.DataFrame(columns, copy=False)


def _describe(source: Source, omics: Omics, predictor: str) -> Params:
    """Return what a result records of the values and the samples that were used."""
    all_samples = source.adata.obs_names.union(omics.rna.obs_names)
    return {
        "expression": omics.name,
        "scale": omics.methylation.scale,
        "contrast": f"expression per unit of {'M-value' if predictor == 'm' else 'beta'}",
        "comparison": omics.comparison,
        "samples_used": omics.ids.sort_values(),
        "samples_dropped": all_samples.difference(omics.ids),
    }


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
    window: int = 250_000,
    genes: TableSource | None = None,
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

    Samples are matched by id, and each pair uses the samples that have both methylation and expression. The
    p-values come from each pair alone, and not from permutations.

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
        ``"fdr_bh"`` or ``"bonferroni"``: which error rate ``padj`` is. Both count all tested pairs.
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
    calibrated = check_inference(inference, correction)
    check_count("window", window, 0)
    source = Source("eqtm", data, mod, layer, scale, n_jobs, key=key)
    output = Output(source, key_added, copy)
    params = source.params | {
        "key": key,
        "covariates": as_list(covariates),
        "subject": subject,
        "compare": compare,
        "predictor": predictor,
        "expression": expression,
        "expression_layer": expression_layer,
        "inference": inference,
        "correction": correction,
    }
    omics = Omics(data, source.adata, params)

    units = choose_units(source, region, alpha)
    gene_table = Expression.of(data, source.adata, omics.name, genes, genome).genes
    nearby = _nearby_genes(units, gene_table, window)
    if calibrated:
        _warn_of_few_subjects(omics.model, len(nearby.unit))
    tested = _test(source, omics, units, gene_table, nearby, calibrated=calibrated)
    pairs = _pair_table(tested, units, gene_table, correction)

    n_nearby = np.bincount(nearby.unit, minlength=len(units.table))
    result = unit_result(source, units, strongest_pairs(units, pairs, tested.unit, n_nearby))
    result.details |= {"pairs": pairs, "n_tests": len(pairs)}

    params |= source.places_params | _describe(source, omics, predictor)
    params["region"] = region if isinstance(region, str | None) else units.table["name"]
    params["n_untested"] = len(nearby.unit) - len(pairs)
    if params["n_untested"]:
        logger.debug("Leaving out %d pairs with a constant side or too few samples.", params["n_untested"])
    used = f"{len(omics.ids):,} samples{compared(omics.comparison)}"
    logger.info("eqtm: %s (%s): %s.", params["contrast"], used, found_among(pairs["padj"], "pairs", correction))
    options = {"alpha": alpha, "window": window, "genes": described(genes), "genome": genome}
    return output.store(replace(result, params=params), options)
