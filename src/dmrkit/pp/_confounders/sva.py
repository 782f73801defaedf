"""Surrogate variables for batches and other causes of variation that were not recorded."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from dmrkit._analysis.registry import tool
from dmrkit._core.call import OnValues, Tool
from dmrkit._core.chunks import CHUNK_PROBES, map_chunks, n_threads
from dmrkit._core.container import Data, Samples
from dmrkit._core.params import Scale
from dmrkit._core.results import Result, result_keys
from dmrkit._core.sampling import some_columns
from dmrkit._core.values import Chunk, Values
from dmrkit._design.design import Design, Level, build_design, level_of
from dmrkit._design.terms import Names, as_list
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import run_means
from dmrkit._methods.shared.method import Inference, check_inference
from dmrkit._utils.checks import check_choice, check_count
from dmrkit._utils.log import logger
from dmrkit._utils.seeds import Seed, as_seed
from dmrkit.pp._confounders.surrogates import (
    UNRELATED,
    Surrogates,
    Tied,
    consequences,
    control_components,
    loses_most,
    new_columns,
    surrogates,
)
from dmrkit.pp._confounders.technical import batch_columns, control_probes
from dmrkit.pp._confounders.ties import adjusted_for

_N_SAMPLED = 20_000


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
    """To be removed."""

    name = "sva"
    variable: Names
    _: KW_ONLY
    key_added: str = "sva"
    covariates: Names = ()
    subject: str | None = None
    comparison: Level | None = None
    batch: Names = ()
    controls: str | Sequence[str] | None = None
    tied: Tied | None = None
    n_sv: int | None = None
    inference: Inference = "calibrated"
    rng: Seed = 0

    @property
    def _informed(self) -> bool:
        return bool(as_list(self.batch)) or self.controls is not None

    def _find(self, samples: Samples, design: Design, probes: _Chunks) -> tuple[pd.DataFrame, Surrogates]:
        """Return the columns to adjust for, for the design's rows, and the hidden ones among them."""
        model, bounds = design.model, np.arange(len(design.rows) + 1) if design.pools is None else design.pools.bounds
        batch, control = batch_columns(samples, self.batch, design.rows), np.empty((len(bounds) - 1, 0))
        if batch.size:
            pooled = run_means(np.ascontiguousarray(batch), bounds)
            new = new_columns(model, pooled)
            batch, model = batch[:, new], adjusted_for(model, pooled[:, new])
        if self.controls is not None:
            control = control_components(model, probes, control_probes(self.adata, self.controls))
            control = control[:, new_columns(model, control)]
            model = adjusted_for(model, control)
        calibrated, seed = self.inference == "calibrated", self.params["rng"]
        found = surrogates(
            model, probes, self.n_sv, calibrated=calibrated, seed=seed, tied=self.tied, informed=self._informed
        )
        sizes = np.diff(bounds)
        parts = {"batch": batch, "control": control.repeat(sizes, axis=0), "sv": found.variables.repeat(sizes, axis=0)}
        names = [f"{kind}{i + 1}" for kind, part in parts.items() for i in range(part.shape[1])]
        ids = self.adata.obs_names[design.rows]
        return pd.DataFrame(np.hstack(list(parts.values())), ids, pd.Index(names, dtype="str")), found

    def _setting(self, samples: Samples) -> tuple[Design, _Chunks]:
        options: dict[str, Any] = {"subject": self.subject, "comparison": self.comparison, "calibrated": False}
        design = build_design(samples, self.variable, self.covariates, **options)
        if design.comparison == "within and between subjects":
            design = replace(design, model=design.independent)
        values = Values(self.adata, self.layer, self.scale, design.rows, design.pools)
        self.params |= design.describe(self.adata.obs_names) | {"scale": values.scale, "rng": as_seed(self.rng)}
        return design, _Chunks(values, self.adata.var_names, self.n_jobs)

    def columns(self, samples: Samples) -> pd.DataFrame:
        """Return the columns for these values, given what is known of their ``samples``. Doubt does not stop it."""
        with threadpool_limits(1, user_api="blas"):
            return self._find(samples, *self._setting(samples))[0].reindex(self.adata.obs_names)

    def _check(self) -> None:
        if self.n_sv is not None:
            check_count("n_sv", self.n_sv, 0)
        if self.tied is not None:
            check_choice("tied", self.tied, ("remove", "keep"))
        if not check_inference(self.inference) and (self._informed or self.tied):
            raise ValueError("sva as published takes no batch=, controls= or tied=. Use inference='calibrated'.")
        if self.key_added in as_list(self.covariates) + as_list(self.batch):
            raise ValueError(
                f"key_added={self.key_added!r} is among the covariates or batches and would be overwritten."
            )

    def _tell(self, found: Surrogates, overlap: float, crude: int, left: int) -> None:
        """Raise if the variables are in doubt, and otherwise log what was done."""
        contrast = self.params["contrast"]
        loss = (
            f"The surrogate variables explain {overlap:.0%} of the tested variable ({contrast}), and adjusting for "
            f"them leaves {left:,} of {crude:,} associated probes."
        )
        if found.in_doubt:
            raise ValueError(
                f"{loss} The data cannot tell whether they are a confounder or that variable's own biology. If they "
                "are biology, as a tumour's subtype is, pass tied='keep' to adjust only for the unrelated ones. If "
                "they are a batch or another confounder, pass tied='remove' to adjust for all. Or say what is "
                "technical, with batch= or controls=."
            )
        logger.info("sva: %d surrogate variables for %s.", found.variables.shape[1], contrast)
        if found.method == UNRELATED and self.tied is None:
            logger.warning(
                "Not adjusting for the hidden variation that is tied to the tested variable (%s): that would remove "
                "most hits, and the batches or control probes do not account for it. If it is a confounder all the "
                "same, pass tied='remove'.",
                contrast,
            )
        if loses_most(crude, left):
            can_keep = self.inference == "calibrated" and self.tied is None and not self._informed
            remedy = "; then pass tied='keep'" * can_keep
            logger.warning("%s That is right for a batch, but not if they are its own biology%s.", loss, remedy)

    def compute(self) -> Result:
        self._check()
        samples = Samples(self.data, self.adata)
        design, probes = self._setting(samples)
        with threadpool_limits(1, user_api="blas"):
            table, found = self._find(samples, design, probes)
            columns = np.ascontiguousarray(table)
            columns = columns if design.pools is None else run_means(columns, design.pools.bounds)
            overlap, crude, left = consequences(design.model, probes, columns)
        self._tell(found, overlap, crude, left)
        self.params |= {"method": found.method, "batch": as_list(self.batch)}
        details = {"n_sv": found.variables.shape[1], "overlap": overlap, "crude_hits": crude, "adjusted_hits": left}
        return Result(covariates=table.reindex(self.adata.obs_names), details=details)


def refresh_surrogates(study: AnnData, source: Samples, covariates: Names, n_jobs: int | None) -> None:
    """Estimate again those of ``covariates`` that :class:`Sva` wrote to ``source``, for the ``obs`` of its stand-in."""
    for key in result_keys(source.adata):
        params = source.adata.uns[key]["params"]
        if params["tool"] == "sva" and key in as_list(covariates):
            for name in as_list(params["covariates"]) + as_list(params.get("batch")):
                if name not in study.obs and name not in study.obsm and not name.startswith("~"):
                    study.obsm[name] = source.table(name)
            again = Sva.again(source.adata, params, comparison=level_of(params["comparison"]), n_jobs=n_jobs)
            study.obsm[key] = again.columns(Samples(study, study))


@tool(
    "other",
    "surrogate variable analysis (Leek and Storey 2008, doi:10.1073/pnas.0808709105)",
    settings=["n_sv", "tied"],
)
def sva(
    data: Data,
    variable: Names,
    *,
    covariates: Names = (),
    subject: str | None = None,
    comparison: Level | None = None,
    inference: Inference = "calibrated",
    batch: Names = (),
    controls: str | Sequence[str] | None = None,
    tied: Tied | None = None,
    n_sv: int | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    key_added: str = "sva",
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Estimate surrogate variables from the M-values (Leek and Storey 2008).

    Adjust for them with ``covariates=["sva", ...]``, in an analysis of the same variable, covariates and subjects. A
    missing value counts as its probe's mean.

    A hidden factor that is correlated with ``variable`` may be a batch, or the variable's own biology. If adjusting
    would remove most of the hits and nothing tells which it is, this raises a ValueError. Give ``batch`` or
    ``controls``, or decide with ``tied``.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column, list of them or formula that will be tested.
    covariates
        The ``obs`` columns, ``obsm`` keys or formulas that will be adjusted for as well.
    subject
        The ``obs`` column that marks paired or repeated samples. The variables then describe differences within
        subjects, between them or both, whichever the tools compare.
    comparison
        ``"within"`` uses only differences within subjects, as a paired test does, and ``"between"`` compares the
        subjects' means. By default all samples are used, with standard errors clustered by subject.
    inference
        ``"calibrated"`` estimates how each surrogate variable is associated with ``variable`` by robust regression, or
        takes principal components if ``variable`` has no detectable effect on the data as a whole. ``"published"``
        reweights the probes as the sva package does, which leaves in part of a batch that is correlated with
        ``variable``. It never raises the error above, and takes no ``batch``, ``controls`` or ``tied``.
    batch
        ``obs`` columns or ``obsm`` keys that are technical, such as the plate or components of the array's control
        probes. They become part of the result, so they need not be covariates. An ``obs`` column of integers that
        several samples share is taken as a factor.
    controls
        Probes that ``variable`` does not affect, as ids or a boolean column of ``var``. Their principal components
        become part of the result.
    tied
        What to do with the hidden variation that is correlated with ``variable``: ``"remove"`` it as a batch, or
        ``"keep"`` it as biology and adjust only for the rest. By default it is removed, except in the doubtful case
        above. There it is kept if ``batch`` or ``controls`` say what is technical.
    n_sv
        The number of hidden variables; by default as many as stand out from the noise, which can be none.
    layer
        The layer to use instead of ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    key_added
        Where to store the result.
    rng
        The seed of the permutations that test whether ``variable`` has such an effect.
    n_jobs
        The number of threads; by default ``settings.n_jobs``, or all cores. The result does not depend on it.
    copy
        Return a changed copy, and leave ``data`` as it is.

    Returns
    -------
    A copy if ``copy=True``, otherwise None. Writes ``obsm[key_added]`` (``batch1``, ..., ``control1``, ..., ``sv1``,
    ...; NaN for samples that the design drops), and ``uns[key_added]``: ``params``; ``n_sv``; ``overlap``, the fraction
    of the variance of ``variable`` that the columns explain; and ``crude_hits`` and ``adjusted_hits``, by F tests of up
    to 20,000 probes at a false discovery rate of 5%.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 600, n_regions=3, effect=3, large_region=False)
    >>> adata.X[:20, ::2] **= 1.5  # an unrecorded batch
    >>> dk.pp.sva(adata, "group")
    >>> adata.obsm["sva"].columns.tolist()
    ['sv1']
    >>> dk.tl.ewas(adata, "group", covariates=["sva"])
    """
    return Sva(**locals()).run()
