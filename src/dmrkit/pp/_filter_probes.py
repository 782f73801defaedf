"""Drop the probes that should not be tested."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, build_of, genome_of, modality
from dmrkit._genome.coordinates import Genome, as_regions, canonical, lettered
from dmrkit._genome.probe_ids import as_ids, named_by
from dmrkit._kernels.jit import Bools
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.pp._dropping import drop_failing, unusable

# Illumina's ids for non-CpG cytosines, SNPs, somatic variants and controls.
_NON_CPG = r"ch[.\d]|rs\d|nv-|ctl_"
_SEX = r"(X|Y|XY|W|Z)(_.*)?|NC_00002[34]\.\d+"


def _on_sex_chromosomes(adata: AnnData) -> Bools:
    genome = Genome.of(adata.var)
    names, build = pd.Series(genome.chromosome), build_of(adata)
    # Only a human genome ends at the chromosomes 23 and 24, and has no others for the sexes.
    if build is None and set(map(canonical, names.unique())) <= {*map(str, range(1, 27)), "M"}:
        build = "hg38"
    on_sex = lettered(names, build).map(canonical).str.fullmatch(_SEX).to_numpy(bool)
    return np.isin(np.arange(adata.n_vars), genome.columns[on_sex])


def _masked_by_regions(adata: AnnData, mask: pd.DataFrame) -> Bools:
    genome = genome_of(adata)
    regions = as_regions(mask, build_of(adata))
    chromosomes = set(map(canonical, genome.chromosome.categories))
    if len(regions) and not regions["Chromosome"].map(canonical).isin(chromosomes).any():
        raise ValueError(
            f"The mask matches nothing, as its regions are on {listing(regions['Chromosome'].unique())}. "
            + genome.describe()
        )
    return np.isin(np.arange(adata.n_vars), genome.columns[genome.locate(regions)[1]])


def _masked_by_column(adata: AnnData, name: str) -> Bools:
    if name not in adata.var:
        raise KeyError(f"mask={name!r} is not a column of var, which has {listing(adata.var, limit=20)}.")
    flags = pd.Series(adata.var[name]).astype("str").str.upper().fillna("")
    if len(other := flags[~flags.isin(["TRUE", "FALSE", "1", "0", "1.0", "0.0", ""])]):
        raise ValueError(f"mask={name!r} must be true or false for each probe, but holds {listing(other.unique())}.")
    return flags.isin(["TRUE", "1", "1.0"]).to_numpy()


def _masked_by_ids(adata: AnnData, mask: Collection[str]) -> Bools:
    ids = pd.Index(list(mask)).dropna()
    if len(ids) and not pd.api.types.is_string_dtype(ids):
        raise TypeError("mask= takes probe ids, a PyRanges, or the name of a boolean column of var.")
    ids = as_ids(ids)
    named = named_by(ids, adata.var_names)
    if len(places := ids[ids.str.fullmatch(r"\w+:[\d,]+-[\d,]+")].difference(adata.var_names)):
        return named | _masked_by_regions(adata, as_regions(list(places)))
    # An earlier filter may have dropped all that the mask names.
    dropped = getattr(adata.uns.get("dropped_probes"), "index", adata.var_names[:0])
    if len(ids) and not named.any() and not named_by(ids, dropped).any():
        raise ValueError(
            f"The mask matches nothing: it has ids such as {listing(ids[:3])}, and the study "
            f"{listing(adata.var_names[:3])}. Give a mask for these probes, or none."
        )
    return named


def _masked(adata: AnnData, mask: str | Collection[str] | pd.DataFrame) -> Bools:
    if isinstance(mask, pd.DataFrame):
        masked = _masked_by_regions(adata, mask)
    elif isinstance(mask, str):
        masked = _masked_by_column(adata, mask)
    else:
        masked = _masked_by_ids(adata, mask)
    if not masked.any():
        logger.warning("The mask covers none of the %d probes.", adata.n_vars)
    return masked


def filter_probes(
    data: Data,
    *,
    max_missing: float | None = None,
    max_detection_p: float | None = None,
    drop_sex: bool = False,
    drop_non_cpg: bool = True,
    mask: str | Collection[str] | pd.DataFrame | None = None,
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Drop probes, and list each with its reason in ``uns["dropped_probes"]``. The values of the rest do not change.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    max_missing
        Drop a probe that is missing or fails in a larger fraction of the samples: by default 0.05. In
        sequencing, by default a site needs reads in half as many samples as the average site has.
    max_detection_p
        A value fails if its ``layers["detection_p"]`` is above this, and every tool then takes it as missing. The
        default is 0.01. A filter records the limit that it is given, for the tools and for later filters.
    drop_sex
        Drop the probes on the sex chromosomes, which may be numbered 23 and 24.
    drop_non_cpg
        Drop Illumina's ``ch``, ``rs``, ``nv`` and control probes.
    mask
        More probes to drop: their ids, regions that they overlap, or the name of a boolean column of ``var``. Ids
        match with or without EPIC v2's suffixes. It is an error if the study never had any of them.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run8", 12, 1000, mishaps=False)
    >>> adata = dk.io.read_idats("run8/SampleSheet.csv", probes="run8/manifest.csv", genome="simulated")
    >>> dk.pp.filter_probes(adata, drop_sex=True)
    >>> sorted(set(adata.uns["dropped_probes"]["reason"]))
    ['missing', 'not a CpG', 'sex chromosome']
    """
    adata = modality(data, mod)
    reasons, max_missing = unusable(adata, "probes", max_missing, max_detection_p)
    if drop_non_cpg:
        reasons["not a CpG"] = np.asarray(adata.var_names.str.match(_NON_CPG))
    if drop_sex:
        reasons["sex chromosome"] = _on_sex_chromosomes(adata)
    if mask is not None:
        reasons["masked"] = _masked(adata, mask)
    return drop_failing(data, mod, copy, "probes", reasons, max_missing, max_detection_p)
