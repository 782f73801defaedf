"""Allele-specific methylation in phased reads. Its statistics are in :mod:`dmrkit._regions.scan.unreplicated`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from dmrkit._analysis.finish import log_hits
from dmrkit._analysis.levels import runs_of
from dmrkit._analysis.probes import usable
from dmrkit._analysis.registry import tool
from dmrkit._core.changes import check_min_delta
from dmrkit._core.container import Data
from dmrkit._core.counts import with_half_reads
from dmrkit._core.depth import check_joined_sites
from dmrkit._core.output import Output
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._core.tables import copy_to_probes, result_table
from dmrkit._core.values import Chunk, Values
from dmrkit._design.provenance import describe_inputs
from dmrkit._inference import tails
from dmrkit._kernels.jit import Floats
from dmrkit._kernels.runs import row_means
from dmrkit._regions.scan.haplotypes import Differences, Haplotypes
from dmrkit._regions.scan.sites import ScannedProbes
from dmrkit._regions.scan.unreplicated import pair_status, scan_pairs
from dmrkit._regions.tables import span_result
from dmrkit._tuning import scan as tuning
from dmrkit._utils.checks import as_gap, check_choice
from dmrkit._utils.text import listing


def _phased_reads(source: Source, haplotypes: Haplotypes) -> Values:
    """Return a reader of the haplotypes, or raise if one has no reads."""
    values = source.values(haplotypes.rows)
    if values.coverage is None:
        raise ValueError("allele_specific needs counts of phased reads. Read them with dmrkit.io.read_haplotypes.")
    empty = source.adata.obs_names[haplotypes.rows[values.empty_samples()]]
    if len(empty):
        raise ValueError(f"There are no reads in {listing(empty)}. Drop the subjects that lack a haplotype.")
    check_joined_sites(source.adata)
    return values


def _describe(source: Source, values: Values, haplotypes: Haplotypes, result: Result, inflation: Floats) -> None:
    """Add to a result how far the haplotypes differ: on average in each region, and in each subject of each hit."""
    regions = result.regions
    is_hit = (regions[["fwer", "fdr"]].min(axis=1) < tails.ALPHA).to_numpy()

    def summarise(chunk: Chunk) -> Floats:
        first, second, z, depth = Differences.of(haplotypes, chunk, chunk.bounds)
        is_allelic = np.abs(z) > tails.Z_CRITICAL * np.sqrt(inflation[chunk.runs])
        levels = [row_means(each) for each in (np.maximum(first, second), np.minimum(first, second), depth)]
        return np.column_stack([*levels, np.sum(~np.isnan(first), axis=1), is_allelic.sum(axis=1), second - first])

    runs = runs_of(values, result)
    table = np.empty((0, 5 + len(haplotypes.subjects)))
    if len(regions):
        table = source.map_chunks(values, runs.columns, summarise, runs.bounds)
    higher, lower, depth, n_subjects, n_allelic = table[:, :5].T

    n_reads = depth * np.diff(runs.bounds) * len(haplotypes.subjects)
    log_odds_ratio = special.logit(with_half_reads(higher, n_reads)) - special.logit(with_half_reads(lower, n_reads))
    result.regions = regions.assign(
        estimate=log_odds_ratio / np.log(2),
        delta_beta=higher - lower,
        ci_low=np.nan,
        ci_high=np.nan,
        mean_beta_higher=higher,
        mean_beta_lower=lower,
        mean_depth=depth,
        n_subjects=n_subjects.astype(np.int64),
        n_allelic=n_allelic.astype(np.int64),
    )
    result.probes = copy_to_probes(result.probes, result.regions)
    of_hits = pd.DataFrame(table[is_hit, 5:], regions.index[is_hit].rename("region"), haplotypes.subjects)
    result.details["subjects"] = of_hits.rename_axis(columns="subject").stack().dropna().reset_index(name="delta_beta")


@tool("other", "dmrkit's scan for allele-specific methylation", settings=("min_delta", "max_gap", "max_width"))
def allele_specific(
    data: Data,
    haplotype: str = "haplotype",
    *,
    subject: str = "subject",
    min_delta: float | None = None,
    correction: tails.Correction = "fdr_bh",
    max_gap: int = 1000,
    max_width: int | None = None,
    mod: str | None = None,
    key_added: str = "allele_specific",
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    r"""Find regions in which the two haplotypes differ in methylation, in one subject or across many.

    It does not matter which haplotype of a subject is called the first. A hit is allele-specific in at least one
    subject, and ``n_allelic`` shows whether it is in all, as an imprinted region is.

    Parameters
    ----------
    data
        Haplotypes x sites of counts, as from :func:`dmrkit.io.read_haplotypes`.
    haplotype
        The ``obs`` column that tells a subject's two samples apart.
    subject
        The ``obs`` column that pairs them.
    min_delta
        Test whether a subject's haplotypes differ in beta by more than this.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    max_gap
        The largest distance, in bases, between neighbouring sites of a region.
    max_width
        Hits are joined up to this many bases: by default 10,000, or ten times ``max_gap`` if that is more.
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
    A copy if ``copy=True``, otherwise None. Writes ``varm[key_added]`` and ``uns[key_added]`` as :func:`scan` does.
    ``mean_beta_higher`` and ``mean_beta_lower`` average each subject's more and less methylated haplotype.
    ``delta_beta`` is their difference, which noise makes a little too large, and ``estimate`` their log2 odds ratio.
    ``n_subjects`` have reads on both haplotypes, and ``n_allelic`` of those differ at p < 0.05. For the hits,
    ``uns[key_added]["subjects"]`` has each subject's ``delta_beta``: its second haplotype less its first.

    Examples
    --------
    >>> from pathlib import Path
    >>> for name, methylated in {"P1_1": 9, "P1_2": 1, "P2_1": 2, "P2_2": 8}.items():  # of 10 reads at 12 CpGs
    ...     rows = [("chr1", at, at, 10 * methylated, methylated, 10 - methylated) for at in range(100, 700, 50)]
    ...     _ = Path(name + ".cov").write_text("\n".join("\t".join(map(str, row)) for row in rows))
    >>> adata = dk.io.read_haplotypes(["P1_1.cov", "P1_2.cov", "P2_1.cov", "P2_2.cov"], genome="hg38")
    >>> dk.tl.allele_specific(adata)
    >>> dk.get.regions(adata, "allele_specific", alpha=0.05)[["n_cpgs", "delta_beta", "n_allelic"]]
       n_cpgs  delta_beta  n_allelic
    0      12         0.7          2
    """
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    check_min_delta(min_delta, "beta")
    gap = as_gap("max_gap", max_gap)
    width = None if max_width is None else as_gap("max_width", max_width, 1)
    source = Source("allele_specific", data, mod, n_jobs=n_jobs)
    output = Output(source, key_added, copy)
    haplotypes = Haplotypes.of(source.samples, haplotype, subject)
    values = _phased_reads(source, haplotypes)

    places = source.places
    state = source.map_chunks(values, places.columns, partial(pair_status, haplotypes.pairs))
    kept = usable(source.tool, state)
    probes = ScannedProbes.of(places.columns[kept], places.offsets[kept], gap, width)
    found = scan_pairs(
        source, values, haplotypes.pairs, probes, correction, min_delta, tuning.HAPLOTYPE_NEIGHBOUR_DISTANCE
    )

    no_effects = np.full(len(found.direction), np.nan)
    tests = result_table(no_effects, no_effects, found.regions.equivalent_z, found.p_values)
    result = span_result(source, state, found.regions.spans, tests, n_tests=found.p_values.n_tests)
    assert found.inflation is not None
    _describe(source, values, haplotypes, result, found.inflation)

    names = source.adata.obs_names
    params: Params = {
        "tool": source.tool,
        "variable": haplotype,
        "covariates": [],
        "subject": subject,
        "comparison": "within subjects",
        "contrast": "one haplotype vs the other",
        "effect": "Allelic difference",
        "samples_used": names[np.sort(haplotypes.rows)],
        "samples_dropped": names.delete(haplotypes.rows),
        "scale": "beta",
        "inference": "calibrated",
        "null": "reads",
        "correction": correction,
        "min_delta": min_delta,
        "threshold_test": "reads",
    }
    result.params = source.params | source.places_params | params
    result.details["inputs"] = describe_inputs(data, source.adata, result.params, result.probes)
    log_hits(source.tool, result)
    return output.store(result, {"max_gap": max_gap, "max_width": max_width})
