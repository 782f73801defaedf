"""Surrogate variables for batches and other causes of variation that were not recorded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from dmrkit._core.chunks import CHUNK_PROBES, n_threads, some_columns, walk
from dmrkit._core.container import Data, Samples, result_keys
from dmrkit._core.values import Chunk, Scale, Values
from dmrkit._design.design import build_design
from dmrkit._design.terms import Names, as_list
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._methods.confounders.common import shared_docs, store_covariates
from dmrkit._methods.confounders.surrogates import surrogates
from dmrkit._methods.shared.analysis import Seed, Tool, as_seed
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger

_N_SAMPLED = 20_000
_MUCH_OVERLAP = 0.5


@dataclass(frozen=True)
class _Probes:
    """The chunk walk, as the decomposition asks for it."""

    values: Values
    ids: pd.Index
    n_jobs: int | None

    def __len__(self) -> int:
        return len(self.ids)

    def _rows(self, columns: Ints, work: Callable[[Floats], Floats]) -> Floats:
        return walk(self.values, columns, lambda chunk: work(chunk.m_values), label="sva", n_jobs=self.n_jobs)

    def each(self, work: Callable[[Floats], Floats]) -> Floats:
        return self._rows(np.arange(len(self)), work)

    def some(self, work: Callable[[Floats], Floats]) -> Floats:
        return self._rows(some_columns(self.ids, _N_SAMPLED), work)

    def total(self, work: Callable[[Floats, Floats], Floats], weights: Floats) -> Floats:
        """Hold one term per thread. Terms and their order are the same for any number of threads."""

        def term(chunk: Chunk) -> list[Floats]:
            return [work(chunk.m_values, weights[chunk.columns])]

        def terms(columns: Ints) -> list[Floats]:
            bounds = np.r_[0 : len(columns) : CHUNK_PROBES, len(columns)]
            return walk(self.values, columns, term, label="sva", n_jobs=self.n_jobs, bounds=bounds)

        used = np.flatnonzero(weights) if weights.any() else np.arange(1)
        step = CHUNK_PROBES * n_threads(self.n_jobs)
        return np.asarray(
            sum(part for first in range(0, len(used), step) for part in terms(used[first : first + step]))
        )


def _estimate(
    samples: Samples, adata: AnnData, params: Mapping[str, Any]
) -> tuple[pd.DataFrame, float, dict[str, Any]]:
    """Return the variables for the values of ``adata``, their overlap, and what to record of the run."""
    design = build_design(
        samples, params["variable"], params["covariates"], subject=params["subject"], calibrated=False
    )
    values = Values(adata, params["layer"], params["scale"], design.rows, design.pools)
    probes = _Probes(values, adata.var_names, params["n_jobs"])
    with threadpool_limits(1, user_api="blas"):
        found = surrogates(
            design.model, probes, params["n_sv"], calibrated=params["inference"] == "calibrated", seed=params["rng"]
        )
    variables = np.full((adata.n_obs, found.variables.shape[1]), np.nan)
    variables[design.rows] = found.variables.repeat(1 if design.pools is None else np.diff(design.pools.bounds), axis=0)
    record = {
        "covariates": design.covariates,
        "scale": values.scale,
        "contrast": design.contrast,
        "method": found.method,
        "comparison": design.comparison,
        "samples_used": adata.obs_names[np.sort(design.rows)],
        "samples_dropped": adata.obs_names.delete(design.rows),
    }
    names = pd.Index([f"sv{i + 1}" for i in range(variables.shape[1])], dtype="str")
    return pd.DataFrame(variables, adata.obs_names, names), found.overlap, record


def refresh_surrogates(study: AnnData, source: Samples, covariates: Names, n_jobs: int | None) -> None:
    """Estimate again those of ``covariates`` that :func:`sva` wrote to ``source``, for the ``obs`` of its stand-in."""
    for key in result_keys(source.adata):
        params = source.adata.uns[key]["params"]
        if params["tool"] == "sva" and key in as_list(covariates):
            for name in as_list(params["covariates"]):
                if name not in study.obs and name not in study.obsm and not name.startswith("~"):
                    study.obsm[name] = source.table(name)
            study.obsm[key] = _estimate(Samples(study, study), source.adata, {**params, "n_jobs": n_jobs})[0]


@shared_docs
def sva(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    subject: str | None = None,
    n_sv: int | None = None,
    inference: Literal["calibrated", "published"] = "calibrated",
    layer: str | None = None,
    scale: Scale | None = None,
    key_added: str = "sva",
    rng: Seed = 0,
    n_jobs: int | None = None,
    mod: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate surrogate variables from the M-values (Leek and Storey 2008).

    Adjust for them with ``covariates=["sva", ...]``, in an analysis of the same variable, covariates and subjects. A
    missing value counts as its probe's mean.

    Parameters
    ----------
    {data}
    variable
        The ``obs`` column, list of them or formula that will be tested.
    covariates
        The ``obs`` columns, ``obsm`` keys or formulas that will be adjusted for as well.
    subject
        The ``obs`` column that marks paired or repeated samples. The variables then describe differences within
        subjects or between them, whichever the tools compare.
    n_sv
        The number of variables; by default as many as stand out from the noise, which can be none.
    inference
        ``"calibrated"`` finds how far each is tied to ``variable`` by robust regression, or takes principal
        components if ``variable`` does not show in the data as a whole. ``"published"`` reweights the probes as the
        sva package does, which leaves in part of a batch that is tied to ``variable``.
    {source}
    rng
        The seed of the permutations that tell whether ``variable`` shows in the data.
    n_jobs
        Threads; by default the cores that the process may use. The result does not depend on it.
    {target}

    Returns
    -------
    The copy, if asked for. Writes ``obsm[key_added]`` (``sv1``, ``sv2``, ...; NaN for samples that the design drops),
    and ``uns[key_added]``: ``params``, ``n_sv`` and ``overlap``, the share of ``variable`` that they explain.
    """
    tool = Tool("sva", locals())
    tool.params["rng"] = as_seed(rng)
    check_choice("inference", inference, ("calibrated", "published"))
    if n_sv is not None:
        check_count("n_sv", n_sv, 0)
    if key_added in as_list(covariates):
        raise ValueError(f"{key_added!r} is among the covariates and would be overwritten. Choose another key_added.")
    variables, overlap, record = _estimate(Samples(data, tool.adata), tool.adata, tool.params)
    tool.params |= record
    logger.info("sva: %d surrogate variables for %s.", variables.shape[1], record["contrast"])
    if overlap > _MUCH_OVERLAP:
        logger.warning(
            "The surrogate variables explain %.0f%% of the tested variable (%s), so adjusting for them removes much of "
            "its effect. That is right for a batch, but not if they are its own biology; then lower n_sv.",
            100 * overlap,
            record["contrast"],
        )
    return store_covariates(tool, variables, n_sv=variables.shape[1], overlap=overlap)
