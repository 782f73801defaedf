"""All checks of an array study's samples, in one call."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Data, Samples, modality
from dmrkit._utils.checks import check_between, check_choice, check_unique
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._table.cells import as_text
from dmrkit.io._table.names import find
from dmrkit.pp._checks.age import check_age
from dmrkit.pp._checks.assay import check_assay
from dmrkit.pp._checks.earlier import Earlier
from dmrkit.pp._checks.findings import KEY, Finding
from dmrkit.pp._checks.identity import check_identity
from dmrkit.pp._checks.likeness import check_likeness
from dmrkit.pp._checks.sex import SEXES, check_sex
from dmrkit.pp._distributions import Strata, autosomal, histograms
from dmrkit.pp._dropping import MAX_MISSING_ON_ARRAYS, drop_failing

OUTCOMES = ("passed", "flagged", "failed")
_N_BINS = 100
_LEVELS = {"outcome": OUTCOMES, "predicted_sex": SEXES, "recorded_sex": SEXES}
_IN_OBS = {"qc_outcome": "outcome", "qc_sex": "predicted_sex"}


def _check_columns_are_free(adata: AnnData) -> None:
    """Raise if a column of ``obs`` that will be written holds anything but an earlier check's result."""
    own = [
        name
        for name, source in _IN_OBS.items()
        if name in adata.obs and not pd.Series(adata.obs[name]).dropna().isin(_LEVELS[source]).all()
    ]
    if own:
        raise ValueError(f"obs has your own {listing(own)}, which would be lost. Rename that first.")


def _as_table(findings: list[Finding]) -> pd.DataFrame:
    table = pd.DataFrame(findings, columns=Finding._fields, dtype="str")
    return table.sort_values(["outcome", "sample"], kind="stable", ignore_index=True)


def check_samples(
    data: Data,
    *,
    sex: str | None = None,
    person: str | None = None,
    max_missing: float = MAX_MISSING_ON_ARRAYS["samples"],
    drop: Literal["none", "failed", "flagged"] = "none",
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Find the samples of an array study that failed, and those that are not what their labels say.

    A sample has *failed* if too many of its probes did, or its bisulfite conversion. It is *flagged* for any other
    control probe, a low intensity, the wrong sex, another sample's genotype, a mixture of two persons' DNA, betas
    that are like no other sample's, or an age far from what a clock of :func:`score` predicts.

    Each check runs if the data have its probes, so a matrix of betas is enough to check sex and identity. Call this
    before :func:`filter_probes`, which drops the SNP probes. A later call keeps the findings that it can no longer
    check.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    sex
        The ``obs`` column of the recorded sex; by default one called sex or gender.
    person
        The ``obs`` column that says which samples are of one person. By default every sample is expected to be from a
        different person. Mice are not, since those of a strain share one genotype.
    max_missing
        A sample has failed if a larger fraction of its probes is missing or fails.
    drop
        Drop the samples that ``"failed"``, or the ``"flagged"`` ones too, which includes both of two duplicates.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obs["qc_outcome"]`` and ``obs["qc_sex"]``, the predicted sex. For
    all samples, also dropped ones, ``uns["sample_checks"]`` has the ``findings``, ``metrics`` and ``densities`` of
    betas, and which checks were ``skipped``.

    Examples
    --------
    >>> truth = dk.datasets.simulate_idats("run7", 12, 1000)
    >>> adata = dk.io.read_idats("run7/SampleSheet.csv", probes="run7/manifest.csv", genome="simulated")
    >>> dk.pp.check_samples(adata)
    >>> adata.obs["qc_outcome"].head(6).tolist()  # the first five samples have simulated problems
    ['flagged', 'flagged', 'flagged', 'flagged', 'failed', 'passed']
    >>> dk.pp.check_samples(adata, drop="flagged")
    """
    check_between("max_missing", max_missing, 0, 1)
    check_choice("drop", drop, ("none", "failed", "flagged"))
    adata = modality(data, mod)
    check_unique(adata.obs_names, "Sample ids (obs_names)")
    _check_columns_are_free(adata)
    samples = Samples(data, adata)
    ids = adata.obs_names.rename(None)
    earlier = Earlier.of(adata)
    cpgs = np.flatnonzero(autosomal(adata))
    counts = histograms(adata, Strata.single(adata), cpgs, _N_BINS)[:, 0]
    densities = _N_BINS * counts / counts.sum(axis=1, keepdims=True).clip(min=1)

    assay = check_assay(adata, max_missing)
    usable = ids[~ids.isin([each.sample for each in assay.findings if each.outcome == "failed"])]
    identity = check_identity(samples, person, usable, earlier)
    checks = [assay, check_sex(samples, sex, usable, earlier), identity, check_likeness(adata, cpgs, usable)]
    checks.append(check_age(samples, usable))
    found = [each for check in checks for each in check.findings]
    found += earlier.hidden_by_filters(adata, usable)
    if identity.skipped:
        found += earlier.lost_in_a_join(adata, ids.difference([each.sample for each in found]))
    findings = _as_table(found)
    for (outcome, check), named in findings.groupby(["outcome", "check"])["sample"]:
        logger.warning("%s (%s): %s.", outcome.capitalize(), check, listing(named))

    codes = np.maximum(ids.isin(findings["sample"]), 2 * ~ids.isin(usable))
    metrics = pd.DataFrame({"outcome": pd.Categorical.from_codes(codes, pd.Index(OUTCOMES))}, ids)
    metrics = metrics.join([check.metrics for check in checks]).loc[ids]
    if (column := find(samples.names, ["samplename"])) is not None:
        metrics.insert(0, "name", as_text(samples.column(samples.names[column])))
    # The record also keeps the samples that are gone.
    if len(dropped := earlier.dropped(adata)):
        found += [each for each in earlier.findings if each.sample in dropped]
        metrics = pd.concat([metrics, earlier.metrics.loc[dropped]])
        densities = np.vstack([densities, earlier.densities[earlier.metrics.index.get_indexer(dropped)]])
    metrics = metrics.astype({name: pd.CategoricalDtype(levels) for name, levels in _LEVELS.items() if name in metrics})

    leaving = findings[findings["outcome"].isin({"none": [], "failed": ["failed"], "flagged": OUTCOMES}[drop])]
    reasons = {check: ids.isin(named) for check, named in leaving.groupby("check", sort=False)["sample"]}
    if ids.isin(leaving["sample"]).all():
        raise ValueError(
            f"That would drop all samples, as {found[0].sample!r}: {found[0].detail}. Pass drop='none' to look at them."
        )
    data = data.copy() if copy else data
    drop_failing(data, mod, False, "samples", {**reasons, "none": np.zeros(len(ids), bool)}, max_missing, None)
    adata = modality(data, mod)
    adata.uns[KEY] = {
        "findings": _as_table(found),
        "metrics": metrics,
        "densities": densities,
        "skipped": "; ".join(reason for check in checks for reason in check.skipped),
        "person": person or earlier.person,
        "n_probes": max(adata.n_vars, earlier.n_probes),
    }
    for name, source in _IN_OBS.items():
        if source in metrics:
            adata.obs[name] = metrics[source]
    return data if copy else None
