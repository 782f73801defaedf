"""The engine: a study's draws, laid out for the kernels, and what the genome has shown of its variances."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dmrkit._inference.linear import Prior
from dmrkit._inference.null import Null, Resolution
from dmrkit._inference.permutations import permuted_terms, subject_levels
from dmrkit._inference.variance_ratios import VariancePenalty
from dmrkit._kernels import permuted
from dmrkit._kernels.basis import DF, Basis, Model, complete_basis
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.linear import shows_each_variance
from dmrkit._kernels.permuted import DrawBatch
from dmrkit._kernels.runs import bounds_from_sizes, run_ids
from dmrkit._tuning import engine as tuning

# A batch has this many vectors t_b, so that its products with a chunk of scores stay in the processor's cache.
_BATCH_VECTORS = 128
_ROUNDING = 1e-9


class Layout(NamedTuple):
    """The order in which the kernels take the samples: each subject's first sample, then each one's second, and so on.

    The largest subjects come first, so a subject has the same place in every layer that it reaches, and sums over
    subjects are sums of whole layers. Independent samples are one layer, in their own order.
    """

    order: Ints
    layers: Ints
    """Where each layer starts, and where the last one ends."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the layout of a model's samples."""
        n_samples = model.columns.shape[1]
        bounds = model.subjects if len(model.subjects) else np.arange(n_samples + 1)
        subject = run_ids(bounds)
        subject_size = np.diff(bounds)[subject]
        layer = np.arange(n_samples) - bounds[subject]
        return cls(order=np.lexsort((-subject_size, layer)), layers=bounds_from_sizes(np.bincount(layer)))

    @property
    def n_subjects(self) -> int:
        """The number of subjects, or of independent samples."""
        return int(self.layers[1])

    def subject_sums[T: np.floating](self, rows: NDArray[T]) -> NDArray[T]:
        """Turn rows x samples, in this order, into rows x subjects."""
        sums = rows[:, : self.n_subjects].copy()
        for first, last in pairwise(self.layers[1:]):
            sums[:, : last - first] += rows[:, first:last]
        return sums


@dataclass(frozen=True)
class Engine:
    """What tests any score by permuting the design, at the cost of one matrix product whatever the covariates."""

    model: Model
    """The design, with the sample weights of section 1 of docs/formulas.md."""
    prior: Prior
    """The variance prior that all scores share (section 2)."""
    layout: Layout
    batches: list[DrawBatch]
    """The draws t_b (section 3). The first batch is the observed design alone."""
    resolution: Resolution
    penalty: VariancePenalty
    """What the observed design is charged for unequal variances (section 4)."""
    normal_scores: Floats | None = None
    """In a calibrated joint test, what each direction's z are turned into. See :mod:`.directions`."""

    @classmethod
    def plain(cls, model: Model, n_perms: int, seed: int) -> Self:
        """Return the engine that has only the draws of section 3: it takes variances for equal, and moderates none."""
        terms, share_drawn = permuted_terms(model, n_perms, seed)
        layout = Layout.of(model)

        # r draws span the same space as the observed one, as the mirror image of two equal groups does. They tie with
        # it whatever the data, so they are counted and not tested.
        overlap = np.sum((terms @ terms[0].T) ** 2, axis=(1, 2))
        is_repeat = overlap > model.n_tested - _ROUNDING
        resolution = Resolution(int(is_repeat.sum()), share_drawn)

        permutations = np.flatnonzero(~is_repeat)
        batch_size = max(_BATCH_VECTORS // model.n_tested, 1)
        batches = [_batch(terms[:1], layout)]
        for first in range(0, len(permutations), batch_size):
            batches.append(_batch(terms[permutations[first : first + batch_size]], layout))
        return cls(model, Prior.flat(1), layout, batches, resolution, VariancePenalty.none())

    @cached_property
    def basis(self) -> Basis:
        """The model's orthonormal basis on all samples."""
        return complete_basis(self.model)

    @property
    def df(self) -> int:
        """The residual degrees of freedom of a score that has no missing value."""
        return int(self.basis.counts[DF])

    @cached_property
    def rests_on_one_sample(self) -> bool:
        """Whether a tested term rests on a sample that has no residual, as a patient beside controls has none."""
        return not shows_each_variance(self.model)

    @property
    def n_perms(self) -> int:
        """B: the number of permutations."""
        return sum(len(batch.terms) for batch in self.batches[1:])

    @cached_property
    def sample_df(self) -> Floats:
        """Each sample's share of the degrees of freedom, in the layout's order: one minus its leverage in Z."""
        remaining = 1 - (self.basis.q[: -self.model.n_tested] ** 2).sum(axis=0)
        if self.model.correlation == 1:
            # The subjects' own intercepts are not in the basis.
            remaining -= subject_levels(self.model) ** 2
        return np.asarray(remaining[self.layout.order])

    @property
    def effective_size(self) -> Floats:
        """Draws x directions of nu_b: about how many samples or subjects each rests on (section 4)."""
        return np.concatenate([batch.effective_size for batch in self.batches]).reshape(-1, self.model.n_tested)

    @property
    def concentration(self) -> Floats:
        """Draws x directions of kappa_b = sum t^4 - 1 / (2n): the fewer samples they rest on, the more (section 4)."""
        if_even = 1 / self.layout.n_subjects
        return np.asarray(1 / self.effective_size - tuning.EVEN_CONCENTRATION_SHARE * if_even)

    def replication(self, batch: DrawBatch) -> Floats:
        """Return draws x directions of tau_b: the share of each that leaves residuals, and so shows its variance."""
        leverage = batch.leverage.T.astype(float)

        # A draw takes up this share of the freedom that the covariates have left to each sample or subject.
        taken_up = self.layout.subject_sums(leverage / self.sample_df.clip(tuning.LEAST_RESIDUAL_SHARE))
        replicated = 1 - np.vecdot(self.layout.subject_sums(leverage), taken_up)
        return np.asarray(replicated.clip(tuning.LEAST_RESIDUAL_SHARE)).reshape(-1, self.model.n_tested)

    def empty_null(self, n_terms: int = 1) -> Null:
        """Return a null distribution for these permutations, to which no statistic has been added yet."""
        return Null.empty(self.n_perms, self.resolution, n_terms)


def _batch(terms: Floats, layout: Layout) -> DrawBatch:
    """Return draws x directions x samples of t_b as the kernels take them, with what depends on the draws alone."""
    n_draws, n_tested, n_samples = terms.shape
    in_order = np.take(terms, layout.order, axis=2)
    rounded = (np.rint(in_order * permuted.STEPS) / permuted.STEPS).astype(np.float32)

    # t^2 is a sample's leverage along a direction, and a subject has the sum of its samples'.
    leverage = np.square(rounded).reshape(n_draws * n_tested, n_samples)
    subject_leverage = layout.subject_sums(leverage)

    # A residual loses its leverage along all the directions of its draw.
    residual_share = 1 - subject_leverage.reshape(n_draws, n_tested, -1).sum(axis=1)
    hc2_factors = 1 / residual_share.clip(tuning.LEAST_RESIDUAL_SHARE)

    return DrawBatch(
        terms=rounded,
        leverage=np.ascontiguousarray(leverage.T),
        layers=layout.layers,
        hc2_factors=hc2_factors.repeat(n_tested, axis=0),
        effective_size=1 / np.sum(subject_leverage.astype(float) ** 2, axis=1),
        genome_ratio=np.ones(n_draws * n_tested),
    )
