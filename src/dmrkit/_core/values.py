"""The data matrix, read a chunk of probes at a time and never changed."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse, special

from dmrkit._core.codes import CODES, codes_among, keep_as_is
from dmrkit._core.container import metadata, taken_as_is
from dmrkit._core.counts import Reads, ScaledResiduals, are_proportions_of, is_saturated
from dmrkit._core.history import entry_by_sample
from dmrkit._core.matrices import ReadAhead, dense, is_sparse, take
from dmrkit._core.params import Scale
from dmrkit._core.sampling import sample_probes
from dmrkit._kernels import values as kernels
from dmrkit._kernels.basis import Model
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.linear import testable
from dmrkit._kernels.runs import run_means
from dmrkit._tuning import counts as tuning
from dmrkit._utils.checks import check_choice
from dmrkit._utils.text import listing

_FIRST_PROBES = 64
_VALUES_AT_ONCE = 2**21
DEFAULT_DETECTION_P = 0.01


def explain_non_betas(values: NDArray[np.floating], where: str) -> str:
    """Name the likely cause of values outside [0, 1], and the fix."""
    low, high = np.nanmin(values), np.nanmax(values)
    if np.isinf([low, high]).any():
        return f"There are infinite values in {where}. Set them to NaN, or clip betas before taking M-values."
    if np.isin(values[(values < 0) | (values > 1)], (-1, 9, *CODES)).all():
        cause = f"If {low if low < 0 else high:g} is a code for a missing value, replace it by NaN or an empty cell."
    elif low > -0.2 and high < 1.2:
        cause = "If batch correction pushed them out, clip them to [0, 1]."
    elif low >= 0 and high <= 100:
        cause = "If they are percentages, divide them by 100; for expression data, pass scale='linear'."
    else:
        cause = "If they are M-values, pass scale='m'; for expression data, scale='linear'."
    return f"Beta values lie in [0, 1], but there are values from {low:.4g} to {high:.4g} in {where}. {cause}"


def is_methylation(adata: AnnData) -> bool:
    """Say whether ``X`` holds betas or M-values, as far as is recorded."""
    return bool(metadata(adata).get("scale") != "linear")


def detection_limits(adata: AnnData) -> Floats:
    """Return each sample's detection p-value above which a value is missing: its reader's, or the last filter's."""
    if "detection_p" not in adata.layers:
        return np.full(adata.n_obs, DEFAULT_DETECTION_P)
    of_study = metadata(adata).get("max_detection_p")
    limits = entry_by_sample(adata, "max_detection_p").astype(float)
    # Only read_idats counts beads, and the default is too strict for its p-values.
    if of_study is None and limits.isna().all() and "n_beads" in adata.layers:
        raise ValueError(
            "This study was read from IDAT files, but has lost its detection threshold, as when anndata.concat drops "
            "uns. Set one for all samples, as with dmrkit.pp.filter_probes(adata, max_detection_p=0.05)."
        )
    return limits.fillna(DEFAULT_DETECTION_P if of_study is None else of_study).to_numpy(float)


def failed(detection_p: Floats, limits: Floats | float) -> Bools:
    """Say which values failed. One that is stored at its limit passes, in single precision too."""
    return detection_p > np.maximum(limits, np.asarray(limits, np.float32))


class Pools(NamedTuple):
    """Runs of samples that are read as their mean M-value."""

    bounds: Ints
    mixed: Bools
    """Runs whose samples differ in the design. Their mean needs all of them, as the design's mean has all of them."""

    def average(self, values: Floats) -> Floats:
        """Turn probes x samples into probes x runs."""
        means = np.add.reduceat(values, self.bounds[:-1], axis=1) / np.diff(self.bounds)
        return np.ascontiguousarray(np.where(self.mixed, means, run_means(values.T, self.bounds).T))

    def sum_reads(self, reads: Reads) -> Reads:
        """Turn sites x samples into sites x runs."""
        depth = np.where(np.isnan(reads.proportions), 0.0, reads.depth)
        total = np.add.reduceat(depth, self.bounds[:-1], axis=1)
        methylated = np.add.reduceat(np.nan_to_num(reads.proportions) * depth, self.bounds[:-1], axis=1)
        with np.errstate(invalid="ignore"):
            return Reads(np.where(self.mixed, self.average(reads.proportions), methylated / total), total)


class Values:
    """Some samples of ``X`` or a layer, on a known scale. Methylation that failed detection is missing.

    Betas in ``X`` that come with ``layers["coverage"]`` are counts. Those are weighed given the ``model`` of the rows.
    """

    def __init__(
        self,
        adata: AnnData,
        layer: str | None,
        scale: Scale | None,
        rows: Ints,
        pools: Pools | None = None,
        model: Model | None = None,
    ) -> None:
        if layer is not None:
            check_choice("layer", layer, list(filter(None, adata.layers.keys())))
        self.matrix: Any = adata.X if layer is None else adata.layers[layer]
        if self.matrix is None or 0 in adata.shape:
            raise ValueError(f"There are no values to analyse in this object of shape {adata.shape}.")
        recorded = metadata(adata).get("scale", "beta")
        # A layer beside M-values may well hold betas, which would pass for M-values unnoticed.
        self.scale: Scale = scale or ("beta" if layer is not None and recorded == "m" else recorded)
        check_choice("scale", self.scale, ("beta", "m", "linear"))
        self.rows = rows
        self.pools = pools

        self.detection: Any = None if self.scale == "linear" else adata.layers.get("detection_p")
        self.coverage: Any = adata.layers.get("coverage") if self.scale == "beta" and layer is None else None
        self._methylated: Any = None if self.coverage is None else adata.layers.get("methylated")

        intercept_only = Model(np.ones((1, len(rows))), 0, np.ones(len(rows)), np.empty(0, np.int64), 0.0)
        self.model = model or intercept_only
        nuisance = self.model.columns[: len(self.model.columns) - self.model.n_tested]
        self.logistic = self.coverage is not None and not is_saturated(nuisance, self.model.subjects)
        """Whether counts need a logistic fit, for the covariates' effects to add as they do in M-values."""

        self._limits = detection_limits(adata)[rows]
        self._as_is = taken_as_is(adata)
        self._names = adata.var_names
        self._readers: dict[int, ReadAhead] = {}
        self.held: Ints | None = None
        """The positions in ``var`` of the matrix's columns, if it has only some."""
        self.clipped = np.zeros(adata.n_vars, np.int64)
        """How many betas of each of them, as far as they were read, lay outside [0.001, 0.999]."""

    @property
    def matrices(self) -> tuple[Any, ...]:
        """The values, and the layers that go with them or None."""
        return self.matrix, self.detection, self.coverage

    def holds(self, item: object) -> bool:
        """Say whether this is one of the study's matrices."""
        return any(item is matrix for matrix in (*self.matrices, self._methylated))

    @property
    def in_memory(self) -> bool:
        """Whether reading is cheap."""
        return isinstance(self.matrix, np.ndarray) or sparse.issparse(self.matrix)

    @cached_property
    def dispersion(self) -> float:
        """The dispersion of the beta-binomial distribution, estimated from a sample of the sites."""

        def read(columns: Ints) -> tuple[Floats, Bools]:
            # In sparse data, many sites have to be looked at to find enough.
            n_parts = len(columns) // (4 * tuning.DISPERSION_SITES) + 1
            parts = [self.reads(part) for part in np.array_split(columns, n_parts)]
            both = np.vstack([np.hstack(reads) for reads in parts])
            return both, np.concatenate([testable(self.model, reads.proportions) for reads in parts])

        sample = sample_probes(self._names, tuning.DISPERSION_SITES, read)
        if self._methylated is not None and len(columns := sample.columns):
            betas = self._observed(columns)
            counts = self._gather(self._methylated, columns), self._gather(self.coverage, columns)
            self._require_proportions(are_proportions_of(betas, *counts), columns)
        proportions, depth = np.hsplit(sample.rows, 2)
        return Reads(proportions.copy(), depth.copy()).dispersion(self.model)

    def to_betas(self, m_values: Floats) -> Floats:
        """Return clipped betas, or the values themselves on the linear scale."""
        if self.scale == "linear":
            return m_values
        return np.clip(special.expit(m_values * np.log(2)), kernels.CLIP, 1 - kernels.CLIP)

    def part(self, columns: Ints) -> tuple[Self, list[Any]]:
        """Return these values for some probes alone, and apart from them their matrices, lazy if these are."""
        held = np.unique(columns)
        part = copy(self)
        part.matrix = part.detection = part.coverage = part._methylated = None
        part._readers = {}
        if self.coverage is not None:
            part.dispersion = self.dispersion
        part.held = held
        part._names = self._names[held]
        part.clipped = np.zeros(len(held), np.int64)
        return part, [None if matrix is None else take(matrix, held) for matrix in self.matrices]

    def holding(self, matrices: list[Any]) -> Self:
        """Put a :meth:`part` and its matrices together again."""
        whole = copy(self)
        whole.matrix, whole.detection, whole.coverage = matrices
        whole.clipped = np.zeros_like(self.clipped)
        return whole

    def read(self, columns: Ints) -> Floats:
        """Return probes x samples on the stored scale, checked, and clipped if they are betas."""
        columns = self._in_matrix(columns)
        values = self._observed(columns)
        if self.scale == "beta":
            self.clipped[columns], n_invalid = kernels.clip(values)
        else:
            n_invalid = int(np.isinf(values).sum())
        if n_invalid:
            values = self._observed(columns)
            invalid = np.isinf(values) if np.isinf(values).any() else (values < 0) | (values > 1)
            raise ValueError(explain_non_betas(values, self._probes_with(invalid, columns)))
        screen = "X" not in self._as_is and self.scale != "beta" and values.size
        if screen and (codes := codes_among(values, m_values=self.scale == "m")):
            raise ValueError(
                f"There are values of {codes[0]:g} in {self._probes_with(values == codes[0], columns)}, which may be a "
                f"code for a missing value. If so, replace it: adata.X[adata.X == {codes[0]:g}] = numpy.nan. If it is "
                f"real, say so: {keep_as_is([*self._as_is, 'X'])}."
            )
        return values

    def unclipped(self, columns: Ints) -> Floats:
        """Return probes x samples as they are stored, and checked. Those that failed detection are missing."""
        self.read(columns)
        return self._observed(self._in_matrix(columns))

    def reads(self, columns: Ints) -> Reads:
        """Return the counts of some sites."""
        columns = self._in_matrix(columns)
        betas = self._observed(columns)
        depth = self._gather(self.coverage, columns)
        if (invalid := (betas < 0) | (betas > 1)).any():
            advice = "In counts, check that no site has more methylated reads than layers['coverage'] says it has."
            raise ValueError(f"{explain_non_betas(betas, self._probes_with(invalid, columns))} {advice}")
        if (invalid := ((depth < 0) | (depth != np.rint(depth))) & ~np.isnan(betas)).any():
            raise ValueError(
                f"layers['coverage'] has to count reads, but is negative, missing or not a whole number in "
                f"{self._probes_with(invalid, columns)}. If it is something else, give it another name."
            )
        self._require_proportions(are_proportions_of(betas, np.rint(betas * depth), depth), columns)
        return Reads.of(betas, depth)

    def _require_proportions(self, are_proportions: Bools, columns: Ints) -> None:
        if are_proportions.all():
            return
        raise ValueError(
            f"X is not the share of reads that are methylated in {self._probes_with(~are_proportions, columns)}, so it "
            "has been transformed, smoothed or imputed since the counts were read. To analyse the counts, restore it: "
            "adata.X = adata.layers['methylated'] / adata.layers['coverage']. To analyse these values without their "
            "depth, put them in a layer and pass layer=."
        )

    def empty_samples(self) -> Bools:
        """Say which samples have no value at all. Unless there is one, the first few probes usually show that."""
        empty = np.ones(len(self.rows), bool)
        most = max(_VALUES_AT_ONCE // len(empty), 1)
        first = 0
        while empty.any() and first < len(self._names):
            size = min(first + _FIRST_PROBES, most)
            columns = np.arange(first, min(first + size, len(self._names)))
            missing = np.isnan(self._observed(columns))
            if self.coverage is not None:
                missing |= self._gather(self.coverage, columns) == 0
            empty &= missing.all(axis=0)
            first += size
        return empty

    def _in_matrix(self, columns: Ints) -> Ints:
        return np.array(columns, np.int64) if self.held is None else np.searchsorted(self.held, columns)

    def _probes_with(self, marked: Bools, columns: Ints) -> str:
        return f"the probes {listing(self._names[columns[marked.any(axis=1)]], limit=3)}"

    def _observed(self, columns: Ints) -> Floats:
        if self.coverage is not None and is_sparse(self.matrix):
            # The depth tells a gap from a zero.
            return np.where(self._gather(self.coverage, columns) > 0, self._gather(self.matrix, columns), np.nan)
        values = self._gather(self.matrix, columns, methylation=self.scale != "linear")
        if self.detection is not None:
            values[failed(self._gather(self.detection, columns), self._limits)] = np.nan
        return values

    def _gather(self, matrix: Any, columns: Ints, *, methylation: bool = False) -> Floats:
        if not (isinstance(matrix, np.ndarray) and matrix.dtype in (np.float32, np.float64)):
            distinct, columns = np.unique(columns, return_inverse=True)
            reader = self._readers.get(id(matrix)) or self._readers.setdefault(id(matrix), ReadAhead(matrix))
            matrix = dense(reader.take(distinct), methylation=methylation)
        return kernels.gather(np.asarray(matrix), self.rows, columns)


@dataclass(frozen=True)
class Chunk:
    """Consecutive probes of a pass, as probes x samples. Nothing is read until it is asked for."""

    values: Values
    columns: Ints
    span: slice
    """Which of the pass's probes these are."""
    bounds: Ints
    """The pass's runs that lie in this chunk, counted from its first probe."""
    runs: slice
    """Which of the pass's runs those are."""

    @cached_property
    def _stored(self) -> Floats:
        return self.values.read(self.columns)

    @cached_property
    def reads(self) -> Reads | None:
        """The counts, if these are from sequencing."""
        return None if self.values.coverage is None else self.values.reads(self.columns)

    @cached_property
    def _scaled(self) -> ScaledResiduals | None:
        values = self.values
        return self.reads and ScaledResiduals.of(self.reads, values.model, values.dispersion, logistic=values.logistic)

    @property
    def unpooled(self) -> Self:
        """These probes, with no subject's samples averaged."""
        if self.values.pools is None:
            return self
        single = copy(self.values)
        single.pools = None
        return replace(self, values=single)

    def _pooled(self, values: Floats) -> Floats:
        return values if self.values.pools is None else self.values.pools.average(values)

    @cached_property
    def m_values(self) -> Floats:
        """What linear models see: M-values, or the values themselves on the linear scale."""
        if self._scaled:
            return self._pooled(self._scaled.m_values)
        return self._pooled(kernels.m_values(self._stored) if self.values.scale == "beta" else self._stored)

    @property
    def sds(self) -> Floats | None:
        """The SD that depth and level predict for each site's M-values. For arrays nothing does."""
        return self._scaled.sds if self._scaled else None

    @property
    def beta_sds(self) -> Floats | None:
        """The SD that depth and level predict for each site's betas."""
        return self._scaled.beta_sds if self._scaled else None

    @property
    def pooled_reads(self) -> Reads | None:
        """The counts of the model's samples, which may be subjects."""
        pools = self.values.pools
        return self.reads if self.reads is None or pools is None else pools.sum_reads(self.reads)

    @property
    def scores(self) -> Floats:
        """The M-values, in units in which all probes are expected to vary alike."""
        return self._pooled(self._scaled.scores) if self._scaled else self.m_values

    @property
    def sample_scores(self) -> Floats:
        """The Pearson residuals of counts, with no subject's samples averaged."""
        assert self._scaled is not None
        return self._scaled.scores

    @property
    def linear_betas(self) -> Floats:
        """What tests of betas see. Those of counts are scaled by their precision, and so give no effect size."""
        return self._pooled(self._scaled.betas) if self._scaled else self.betas

    @cached_property
    def betas(self) -> Floats:
        """Clipped betas, or the values themselves on the linear scale."""
        if self.values.scale == "beta" and self.values.pools is None:
            return self._stored
        return self.values.to_betas(self.m_values)

    @property
    def betas_if_any(self) -> Floats | None:
        """The source of ``delta_beta``, which data on the linear scale do not have."""
        return None if self.values.scale == "linear" else self.linear_betas


def read_probes(values: Values, columns: Ints) -> Chunk:
    """Return some probes as one run in a chunk of its own."""
    return Chunk(values, columns, slice(len(columns)), np.array([0, len(columns)]), slice(1))
