"""The false-alarm rate of a stored analysis on the user's own data."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from dmrkit._analysis import registry
from dmrkit._core.call import Call, FollowUp
from dmrkit._core.container import Data, Samples, metadata
from dmrkit._core.results import Result
from dmrkit._design.provenance import current_result
from dmrkit._design.shuffles import shuffler
from dmrkit._design.terms import as_list
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.log import logger, progress, quietly
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit._utils.text import listing
from dmrkit.pp._confounders.sva import refresh_surrogates

_N_QUANTILES = 100
# A shuffle can alias the variable with a covariate. So many in a row mean that the error has another cause.
_MAX_REDRAWS = 20


def _stand_in(call: Call, params: Mapping[str, Any]) -> AnnData:
    """Return an object that shares the user's values, and has its own copy of what the analysis looks up."""
    adata, samples = call.adata, Samples(call.data, call.adata)
    obs, names = samples.obs(), [*as_list(params["variable"]), *as_list(params["covariates"])]
    beside = ["detection_p"] + ["coverage"] * (params.get("layer") is None)
    kept = [name for name in [params.get("blocks", "")] if name in adata.uns]
    return AnnData(
        adata.X if params.get("layer") is None else adata.layers[params["layer"]],
        obs=obs,
        var=adata.var,
        layers={name: adata.layers[name] for name in beside if name in adata.layers},
        obsm={name: samples.table(name) for name in names if name not in obs and not name.startswith("~")},
        varm={name: adata.varm[name] for name in kept if name in adata.varm},
        uns={name: adata.uns[name] for name in kept} | {"dmrkit": dict(metadata(adata))},
    )


def _repeat(analyse: Callable[[], Result], shuffle: Callable[[], None], redraws: int = _MAX_REDRAWS) -> Result:
    shuffle()
    try:
        with quietly():
            return analyse()
    except ValueError:
        if redraws == 1:
            raise
    return _repeat(analyse, shuffle, redraws - 1)


@dataclass
class NullCheck(FollowUp):
    """To be removed."""

    name = "null_check"
    key: str = field()
    _: KW_ONLY
    key_added: str = "null_check"
    n_shuffles: int = 100
    alpha: float = 0.05
    rng: Seed = 0
    n_jobs: int | None = None

    def _shuffled_runs(self, stored: Result) -> Iterator[Result]:
        params, study = stored.params, _stand_in(self, stored.params)
        changes = {"layer": None, "key_added": self.key_added, "n_jobs": self.n_jobs}
        if "region" in params and str(params["region"]) not in self.adata.var:
            changes["region"] = stored.regions
        used, rng = study.obs_names.get_indexer(params["samples_used"]), np.random.default_rng(self.params["rng"])
        shuffle = shuffler(study, params["variable"], used, params["subject"], params["comparison"], rng)

        def analyse() -> Result:
            refresh_surrogates(study, Samples(self.data, self.adata), params["covariates"], self.n_jobs)
            return registry.repeat(stored, study, **changes, rng=rng)

        return (_repeat(analyse, shuffle) for _ in progress(range(self.n_shuffles), "null_check", self.n_shuffles))

    def compute(self) -> Result:
        check_count("n_shuffles", self.n_shuffles, 1)
        check_between("alpha", self.alpha, 0, 1)
        stored = current_result(self.data, self.adata, self.key)
        if not self.adata.n_obs:
            raise ValueError("null_check shuffles samples, and summary statistics have none.")
        if stored.tool not in registry.tools("method"):
            raise ValueError(
                f"null_check repeats {listing(registry.tools('method'), 20)}, but {self.key!r} is from {stored.tool}."
            )
        checked = f"{stored.tool}, {stored.params['inference']}"
        self.params |= {"rng": as_seed(self.rng), "checked": checked, "contrast": stored.params["contrast"]}
        n_tests, runs, quantiles = max(int(stored.details["n_tests"]), 1), [], []
        expected = np.unique(np.geomspace(1, n_tests, _N_QUANTILES).round()) / (n_tests + 1)
        for run in self._shuffled_runs(stored):
            runs.append({"n_hits": int((run.tests["padj"] < self.alpha).sum()), "min_padj": run.tests["padj"].min()})
            # Some tools report only the best of their tests; ranks beyond those stay unknown.
            ordered = np.append(np.sort(run.tests["pvalue"].to_numpy()), np.nan)
            ranks = np.round(expected * (run.details["n_tests"] + 1)).astype(int) - 1
            quantiles.append(ordered[np.clip(ranks, 0, len(ordered) - 1)])
        n_alarms = sum(run["n_hits"] > 0 for run in runs)
        low, high = map(float, stats.binomtest(n_alarms, len(runs)).proportion_ci())
        logger.info(
            "null_check: %d of %d shuffles had a hit (95%% interval %.3f to %.3f).", n_alarms, len(runs), low, high
        )
        band = dict(zip(("low", "median", "high"), np.quantile(quantiles, [0.025, 0.5, 0.975], axis=0), strict=True))
        table = pd.DataFrame({"expected": expected, **band}).dropna().reset_index(drop=True)
        rate = {"n_false_alarms": n_alarms, "false_alarm_rate": n_alarms / len(runs), "ci_low": low, "ci_high": high}
        return Result(details={"shuffles": pd.DataFrame(runs), "quantiles": table, **rate})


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
        The result to check, of any tool that tests a variable.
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
    return NullCheck(**locals()).run()
