"""Meta-analysis of cohorts' tables of probes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from dmrkit._analysis.registry import tool
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
from dmrkit._inference.empirical_null import EmpiricalNull
from dmrkit._inference.pooling import Between, Pooled, moderation_inflation
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger, progress
from dmrkit._utils.text import found_among
from dmrkit.io._assemble import build_for, with_coordinates
from dmrkit.io._summaries import META, UNKNOWN_CONTRAST, keep_cohorts, without_samples
from dmrkit.io._table.tables import Source
from dmrkit.tl._cohorts.agreement import check_factors, check_stated, check_units
from dmrkit.tl._cohorts.collect import Collection, Matrices, Table, by_file_name, named_cohorts
from dmrkit.tl._cohorts.independence import check_distinct


def _directions(estimates: Floats) -> pd.api.extensions.ExtensionArray:
    """Return a sign for each cohort, as METAL writes them."""
    signs = np.full(estimates.shape, b"?", "S1")
    signs[estimates > 0], signs[estimates < 0], signs[estimates == 0] = b"+", b"-", b"0"
    return pd.array(pa.array(signs.view(f"S{estimates.shape[1]}")[:, 0]).cast(pa.large_string()), dtype="str")


def _leave_one_out(
    cohorts: Matrices, inflation: Floats, between: Between | None, names: list[str]
) -> dict[str, object]:
    """Return each probe's largest p-value without one cohort, and which that is."""
    estimates, errors, null_errors = cohorts
    weakest, cohort = np.full(len(estimates), np.inf), np.full(len(estimates), -1)
    for c in range(len(names)):
        z = np.abs(Pooled.of(estimates, errors, between, c, null_errors, inflation).z)
        weaker = (z < weakest) & ~np.isnan(estimates[:, c])
        weakest[weaker], cohort[weaker] = z[weaker], c
    p = np.where(cohort < 0, np.nan, np.exp(tails.log_chi2_tail(weakest**2, 1)))
    return {"pvalue_leave_one_out": p, "left_out": pd.Categorical.from_codes(cohort, pd.Index(names))}


def _describe(estimates: Floats, errors: Floats) -> dict[str, float]:
    z = (estimates / errors)[~np.isnan(estimates)]
    null = EmpiricalNull.fit(z)
    inflation = tails.inflation(tails.log_chi2_tail(z**2, 1), 1)
    return {"n_probes": len(z), "inflation": inflation, "null_bias": null.bias, "null_inflation": null.inflation}


@tool("other", "inverse-variance meta-analysis", settings=["model", "tau2", "empirical_null"])
def meta(
    tables: Sequence[Table] | Mapping[str, Table],
    *,
    model: Literal["fixed", "random"] = "fixed",
    tau2: Between = "REML",
    empirical_null: bool = False,
    rescale: Mapping[str, float] | None = None,
    candidates: bool = False,
    correction: tails.Correction = "fdr_bh",
    key: str = "ewas",
    probes: Source | None = None,
    genome: str | None = None,
) -> AnnData:
    """Combine cohorts' effects at every probe that any of them has, weighted by their inverse variances.

    Each cohort's own p-values count: the t of a small cohort is not taken for a z. EPIC v2's replicate probes are
    averaged within their cohort. It raises an error if the cohorts state different contrasts, scales or builds, if one
    cohort's effects seem to be in another unit or to have the opposite sign, if a cohort is given twice, or if a table
    has only hits.

    Parameters
    ----------
    tables
        One table for each cohort, named by its key in a dict or by its file name. Each is a result of
        :func:`cohort_summary` or :func:`dmrff_summary`, a study with a result, an h5ad file of these, or any file or
        DataFrame with probe ids, effects, and standard errors or t statistics. Tables that all have only z-scores and
        sample sizes, as METAL's default scheme writes them, are weighted by their sizes.
    model
        Whether ``estimate``, ``se`` and ``pvalue`` are those of ``"fixed"`` or of ``"random"`` effects.
    tau2
        How the variance between cohorts is estimated: ``"REML"``, or ``"DL"`` for the method of DerSimonian and Laird.
    empirical_null
        Correct each cohort, and then their combination, for the bias and inflation estimated with bacon's mixture model
        (van Iterson et al. 2017). Both are reported in any case.
    rescale
        A factor for a cohort's effects, by its name: 12 turns an effect per month into an effect per year, and -1 swaps
        the reference level. A factor of 1 exempts a cohort from the checks of units and signs.
    candidates
        The CpGs were chosen without looking at these cohorts' results, so a table may have only small p-values.
    correction
        ``"fdr_bh"`` or ``"bonferroni"``: which error rate ``padj`` is.
    key
        The result to take from a study, such as that of :func:`cox`. Every study has to have it.
    probes
        A manifest with the positions of all probes, as for :func:`dmrkit.io.read_betas`. The cohorts' positions are
        then ignored.
    genome
        The build of that manifest, or of the positions in plain tables.

    Returns
    -------
    A new AnnData without samples, for :func:`combp`, :func:`dmrcate` and :func:`dmrkit.pl.forest`. ``varm["meta"]`` has
    the usual columns; ``estimate``, ``se`` and ``pvalue`` again with ``_fixed`` and ``_random``; ``n_cohorts``, ``n``
    and ``direction``; ``q``, ``pvalue_heterogeneity``, ``i2`` and ``tau2``; and ``pvalue_leave_one_out``, the largest
    p-value when any one cohort is left out, with that cohort in ``left_out``. ``uns["meta"]`` has the genomic inflation
    factor, lambda, as ``inflation``, with ``null_bias`` and ``null_inflation``, and its table ``cohorts`` has those of
    each cohort.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> north, south = adata[:30].copy(), adata[30:].copy()  # two cohorts
    >>> tables = dict(north=dk.tl.cohort_summary(north, "group"), south=dk.tl.cohort_summary(south, "group"))
    >>> meta = dk.tl.meta(tables)
    >>> hits = meta.varm["meta"].query("padj < 0.001")
    >>> len(hits), sorted(set(hits["direction"]))
    (23, ['++'])
    """
    check_choice("model", model, ("fixed", "random"))
    check_choice("tau2", tau2, ("REML", "DL"))
    check_choice("correction", correction, ("bonferroni", "fdr_bh"))
    named = named_cohorts(by_file_name(tables), "meta")
    names, factors = list(named), check_factors(rescale, list(named))
    build = genome if probes is None else build_for(probes, genome)
    cohorts = Collection(key, build, placed=probes is None, candidates=candidates)
    for name in progress(names, "Reading cohorts", len(names)):
        cohorts.add(name, named[name], factors.get(name, 1))
    check_stated(cohorts.params)
    check_distinct(names, cohorts.statistics())
    matrices = cohorts.matrices()
    estimates, errors, null_errors = matrices
    check_units(cohorts.params, estimates, errors, np.array(cohorts.sizes), factors)
    each = pd.DataFrame(map(_describe, estimates.T, errors.T), names).assign(n_samples=cohorts.sizes, df=cohorts.dfs)
    for c, null in enumerate(each[["null_bias", "null_inflation"]].to_numpy()) if empirical_null else ():
        corrected, widened = EmpiricalNull(*null).correct(estimates[:, c], errors[:, c])
        if null_errors is not None:
            null_errors[:, c] *= widened / errors[:, c]
        estimates[:, c], errors[:, c] = corrected, widened

    inflation = np.ones(len(estimates))
    if null_errors is not None:
        inflation = moderation_inflation(estimates / errors, null_errors, min(cohorts.dfs))
    pool = partial(Pooled.of, estimates, errors, null_errors=null_errors, inflation=inflation)
    both = {"fixed": pool(), "random": pool(tau2)}
    chosen, overall = both[model], _describe(both[model].estimate, both[model].error)
    estimate, error = chosen.estimate, chosen.error
    if empirical_null:
        estimate, error = EmpiricalNull(overall["null_bias"], overall["null_inflation"]).correct(estimate, error)
    said = {name: value for own in cohorts.params.values() for name, value in own.items() if value != UNKNOWN_CONTRAST}
    p_values = tails.corrected(tails.log_chi2_tail((estimate / error) ** 2, 1), correction, int(overall["n_probes"]))
    delta_beta = estimate if said.get("effect") == "beta" else np.full(len(estimate), np.nan)
    tests = result_table(estimate, delta_beta, estimate / error, p_values._replace(margin=tails.Z_CRITICAL * error))
    tests = tests.assign(se=error, n_cohorts=chosen.df.astype(np.int64) + 1, n=cohorts.n)
    tests = tests.assign(direction=_directions(estimates), **chosen.heterogeneity, tau2=both["random"].tau2)
    for name, pooled in both.items():
        own = {"estimate": pooled.estimate, "se": pooled.error, "pvalue": np.exp(pooled.log_p)}
        tests = tests.assign(**{f"{column}_{name}": values for column, values in own.items()})
    tests = tests.assign(**_leave_one_out(matrices, inflation, tau2 if model == "random" else None, names))
    if null_errors is not None:
        tests["variance_inflation"] = inflation
    tests["status"] = status_labels(np.where(np.isnan(estimate), status.NO_STATISTIC, status.OK).astype(np.int8))

    var = cohorts.var if probes is None else with_coordinates(cohorts.var, probes, str(cohorts.genome))
    params = {"tool": "meta", "contrast": UNKNOWN_CONTRAST, **said, "cohorts": names, "inference": "as given"}
    params |= {"model": model, "tau2": tau2, "empirical_null": empirical_null, "correction": correction}
    adata = without_samples(var, tests, cohorts.genome, params, META)
    each["rescale"] = [float(factors.get(name, 1)) for name in names]
    adata.uns[META] |= {"cohorts": each, **{name: overall[name] for name in ("null_bias", "null_inflation")}}
    keep_cohorts(adata, names, *matrices)
    logger.info(
        "meta: %d cohorts, %s effects: %s.", len(names), model, found_among(tests["padj"], "probes", correction)
    )
    return adata
