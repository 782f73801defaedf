"""Surrogate variables for batches and other causes of variation that were not recorded."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from dmrkit._core.call import OnValues, Seed, Tool, as_seed
from dmrkit._core.chunks import CHUNK_PROBES, map_chunks, n_threads, some_columns
from dmrkit._core.container import Samples
from dmrkit._core.results import Result, result_keys
from dmrkit._core.values import Chunk, Values
from dmrkit._design.design import build_design
from dmrkit._design.terms import Names, as_list
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._methods.confounders.surrogates import surrogates
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._utils.checks import check_count
from dmrkit._utils.log import logger

_N_SAMPLED = 20_000
_MUCH_OVERLAP = 0.5


@dataclass(frozen=True)
class _Chunks:
    """The chunks of probes, as the decomposition asks for it."""

    values: Values
    ids: pd.Index
    n_jobs: int | None

    def __len__(self) -> int:
        return len(self.ids)

    def _rows(self, columns: Ints, work: Callable[[Floats], Floats]) -> Floats:
        return map_chunks(self.values, columns, lambda chunk: work(chunk.m_values), label="sva", n_jobs=self.n_jobs)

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
            return map_chunks(self.values, columns, term, label="sva", n_jobs=self.n_jobs, bounds=bounds)

        used = np.flatnonzero(weights) if weights.any() else np.arange(1)
        step = CHUNK_PROBES * n_threads(self.n_jobs)
        return np.asarray(
            sum(part for first in range(0, len(used), step) for part in terms(used[first : first + step]))
        )


@dataclass
class Sva(OnValues, Tool):
    """Estimate surrogate variables from the M-values (Leek and Storey 2008).

    Adjust for them with ``covariates=["sva", ...]``, in an analysis of the same variable, covariates and subjects. A
    missing value counts as its probe's mean.

    Parameters
    ----------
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
    rng
        The seed of the permutations that tell whether ``variable`` shows in the data.

    Returns
    -------
    The copy, if asked for. Writes ``obsm[key_added]`` (``sv1``, ``sv2``, ...; NaN for samples that the design drops),
    and ``uns[key_added]``: ``params``, ``n_sv`` and ``overlap``, the share of ``variable`` that they explain.
    """

    name = "sva"
    variable: Names
    _: KW_ONLY
    key_added: str = "sva"
    covariates: Names = ()
    subject: str | None = None
    n_sv: int | None = None
    inference: Inference = "calibrated"
    rng: Seed = 0

    def estimate(self, samples: Samples) -> Result:
        """Return the variables for these values, given what is known of their ``samples``."""
        calibrated, self.params["rng"] = check_inference(self.inference), as_seed(self.rng)
        design = build_design(samples, self.variable, self.covariates, subject=self.subject, calibrated=False)
        values = Values(self.adata, self.layer, self.scale, design.rows, design.pools)
        probes = _Chunks(values, self.adata.var_names, self.n_jobs)
        with threadpool_limits(1, user_api="blas"):
            found = surrogates(design.model, probes, self.n_sv, calibrated=calibrated, seed=self.params["rng"])
        n_sv, repeats = found.variables.shape[1], 1 if design.pools is None else np.diff(design.pools.bounds)
        table = pd.DataFrame(np.nan, self.adata.obs_names, pd.Index([f"sv{i + 1}" for i in range(n_sv)], dtype="str"))
        table.iloc[design.rows] = found.variables.repeat(repeats, axis=0)
        self.params |= design.describe(self.adata.obs_names) | {"scale": values.scale, "method": found.method}
        return Result(covariates=table, details={"n_sv": n_sv, "overlap": found.overlap})

    def compute(self) -> Result:
        if self.n_sv is not None:
            check_count("n_sv", self.n_sv, 0)
        if self.key_added in as_list(self.covariates):
            raise ValueError(f"key_added={self.key_added!r} is among the covariates and would be overwritten.")
        result, contrast = self.estimate(Samples(self.data, self.adata)), self.params["contrast"]
        logger.info("sva: %d surrogate variables for %s.", result.details["n_sv"], contrast)
        if result.details["overlap"] > _MUCH_OVERLAP:
            logger.warning(
                "The surrogate variables explain %.0f%% of the tested variable (%s), so adjusting for them removes "
                "much of its effect. That is right for a batch, but not if they are its own biology; then lower n_sv.",
                100 * result.details["overlap"],
                contrast,
            )
        return result


def refresh_surrogates(study: AnnData, source: Samples, covariates: Names, n_jobs: int | None) -> None:
    """Estimate again those of ``covariates`` that :class:`Sva` wrote to ``source``, for the ``obs`` of its stand-in."""
    for key in result_keys(source.adata):
        params = source.adata.uns[key]["params"]
        if params["tool"] == "sva" and key in as_list(covariates):
            for name in as_list(params["covariates"]):
                if name not in study.obs and name not in study.obsm and not name.startswith("~"):
                    study.obsm[name] = source.table(name)
            study.obsm[key] = Sva.again(source.adata, params, n_jobs=n_jobs).estimate(Samples(study, study)).covariates
