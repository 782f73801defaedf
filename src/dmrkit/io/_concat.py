"""Several studies as one."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import build_of, metadata, record_build, set_metadata
from dmrkit._core.depth import check_paired_cytosines, is_sequenced
from dmrkit._utils.checks import check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._join.matrices import check_distinct_values, joined_matrices
from dmrkit.io._join.probes import joined_var, places_in, probe_names
from dmrkit.io._join.records import join_records
from dmrkit.io._join.samples import joined_obs


def _check_alike(what: str, values: Mapping[str, object], advice: str) -> None:
    """Raise unless all studies have the same value."""
    if len(set(values.values())) > 1:
        each = ", ".join(f"{value} in {name!r}" for name, value in values.items())
        raise ValueError(f"The studies differ in {what}: {each}. {advice}")


def _check_studies(studies: Mapping[str, AnnData]) -> None:
    if not isinstance(studies, Mapping):
        raise TypeError("Give each AnnData a name, as in concat({'first': a, 'second': b}).")
    if not studies:
        raise ValueError("There are no studies to join.")
    for name, study in studies.items():
        if not isinstance(study, AnnData):
            raise TypeError(f"{name!r} is no AnnData. Of a MuData, pass one modality, such as mdata['meth'].")
        if study.X is None or 0 in study.shape:
            raise ValueError(f"{name!r} has no values. To combine summary statistics, use dmrkit.tl.meta.")
        check_unique(study.obs_names, f"The sample ids of {name!r}")
        check_unique(study.var_names, f"The probe ids of {name!r}")

    kinds = {name: "counts of reads" if is_sequenced(study) else "no counts" for name, study in studies.items()}
    _check_alike("kind", kinds, "Analyse them apart, and combine the results with dmrkit.tl.meta.")
    scales = {name: metadata(study).get("scale", "beta") for name, study in studies.items()}
    _check_alike("scale", scales, "Read them on one scale, or turn the betas into M-values with dmrkit.pp.m_values.")
    builds = {name: build for name, study in studies.items() if (build := build_of(study))}
    _check_alike("genome build", builds, "Place all probes on one with dmrkit.pp.add_coordinates.")
    summed = {name: metadata(study).get("summed_over", "single sites") for name, study in studies.items()}
    _check_alike("what their reads were summed over", summed, "Join them before dmrkit.pp.aggregate.")


def concat(
    studies: Mapping[str, AnnData], *, label: str = "source", join: Literal["inner", "outer"] | None = None
) -> AnnData:
    """Join the samples of several studies: batches, different arrays, or counts at different sites.

    Probes are matched by id. Where EPIC v2's suffixes keep a CpG from matching, its replicates that passed detection
    are averaged. Positions, annotation, layers and each sample's detection threshold are kept. Results of tests are
    not, since they are about other samples.

    It is an error if the studies differ in build or scale, or if a sample is in two of them, under any id. No batch
    effect is removed: add ``label`` to the covariates.

    Parameters
    ----------
    studies
        Each study under its name. They are not changed. If any is in a store, the joined values stay on disk.
    label
        The new column of ``obs`` that gets these names. The samples of an earlier join keep the names that it gave.
    join
        ``"inner"`` keeps the probes that all studies have, and is the default for arrays. ``"outer"`` keeps all, with
        missing values or no reads where a study lacks one, and is the default for counts.

    Returns
    -------
    A new study, with its probes in genome order. ``uns["dropped_probes"]`` lists those that an inner join left out.

    Examples
    --------
    >>> whole = dk.datasets.simulate(20, 600, n_regions=3)
    >>> adata = dk.io.concat(dict(spring=whole[:8, :500], autumn=whole[8:, 100:]))
    >>> adata.shape, adata.obs["source"].value_counts().to_dict()
    ((20, 400), {'autumn': 12, 'spring': 8})
    """
    _check_studies(studies)
    studies = {str(name): study for name, study in studies.items()}
    sequenced = is_sequenced(next(iter(studies.values())))
    join = join or ("outer" if sequenced else "inner")
    check_choice("join", join, ("inner", "outer"))
    obs = joined_obs(studies, label)

    names = probe_names(studies)
    var, lost = joined_var(studies, names, join)
    places = {name: places_in(own, var.index) for name, own in names.items()}
    values, layers = joined_matrices(studies, places, len(var))
    joined = AnnData(values, obs, var, layers=layers)
    join_records(joined, studies, lost)
    set_metadata(joined, joined_as=label)
    build = next(filter(None, map(build_of, studies.values())), None)
    if build is not None:
        record_build(joined, build)

    present = np.array([np.isin(np.arange(len(var)), own) for own in places.values()])
    if sequenced and "Start" in var:
        check_paired_cytosines(joined, lambda columns: ~present[:, columns])
    check_distinct_values(joined, pd.Series(joined.obs[label]), np.flatnonzero(present.all(axis=0)))
    if len(lost):
        logger.warning("Leaving out %d probes that not all of %s have.", len(lost), listing(studies))
    logger.info("Joined %d studies into %d samples x %d probes.", len(studies), *joined.shape)
    return joined
