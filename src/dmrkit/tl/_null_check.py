"""The false-alarm rate of a stored analysis on the user's own data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from dmrkit._core.container import Data, Samples, stored_result
from dmrkit._design.provenance import check_current
from dmrkit._design.shuffles import shuffler
from dmrkit._design.terms import as_list
from dmrkit._methods.confounders.sva import refresh_surrogates
from dmrkit._methods.ewas import ewas
from dmrkit._methods.rda_region import rda_region
from dmrkit._methods.shared.analysis import Seed, Tool, as_seed
from dmrkit._utils.checks import check_between, check_count
from dmrkit._utils.log import logger, progress, quietly
from dmrkit._utils.text import listing
from dmrkit.tl._bumps import blockfinder, bumphunter
from dmrkit.tl._combp import combp
from dmrkit.tl._dmrcate import dmrcate
from dmrkit.tl._dmrff import dmrff
from dmrkit.tl._docs import shared_docs
from dmrkit.tl._gbdmr import gbdmr
from dmrkit.tl._given import globalp, region_mean
from dmrkit.tl._rda_scan import rda_scan
from dmrkit.tl._scan import scan
from dmrkit.tl._seqlm import seqlm
from dmrkit.tl._variance import diff_variance

_REPEATABLE = (
    blockfinder,
    bumphunter,
    combp,
    diff_variance,
    dmrcate,
    dmrff,
    ewas,
    gbdmr,
    globalp,
    rda_region,
    rda_scan,
    region_mean,
    scan,
    seqlm,
)
_TOOLS: dict[str, Callable[..., object]] = {tool.__name__: tool for tool in _REPEATABLE}
_N_QUANTILES = 100
# A shuffle can alias the variable with a covariate. So many in a row mean that the error has another cause.
_MAX_REDRAWS = 20


def _stand_in(tool: Tool, params: Mapping[str, Any]) -> AnnData:
    """Return an object that shares the user's values, and has its own copy of what the analysis looks up."""
    adata, samples = tool.adata, Samples(tool.data, tool.adata)
    obs = pd.DataFrame(index=adata.obs_names)
    for name in samples.names:
        # A column on which other modalities disagree cannot have been used.
        with suppress(ValueError):
            obs[name] = samples.column(name)
    names = [*as_list(params["variable"]), *as_list(params["covariates"])]
    obsm = {name: samples.table(name) for name in names if name not in obs and not name.startswith("~")}
    kept = [name for name in ("dmrkit", params.get("blocks", "")) if name in adata.uns]
    return AnnData(
        adata.X if params.get("layer") is None else adata.layers[params["layer"]],
        obs=obs,
        var=adata.var,
        obsm=obsm,
        varm={name: adata.varm[name] for name in kept if name in adata.varm},
        uns={name: adata.uns[name] for name in kept},
    )


def _shuffler(study: AnnData, params: Mapping[str, Any], seed: int) -> Callable[[], None]:
    used = study.obs_names.get_indexer(params["samples_used"])
    return shuffler(
        study, params["variable"], used, params["subject"], params["comparison"], np.random.default_rng(seed)
    )


def _repeat(analyse: Callable[[], object], shuffle: Callable[[], None]) -> None:
    for redraws_left in reversed(range(_MAX_REDRAWS)):
        shuffle()
        try:
            with quietly():
                analyse()
        except ValueError:
            if not redraws_left:
                raise
        else:
            return


@shared_docs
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

    The shuffle follows ``subject``, and surrogate variables among the covariates are estimated again for each. It
    cannot reveal errors that come from unequal variances or from confounders, since it breaks both.

    Parameters
    ----------
    {data}
    key
        The result to check, of any tool that tests a variable.
    n_shuffles
        How often to repeat it.
    alpha
        A run with any ``padj`` below this is a false alarm; a sound analysis has them in at most this share of runs.
    {target}
    {rng}
    {run}

    Returns
    -------
    The copy, if asked for. Writes ``uns[key_added]``: ``params``; ``n_false_alarms`` and ``false_alarm_rate``, with the
    exact 95% interval ``ci_low`` to ``ci_high``; ``shuffles``, with each run's ``n_hits`` and ``min_padj``; and
    ``quantiles``, with the ``expected`` p-value at some ranks beside the ``median``, ``low`` (2.5%) and ``high``
    (97.5%) of the shuffles.
    """
    tool = Tool("null_check", locals())
    check_count("n_shuffles", n_shuffles, 1)
    check_between("alpha", alpha, 0, 1)
    stored = stored_result(tool.adata, key)
    params = stored["params"]
    if not tool.adata.n_obs:
        raise ValueError("null_check shuffles samples, and summary statistics have none.")
    if params["tool"] not in _TOOLS or key_added == key:
        raise ValueError(
            f"null_check repeats a result of {listing(_TOOLS, limit=20)} and stores its own beside it, but {key!r} is "
            f"from {params['tool']}, and key_added={key_added!r}."
        )
    check_current(data, tool.adata, key)
    analysis = _TOOLS[params["tool"]]
    arguments = {name: value for name, value in params.items() if name in signature(analysis).parameters}
    arguments |= {"layer": None, "mod": None, "key_added": key, "n_jobs": n_jobs, "copy": False}
    if "region" in arguments and str(arguments["region"]) not in tool.adata.var:
        arguments["region"] = stored["regions"]
    tool.params |= {
        "rng": as_seed(rng),
        "checked": f"{params['tool']}, {params['inference']}",
        "contrast": params["contrast"],
    }
    study = _stand_in(tool, params)
    shuffle = _shuffler(study, params, tool.params["rng"])

    def analyse() -> None:
        refresh_surrogates(study, Samples(tool.data, tool.adata), params["covariates"], n_jobs)
        analysis(study, **arguments)

    n_tests = max(int(stored["n_tests"]), 1)
    expected = np.unique(np.geomspace(1, n_tests, _N_QUANTILES).round()) / (n_tests + 1)
    runs, quantiles = [], []
    for _ in progress(range(n_shuffles), "null_check", n_shuffles):
        _repeat(analyse, shuffle)
        tests = study.uns[key].get("regions", study.varm[key])
        runs.append({"n_hits": int((tests["padj"] < alpha).sum()), "min_padj": tests["padj"].min()})
        # Some tools report only the best of their tests; ranks beyond those stay unknown.
        ordered = np.append(np.sort(tests["pvalue"].to_numpy()), np.nan)
        ranks = np.round(expected * (study.uns[key]["n_tests"] + 1)).astype(int) - 1
        quantiles.append(ordered[np.clip(ranks, 0, len(ordered) - 1)])

    shuffles = pd.DataFrame(runs)
    n_alarms = int((shuffles["n_hits"] > 0).sum())
    low, high = stats.binomtest(n_alarms, n_shuffles).proportion_ci()
    spread = dict(zip(("low", "median", "high"), np.quantile(quantiles, [0.025, 0.5, 0.975], axis=0), strict=True))
    logger.info(
        "null_check: %d of %d shuffles had a hit (95%% interval %.3f to %.3f).", n_alarms, n_shuffles, low, high
    )
    summary = {
        "n_false_alarms": n_alarms,
        "false_alarm_rate": n_alarms / n_shuffles,
        "ci_low": float(low),
        "ci_high": float(high),
    }
    return tool.store(
        None,
        shuffles=shuffles,
        quantiles=pd.DataFrame({"expected": expected, **spread}).dropna().reset_index(drop=True),
        **summary,
    )
