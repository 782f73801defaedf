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
from dmrkit._inference.heterogeneity import heterogeneity
from dmrkit._inference.pooling import Between, Combined, Pooled, fixed_effects, moderation_inflation
from dmrkit._inference.random_effects import RandomEffects, RandomTest, SpreadPrior
from dmrkit._inference.student import error_of
from dmrkit._kernels import status
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_choice
from dmrkit._utils.log import logger, progress
from dmrkit._utils.text import found_at_both_rates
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


def _diagnose(z: Floats) -> _Diagnostics:
    z = z[~np.isnan(z)]
    null = EmpiricalNull.fit(z)
    inflation = tails.inflation(tails.log_chi2_tail(z**2, 1), 1)
    return _Diagnostics(len(z), inflation, null.bias, null.inflation)


def _correct_cohorts(cohorts: Matrices, diagnostics: list[_Diagnostics]) -> None:
    """Remove each cohort's bias and inflation, in place."""
    for c, own in enumerate(diagnostics):
        corrected, widened = own.null.correct(cohorts.estimates[:, c], cohorts.errors[:, c])
        widening = widened / cohorts.errors[:, c]
        cohorts.estimates[:, c] = corrected
        for errors in cohorts.all_errors:
            errors[:, c] *= widening


def _deviates(combined: Combined) -> Floats:
    """Return the z-scores that have the tests' signs and p-values."""
    return np.copysign(tails.normal_deviate(combined.log_p), combined.estimate)


def _correct_combined(combined: Combined, null: EmpiricalNull) -> Combined:
    """Remove the bias and inflation of the combined tests, which are z-tests from then on."""
    error = error_of(combined.estimate, combined.error, _deviates(combined))
    return Combined.normal(*null.correct(combined.estimate, error))


def _variance_inflation(cohorts: Matrices, smallest_df: float) -> Floats:
    """Return the null variance of each probe's combined z, which is above 1 only for cohorts of t statistics."""
    if cohorts.null_errors is None:
        return np.ones(len(cohorts.estimates))
    return moderation_inflation(cohorts.estimates / cohorts.errors, cohorts.null_errors, smallest_df)


def _combine(cohorts: Matrices, inflation: Floats, random: RandomEffects | None, without: int = -1) -> Combined:
    """Combine the cohorts, or all but one: by fixed effects, unless there is a model of ``random`` ones."""
    fixed = fixed_effects(cohorts.estimates, cohorts.errors, cohorts.null_errors, inflation, without)
    return fixed if random is None else random.combine(cohorts.sampled, fixed, without)


def _directions(estimates: Floats) -> pd.api.extensions.ExtensionArray:
    """Return a sign for each cohort, as METAL writes them."""
    signs = np.full(estimates.shape, b"?", "S1")
    signs[estimates > 0] = b"+"
    signs[estimates < 0] = b"-"
    signs[estimates == 0] = b"0"
    # A row of single bytes is read as one string, which saves a loop over the probes.
    words = signs.view(f"S{estimates.shape[1]}")[:, 0]
    return pd.array(pa.array(words).cast(pa.large_string()), dtype="str")


def _model_columns(model: str, own: Combined) -> dict[str, Floats]:
    return {f"estimate_{model}": own.estimate, f"se_{model}": own.error, f"pvalue_{model}": np.exp(own.log_p)}


def _leave_one_out(
    cohorts: Matrices, inflation: Floats, random: RandomEffects | None, names: list[str]
) -> dict[str, Floats | pd.Categorical]:
    """Return each probe's largest p-value without one cohort, and which that is."""
    largest_log_p = np.full(len(cohorts.estimates), -np.inf)
    left_out = np.full(len(cohorts.estimates), -1)
    for c in range(len(names)):
        log_p = _combine(cohorts, inflation, random, without=c).log_p
        weaker = (log_p > largest_log_p) & ~np.isnan(cohorts.estimates[:, c])
        largest_log_p[weaker] = log_p[weaker]
        left_out[weaker] = c
    p = np.where(left_out < 0, np.nan, np.exp(largest_log_p))
    return {"pvalue_leave_one_out": p, "left_out": pd.Categorical.from_codes(left_out, pd.Index(names))}


def _usual_columns(combined: Combined, correction: tails.Correction, n_tests: int, *, on_betas: bool) -> pd.DataFrame:
    """Return the columns that all results have, and the standard error."""
    estimate = combined.estimate
    p_values = tails.corrected(combined.log_p, correction, n_tests)._replace(margin=combined.margin)
    delta_beta = estimate if on_betas else np.full(len(estimate), np.nan)
    return result_table(estimate, delta_beta, estimate / combined.error, p_values).assign(se=combined.error)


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
    test: RandomTest = "moderated",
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
    test
        How the mean of random effects is tested. ``"moderated"`` learns from all probes how much effects vary between
        cohorts, and holds its error rate with few of them; with only two it finds little. ``"z"`` and ``"adhoc"`` are
        metafor's normal test, which gives false hits, and its modified test of Hartung and Knapp.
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
    check_choice("test", test, ("moderated", "adhoc", "z"))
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

    diagnostics = [_diagnose(cohorts.estimates[:, c] / cohorts.errors[:, c]) for c in range(len(names))]
    if empirical_null:
        _correct_cohorts(cohorts, diagnostics)

    # The weights are 1 / se^2 for fixed effects, and 1 / (se^2 + tau^2) for random effects.
    inflation = _variance_inflation(cohorts, min(collection.dfs))
    prior = SpreadPrior.fit(cohorts.sampled) if test == "moderated" else None
    random_effects = RandomEffects(tau2, test, prior)
    fixed = _combine(cohorts, inflation, None)
    random = random_effects.combine(cohorts.sampled, fixed)
    is_random = model == "random"
    chosen = random if is_random else fixed
    overall = _diagnose(_deviates(chosen))
    if empirical_null:
        chosen = _correct_combined(chosen, overall.null)

    tests = _usual_columns(chosen, correction, overall.n_probes, on_betas=stated.get("effect") == "beta")
    tests = tests.assign(
        n_cohorts=np.count_nonzero(~np.isnan(cohorts.estimates), axis=1),
        n=collection.n,
        direction=_directions(cohorts.estimates),
        **heterogeneity(cohorts.sampled, tau2 if is_random else None),
        tau2=Pooled.of(cohorts.estimates, cohorts.sampling_errors, tau2).tau2,
        **_model_columns("fixed", fixed),
        **_model_columns("random", random),
        **_leave_one_out(cohorts, inflation, random_effects if is_random else None, names),
    )
    if cohorts.null_errors is not None:
        tests["variance_inflation"] = inflation
    state = np.where(np.isnan(chosen.estimate), status.NO_STATISTIC, status.OK)
    tests["status"] = status_labels(state.astype(np.int8))

    params: Params = {
        "tool": "meta",
        "cohorts": names,
        "inference": "as given",
        "model": model,
        "tau2": tau2,
        "test": test,
        "empirical_null": empirical_null,
        "correction": correction,
    }
    cohort_table = pd.DataFrame(diagnostics, names).assign(
        n_samples=collection.sizes, df=collection.dfs, rescale=[float(factors.get(name, 1)) for name in names]
    )
    details = {"cohorts": cohort_table, "null_bias": overall.null_bias, "null_inflation": overall.null_inflation}
    if prior is not None:
        details["spread_prior"] = prior._asdict()
    var = collection.var if probes is None else with_coordinates(collection.var, probes, str(collection.genome))
    adata = without_samples(var, tests, collection.genome, params | stated, META, details)
    keep_cohorts(adata, names, cohorts.sampled, cohorts.errors, cohorts.null_errors)
    found = found_at_both_rates(tests, "probes", correction)
    logger.info("meta: %d cohorts, %s effects: %s.", len(names), model, found)
    return adata
