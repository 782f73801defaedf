"""The false-alarm rate of a stored analysis on the user's own data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from dmrkit._analysis import registry
from dmrkit._core.container import Data, metadata, set_metadata
from dmrkit._core.output import Output
from dmrkit._core.params import Params
from dmrkit._core.results import Result
from dmrkit._core.source import Source
from dmrkit._design.provenance import current_result
from dmrkit._design.shuffles import shuffler
from dmrkit._design.terms import as_list
from dmrkit._kernels.jit import Floats
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.log import logger, progress, quietly
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit._utils.text import listing
from dmrkit.pp._confounders.sva import refresh_surrogates

_N_QUANTILES = 100
# A shuffle can alias the variable with a covariate. So many failures in a row mean that the error has another cause.
_MOST_ATTEMPTS = 20


def _stand_in(source: Source, params: Params) -> AnnData:
    """Return an object that shares the user's values, and has its own copy of what the analysis looks up."""
    adata = source.adata
    names = [*as_list(params["variable"]), *as_list(params["covariates"])]

    # The depths describe X, and no other layer.
    layer = params.get("layer")
    layers = ["detection_p", "coverage"] if layer is None else ["detection_p"]
    study = AnnData(
        adata.X if layer is None else adata.layers[layer],
        obs=source.samples.obs(),
        var=adata.var,
        layers={name: adata.layers[name] for name in layers if name in adata.layers},
        obsm=source.samples.obsm(names),
    )
    set_metadata(study, **metadata(adata))

    blocks = params.get("blocks")
    if blocks is not None and blocks in adata.uns:
        Result.read(adata, blocks).write(study, blocks)
    return study


def _as_one(results: list[Result]) -> Result:
    """Return the tests of all the results of one call. Their ``padj`` is corrected for them together."""
    tests = pd.concat([result.tests[["pvalue", "padj"]] for result in results])
    return Result(tests, details={"n_tests": sum(result.details["n_tests"] for result in results)})


def _shuffled_runs(source: Source, stored: Result, n_shuffles: int, seed: int) -> Iterator[Result]:
    """Yield the result of the stored analysis for each shuffle of its variable."""
    params = stored.params
    study = _stand_in(source, params)
    rng = np.random.default_rng(seed)

    # A time and its event are one outcome, and move together.
    shuffled = [*as_list(params["variable"]), *as_list(params.get("event"))]
    used = study.obs_names.get_indexer(params["samples_used"])
    shuffle = shuffler(study, shuffled, used, params["subject"], params["comparison"], rng)

    def analyse(attempts_left: int = _MOST_ATTEMPTS) -> Result:
        shuffle()
        try:
            with quietly():
                refresh_surrogates(study, source.samples, params["covariates"], source.n_jobs)
                return _as_one(registry.repeat_call(stored, study, layer=None, n_jobs=source.n_jobs, rng=rng))
        except ValueError:
            if attempts_left == 1:
                raise
        return analyse(attempts_left - 1)

    for _ in progress(range(n_shuffles), "null_check", n_shuffles):
        yield analyse()


def _expected_p_values(n_tests: int) -> Floats:
    """Return what the p-values at some ranks are by chance, rank / (n + 1), evenly spaced in their logarithm."""
    ranks = np.unique(np.geomspace(1, n_tests, _N_QUANTILES).round())
    return ranks / (n_tests + 1)


def _observed_p_values(run: Result, expected: Floats) -> Floats:
    """Return a run's p-values at the ranks at which those are ``expected``."""
    # Some tools report only the best of their tests. Ranks beyond those get the NaN at the end.
    ordered = np.append(np.sort(run.tests["pvalue"].to_numpy()), np.nan)
    positions = np.round(expected * (run.details["n_tests"] + 1)).astype(int) - 1
    return ordered[np.clip(positions, 0, len(ordered) - 1)]


def _summarise(runs: Iterator[Result], n_tests: int, alpha: float) -> Result:
    """Count the runs that have a hit, and gather the band of their p-values."""
    expected = _expected_p_values(max(n_tests, 1))
    rows = []
    observed = []
    for run in runs:
        padj = run.tests["padj"]
        rows.append({"n_hits": int((padj < alpha).sum()), "min_padj": padj.min()})
        observed.append(_observed_p_values(run, expected))

    shuffles = pd.DataFrame(rows)
    n_alarms = int((shuffles["n_hits"] > 0).sum())
    interval = stats.binomtest(n_alarms, len(shuffles)).proportion_ci()
    logger.info("null_check: %d of %d shuffles had a hit (95%% interval %.3f to %.3f).", n_alarms, len(rows), *interval)

    low, median, high = np.quantile(observed, [0.025, 0.5, 0.975], axis=0)
    band = pd.DataFrame({"expected": expected, "low": low, "median": median, "high": high})
    details = {
        "shuffles": shuffles,
        "quantiles": band.dropna().reset_index(drop=True),
        "n_false_alarms": n_alarms,
        "false_alarm_rate": n_alarms / len(shuffles),
        "ci_low": float(interval.low),
        "ci_high": float(interval.high),
    }
    return Result(details=details)


def null_check(
    data: Data,
    key: str,
    *,
    n_shuffles: int = 100,
    alpha: float = 0.05,
    mod: str | None = None,
    key_added: str = "null_check",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Repeat a stored analysis with its variable shuffled, and count the runs that still report a hit.

    The permutations respect ``subject``, and surrogate variables among the covariates are estimated again for each. It
    cannot reveal errors that come from unequal variances or from confounders, since shuffling removes both.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    key
        The result to check: of a tool that tests methylation against one variable, or of :func:`logistic`, :func:`cox`
        or :func:`cell_type_effects`. Any one cell type's key checks all the cell types that were tested with it.
    n_shuffles
        How often to repeat it.
    alpha
        A run with any ``padj`` below this is a false alarm. A valid analysis has them, on average, in at most this
        fraction of runs.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the random numbers.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``uns[key_added]``: ``params``; ``n_false_alarms`` and
    ``false_alarm_rate``, with the exact 95% interval ``ci_low`` to ``ci_high``; ``shuffles``, with each run's
    ``n_hits`` and ``min_padj``; and ``quantiles``, with the ``expected`` p-value at some ranks beside the ``median``,
    ``low`` (2.5%) and ``high`` (97.5%) of the shuffles.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> dk.tl.ewas(adata, "group")
    >>> dk.tl.null_check(adata, "ewas", n_shuffles=10)  # use at least 100 for a real study
    >>> print(adata.uns["null_check"]["false_alarm_rate"] < 0.3)  # about 0.05 is expected
    True
    """
    check_count("n_shuffles", n_shuffles, 1)
    check_between("alpha", alpha, 0, 1)
    source = Source("null_check", data, mod, n_jobs=n_jobs, key=key)
    output = Output(source, key_added, copy)

    stored = current_result(data, source.adata, key)
    if not source.adata.n_obs:
        raise ValueError("null_check shuffles samples, and summary statistics have none.")
    repeatable = registry.tools("method", "model")
    if stored.tool not in repeatable:
        raise ValueError(f"null_check repeats {listing(repeatable, 30)}, but {key!r} is from {stored.tool}.")
    if stored.params.get("null") == "reads":
        raise ValueError(f"{key!r} compares two samples without replicates, so a shuffle would repeat the same test.")

    seed = as_seed(rng)
    runs = _shuffled_runs(source, stored, n_shuffles, seed)
    result = _summarise(runs, int(stored.details["n_tests"]), alpha)
    result.params["checked"] = f"{stored.tool}, {stored.params['inference']}"
    result.params["contrast"] = stored.params["contrast"].removesuffix(f", within {stored.params.get('cell_type')}")
    return output.store(result, {"key": key, "n_shuffles": n_shuffles, "alpha": alpha, "rng": seed, "n_jobs": n_jobs})
