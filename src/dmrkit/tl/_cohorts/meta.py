"""Meta-analysis of cohorts' tables of probes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from dmrkit._analysis.registry import tool
from dmrkit._core.params import Params
from dmrkit._core.tables import result_table, status_labels
from dmrkit._inference import tails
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
from dmrkit.tl._cohorts.empirical_null import EmpiricalNull
from dmrkit.tl._cohorts.independence import check_distinct


class _Diagnostics(NamedTuple):
    """How far a study's z-scores are from standard normal. The fields are the columns of the table of cohorts."""

    n_probes: int
    inflation: float
    """The genomic inflation factor, lambda."""
    null_bias: float
    null_inflation: float

    @property
    def null(self) -> EmpiricalNull:
        """The mean and SD of the z-scores that have no effect."""
        return EmpiricalNull(self.null_bias, self.null_inflation)


def _diagnose(estimates: Floats, errors: Floats) -> _Diagnostics:
    z = (estimates / errors)[~np.isnan(estimates)]
    null = EmpiricalNull.fit(z)
    inflation = tails.inflation(tails.log_chi2_tail(z**2, 1), 1)
    return _Diagnostics(len(z), inflation, null.bias, null.inflation)


def _correct_cohorts(cohorts: Matrices, diagnostics: list[_Diagnostics]) -> None:
    """Remove each cohort's bias and inflation, in place."""
    estimates, errors, null_errors = cohorts
    for c, own in enumerate(diagnostics):
        corrected, widened = own.null.correct(estimates[:, c], errors[:, c])
        if null_errors is not None:
            null_errors[:, c] *= widened / errors[:, c]
        estimates[:, c] = corrected
        errors[:, c] = widened


def _variance_inflation(cohorts: Matrices, smallest_df: float) -> Floats:
    """Return the null variance of each probe's combined z, which is above 1 only for cohorts of t statistics."""
    if cohorts.null_errors is None:
        return np.ones(len(cohorts.estimates))
    return moderation_inflation(cohorts.estimates / cohorts.errors, cohorts.null_errors, smallest_df)


def _pool(cohorts: Matrices, inflation: Floats, between: Between | None, without: int = -1) -> Pooled:
    """Combine the cohorts, or all but one: by fixed effects, unless the variance ``between`` them is estimated."""
    return Pooled.of(cohorts.estimates, cohorts.errors, between, without, cohorts.null_errors, inflation)


def _directions(estimates: Floats) -> pd.api.extensions.ExtensionArray:
    """Return a sign for each cohort, as METAL writes them."""
    signs = np.full(estimates.shape, b"?", "S1")
    signs[estimates > 0] = b"+"
    signs[estimates < 0] = b"-"
    signs[estimates == 0] = b"0"
    # A row of single bytes is read as one string, which saves a loop over the probes.
    words = signs.view(f"S{estimates.shape[1]}")[:, 0]
    return pd.array(pa.array(words).cast(pa.large_string()), dtype="str")


def _model_columns(model: str, pooled: Pooled) -> dict[str, Floats]:
    return {f"estimate_{model}": pooled.estimate, f"se_{model}": pooled.error, f"pvalue_{model}": np.exp(pooled.log_p)}


def _leave_one_out(
    cohorts: Matrices, inflation: Floats, between: Between | None, names: list[str]
) -> dict[str, Floats | pd.Categorical]:
    """Return each probe's largest p-value without one cohort, and which that is."""
    weakest_z = np.full(len(cohorts.estimates), np.inf)
    left_out = np.full(len(cohorts.estimates), -1)
    for c in range(len(names)):
        z = np.abs(_pool(cohorts, inflation, between, without=c).z)
        weaker = (z < weakest_z) & ~np.isnan(cohorts.estimates[:, c])
        weakest_z[weaker] = z[weaker]
        left_out[weaker] = c
    p = np.where(left_out < 0, np.nan, np.exp(tails.log_chi2_tail(weakest_z**2, 1)))
    return {"pvalue_leave_one_out": p, "left_out": pd.Categorical.from_codes(left_out, pd.Index(names))}


def _wald_tests(
    estimate: Floats, error: Floats, correction: tails.Correction, n_tests: int, *, on_betas: bool
) -> pd.DataFrame:
    """Return the columns that all results have, for z = estimate / error."""
    z = estimate / error
    p_values = tails.corrected(tails.log_chi2_tail(z**2, 1), correction, n_tests)
    p_values = p_values._replace(margin=tails.Z_CRITICAL * error)
    delta_beta = estimate if on_betas else np.full(len(estimate), np.nan)
    return result_table(estimate, delta_beta, z, p_values).assign(se=error)


def _stated_by_any(cohorts: Iterable[Params]) -> Params:
    """Return the contrast and the scale, from the cohorts that state them. Those are known to agree."""
    params: Params = {"contrast": UNKNOWN_CONTRAST}
    for own in cohorts:
        if own["contrast"] != UNKNOWN_CONTRAST:
            params["contrast"] = own["contrast"]
        if "effect" in own:
            params["effect"] = own["effect"]
    return params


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
    names = list(named)
    factors = check_factors(rescale, names)
    build = genome if probes is None else build_for(probes, genome)

    # Read the cohorts, and check that they can be combined.
    collection = Collection(key, build, placed=probes is None, candidates=candidates)
    for name in progress(names, "Reading cohorts", len(names)):
        collection.add(name, named[name], factors.get(name, 1))
    check_stated(collection.params)
    check_distinct(names, collection.statistics())
    cohorts = collection.matrices()
    check_units(collection.params, cohorts.estimates, cohorts.errors, np.array(collection.sizes), factors)
    stated = _stated_by_any(collection.params.values())

    diagnostics = [_diagnose(cohorts.estimates[:, c], cohorts.errors[:, c]) for c in range(len(names))]
    if empirical_null:
        _correct_cohorts(cohorts, diagnostics)

    # The weights are 1 / se^2 for fixed effects, and 1 / (se^2 + tau^2) for random effects.
    inflation = _variance_inflation(cohorts, min(collection.dfs))
    fixed = _pool(cohorts, inflation, None)
    random = _pool(cohorts, inflation, tau2)
    chosen = random if model == "random" else fixed
    estimate = chosen.estimate
    error = chosen.error
    overall = _diagnose(estimate, error)
    if empirical_null:
        estimate, error = overall.null.correct(estimate, error)

    tests = _wald_tests(estimate, error, correction, overall.n_probes, on_betas=stated.get("effect") == "beta")
    tests = tests.assign(
        n_cohorts=chosen.df.astype(np.int64) + 1,
        n=collection.n,
        direction=_directions(cohorts.estimates),
        **chosen.heterogeneity,
        tau2=random.tau2,
        **_model_columns("fixed", fixed),
        **_model_columns("random", random),
        **_leave_one_out(cohorts, inflation, tau2 if model == "random" else None, names),
    )
    if cohorts.null_errors is not None:
        tests["variance_inflation"] = inflation
    tests["status"] = status_labels(np.where(np.isnan(estimate), status.NO_STATISTIC, status.OK).astype(np.int8))

    params: Params = {
        "tool": "meta",
        "cohorts": names,
        "inference": "as given",
        "model": model,
        "tau2": tau2,
        "empirical_null": empirical_null,
        "correction": correction,
    }
    cohort_table = pd.DataFrame(diagnostics, names).assign(
        n_samples=collection.sizes, df=collection.dfs, rescale=[float(factors.get(name, 1)) for name in names]
    )
    details = {"cohorts": cohort_table, "null_bias": overall.null_bias, "null_inflation": overall.null_inflation}
    var = collection.var if probes is None else with_coordinates(collection.var, probes, str(collection.genome))
    adata = without_samples(var, tests, collection.genome, params | stated, META, details)
    keep_cohorts(adata, names, cohorts.estimates, cohorts.errors, cohorts.null_errors)
    found = found_among(tests["padj"], "probes", correction)
    logger.info("meta: %d cohorts, %s effects: %s.", len(names), model, found)
    return adata
