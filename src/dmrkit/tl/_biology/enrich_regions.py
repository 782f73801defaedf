"""The enrichment of hits in sets of regions, such as enhancers or binding sites."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from dmrkit._core.container import Data, build_of
from dmrkit._core.hits import Direction, Hits, find_hits
from dmrkit._core.output import Output
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._genome.builds import check_build_in_name
from dmrkit._genome.coordinates import Genome, as_regions, canonical
from dmrkit._genome.overlaps import overlapping
from dmrkit._inference import tails
from dmrkit._kernels import status
from dmrkit._kernels.jit import Ints
from dmrkit._kernels.runs import bounds_of, run_ids
from dmrkit._utils.checks import as_gap, check_choice, check_unique
from dmrkit._utils.log import logger, progress
from dmrkit._utils.text import found_among, listing
from dmrkit.io._annotation.bed import read_bed
from dmrkit.io._table.tables import File
from dmrkit.tl._biology.matched_regions import Background, log_upper_tail

type RegionSets = File | Sequence[File] | Mapping[str, File | pd.DataFrame]

_BED_SUFFIX = r"(?i)\.(bed|narrowpeak|broadpeak)(\.gz)?$"


def name_region_sets(region_sets: RegionSets) -> dict[str, File | pd.DataFrame]:
    """Return the sets by name. A file is named without its suffix, and a folder stands for the BED files in it."""
    if isinstance(region_sets, pd.DataFrame):
        raise TypeError("Give a table of regions a name, as in region_sets={'enhancers': table}.")
    if isinstance(region_sets, Mapping):
        return {str(name): own for name, own in region_sets.items()}
    paths: list[Path] = []
    for given in [region_sets] if isinstance(region_sets, str | PathLike) else region_sets:
        path = Path(given).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        inside = sorted(path.glob("[!.]*"))
        is_bed = pd.Series([file.name for file in inside], dtype="str").str.count(_BED_SUFFIX) > 0
        paths += [file for file, wanted in zip(inside, is_bed, strict=True) if wanted] if path.is_dir() else [path]
    names = pd.Index([path.name for path in paths], dtype="str").str.replace(_BED_SUFFIX, "", regex=True)
    check_unique(names, "The names of the region sets")
    return dict(zip(names, paths, strict=True))


def _read_sets(sets: Mapping[str, File | pd.DataFrame], build: str | None) -> Iterator[pd.DataFrame]:
    for own in progress(sets.values(), "enrich_regions", len(sets)):
        if isinstance(own, pd.DataFrame):
            yield as_regions(own, build)
        else:
            check_build_in_name(build, str(own))
            yield as_regions(read_bed(Path(own).expanduser()), build)


def _leading_hits(stored: Result, found: Hits, genome: Genome, tested: Ints, max_gap: int) -> tuple[Ints, Ints]:
    """Return the ends, among the ``tested`` probes, of the strongest hit of each locus.

    Hits that are close are often one change, and overlap the same feature. Counted apart, they would make it enriched.
    """
    if found.regions is None:
        first = np.flatnonzero(found.hit[genome.columns[tested]])
        last = first + 1
        strength = stored.probes["neg_log10_p"].to_numpy()[genome.columns[tested[first]]]
    else:
        region, probe = genome.locate(found.regions)
        inside = np.isin(probe, tested)
        place = pd.Series(np.searchsorted(tested, probe[inside])).groupby(region[inside]).agg(["min", "max"])
        place = place.sort_values("min")
        first = place["min"].to_numpy(np.int64)
        last = place["max"].to_numpy(np.int64) + 1
        strength = found.regions["neg_log10_p"].to_numpy()[place.index]

    offsets = genome.offsets[tested]
    reached = np.maximum.accumulate(offsets[last - 1])
    locus = run_ids(bounds_of(offsets[first[1:]] - reached[:-1] <= max_gap))
    leading = pd.Series(strength).groupby(locus).idxmax().to_numpy()
    return first[leading], last[leading]


def _test_sets(background: Background, sets: Mapping[str, File | pd.DataFrame], genome: Genome) -> pd.DataFrame:
    """Return each set's size, its overlaps with the hits, and the log of its p-value."""
    chromosomes = set(map(canonical, genome.chromosome.categories))
    n_regions, observed, chances, elsewhere = [], [], [], []
    for name, regions in zip(sets, _read_sets(sets, genome.build), strict=True):
        if chromosomes.isdisjoint(map(canonical, regions["Chromosome"].unique())):
            elsewhere.append(name)
        overlaps = np.zeros(len(background.regions), bool)
        overlaps[overlapping(background.regions, regions)[0]] = True
        n_regions.append(len(regions))
        observed.append(overlaps[: background.n_hits].sum())
        chances.append(background.chances(overlaps))
    if len(elsewhere) == len(sets):
        raise ValueError(f"No region of {listing(elsewhere)} is on a chromosome of the study. {genome.describe()}")
    if elsewhere:
        logger.warning("No region of %s is on a chromosome of the study.", listing(elsewhere))

    sizes = background.hits_by_stratum
    table = pd.DataFrame({"n_regions": n_regions, "observed": observed, "expected": np.array(chances) @ sizes})
    table["fold_enrichment"] = table["observed"] / table["expected"]
    table["log_p"] = log_upper_tail(np.array(observed), sizes, np.array(chances))
    return table.set_axis(list(sets))


def enrich_regions(
    data: Data,
    key: str,
    *,
    region_sets: RegionSets,
    correction: tails.Correction = "fdr_bh",
    alpha: float = 0.05,
    min_delta: float | None = None,
    direction: Direction | None = None,
    min_cpgs: int = 1,
    max_gap: int = 10000,
    mod: str | None = None,
    key_added: str = "enrich_regions",
    copy: bool = False,
) -> Data | None:
    """Test sets of regions, such as enhancers or binding sites, for more hits than their CpG density explains.

    This asks LOLA's question (Sheffield and Bock 2016). Each hit is compared with stretches of the tested probes that
    have as many CpGs, the same width, and the same density of measured CpGs around them.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result whose hits to test: regions or probes.
    region_sets
        BED files, a folder of them, or files and PyRanges by name. They have to be on the study's build.
    correction
        ``"bonferroni"`` makes ``padj`` the family-wise error rate ``fwer``, and ``"fdr_bh"`` the false discovery rate
        ``fdr``.
    alpha, min_delta, direction, min_cpgs
        Which hits to use, as for :func:`enrich`.
    max_gap
        Hits within this many bases of each other are one locus, for which the strongest of them stands.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]``: ``params`` with ``n_loci``, and ``terms``, by
    the name of each set and sorted by p-value. That has the set's ``n_regions``, the ``observed`` and ``expected``
    numbers of loci that overlap it, their ratio ``fold_enrichment``, and the one-sided ``pvalue`` and ``padj``.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 3000, n_regions=8, effect=3, large_region=False)
    >>> dk.tl.scan(adata, "group")
    >>> sets = dict(planted=adata.var.query("effect != 0"), other=adata.var.iloc[::100])  # or a folder of BED files
    >>> dk.tl.enrich_regions(adata, "scan", region_sets=sets)
    >>> adata.uns["enrich_regions"]["terms"]["padj"].lt(0.05).to_dict()
    {'planted': True, 'other': False}
    """
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    gap = as_gap("max_gap", max_gap)
    source = Source("enrich_regions", data, mod, key=key)
    output = Output(source, key_added, copy)
    sets = name_region_sets(region_sets)
    if not sets:
        raise ValueError(f"region_sets={region_sets!r} holds no BED file and no table.")

    stored = Result.with_probes(source.adata, key)
    found = find_hits(stored, key, alpha, min_cpgs, direction, min_delta)
    genome = source.places
    tested = np.flatnonzero(found.background[genome.columns])
    if found.hit[genome.columns].any():
        is_constant = stored.probes.reindex(columns=["status"])["status"] == status.LABELS[status.CONSTANT]
        constant = np.flatnonzero(is_constant.to_numpy()[genome.columns])
        background = Background.of(genome, tested, constant, *_leading_hits(stored, found, genome, tested, gap))
        terms = _test_sets(background, sets, genome)
        n_loci = background.n_hits
    else:
        logger.warning("%r has no hit, so no set can be enriched.", key)
        sizes = [len(regions) for regions in _read_sets(sets, build_of(source.adata))]
        nothing = {"observed": 0, "expected": 0.0, "fold_enrichment": np.nan, "log_p": 0.0}
        terms = pd.DataFrame({"n_regions": sizes, **nothing}, list(sets))
        n_loci = 0

    terms = terms.assign(**tails.corrected(terms.pop("log_p").to_numpy(), correction, len(terms)).columns)
    terms = terms.sort_values("neg_log10_p", ascending=False, kind="stable")
    logger.info("enrich_regions: %d loci: %s.", n_loci, found_among(terms["padj"], "sets", correction))
    options = {
        "key": key,
        "inference": "calibrated",
        "correction": correction,
        "region_sets": list(sets),
        "alpha": alpha,
        "min_delta": min_delta,
        "direction": direction,
        "min_cpgs": min_cpgs,
        "max_gap": max_gap,
        "n_loci": n_loci,
    }
    return output.store(Result(details={"terms": terms, "n_tests": len(terms)}), options)
