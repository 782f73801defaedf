"""The one source of permutations, and the summary of a null distribution that they give."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from dmrkit._inference.strata import Strata
from dmrkit._kernels.basis import Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._kernels.permuted import tally
from dmrkit._kernels.runs import row_classes, run_ids, run_means

# Each batch has a seed of its own, so its width is part of what `rng` means.
_BATCH = 128
_BIN_WIDTH = 0.005
_N_BINS = 4000
TIE = 1 - 1e-7
"""A permuted statistic of at least this share of the observed one counts as reaching it."""


def count_arrangements(labels: Ints) -> int:
    """Return the number of distinct orders of a vector."""
    count, placed = 1, 0
    for size in np.unique(labels, return_counts=True)[1].tolist():
        placed += size
        count *= math.comb(placed, size)
    return count


def identity(n_samples: int) -> Ints:
    """Return a batch that holds only the observed order."""
    return np.arange(n_samples)[:, None].copy()


def inverse_of(orders: Ints) -> Ints:
    """Return samples x arrangements of the place that each sample's residual goes to."""
    places = np.empty_like(orders)
    np.put_along_axis(places, orders, np.arange(len(orders))[:, None], axis=0)
    return places


def mirror_within(model: Model) -> Ints | None:
    """Return the order that reverses one tested term within every subject of a balanced design, if there is one.

    Reversing keeps the size of each subject's own response. Other permutations scramble it, as if a subject's samples
    were all independent.
    """
    if not len(model.subjects) or model.n_tested > 1 or np.diff(model.subjects).max() <= 2:
        return None
    x, subject, starts = model.columns[-1], run_ids(model.subjects), model.subjects[:-1]
    x = x - run_means(x, model.subjects)[subject]
    ascending, mirror = np.lexsort((x, subject)), np.empty(len(x), np.int64)
    mirror[ascending] = ascending[(starts + model.subjects[1:] - 1)[subject] - np.arange(len(x))]
    return mirror if (np.add.reduceat(x * (x[mirror] + 0.8 * x), starts) < 0).all() else None


@dataclass(frozen=True)
class Permutations:
    """Orders of the samples, within subjects if the model has them: all distinct ones if they are few, else random.

    The observed arrangement is always among them, so a p-value is the share of them that reach the observed statistic.
    Applied to the residuals of the reduced model, this is the scheme of Freedman and Lane.
    """

    model: Model
    n_perms: int
    seed: int
    mirror: Ints | None = None
    """If given, each subject's samples are either left alone or put in this order."""
    strata: Strata | None = None
    """If given, random orders of independent samples keep to these."""

    @cached_property
    def _blocks(self) -> list[slice]:
        bounds = self.model.subjects.tolist() or [0, self.model.columns.shape[1]]
        return [slice(first, last) for first, last in pairwise(bounds)]

    @cached_property
    def _block(self) -> Ints:
        return np.repeat(np.arange(len(self._blocks)), [part.stop - part.start for part in self._blocks])

    @cached_property
    def _classes(self) -> Ints:
        """Samples of one class can be swapped without changing any statistic."""
        return row_classes(np.vstack([self._block, self.model.columns, self.model.root_weights]))

    @cached_property
    def _n_distinct(self) -> int:
        if self.mirror is not None:
            return 2 ** len(self._blocks)
        return math.prod(count_arrangements(self._classes[part]) for part in self._blocks)

    @property
    def complete(self) -> bool:
        """Whether every distinct arrangement is visited once."""
        return self._n_distinct <= self.n_perms + 1

    def __len__(self) -> int:
        """Return the number of arrangements, the observed one included."""
        return min(self._n_distinct, self.n_perms + 1)

    def __iter__(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield the numbers of a batch of arrangements, and their orders as samples x arrangements."""
        n = len(self._block)
        for first in range(0, len(self), _BATCH):
            runs = np.arange(first, min(first + _BATCH, len(self)))
            noise = self._noise(runs)
            if self.mirror is not None:
                chosen = (runs[:, None] >> self._block) & 1 if self.complete else noise[:, self._block] < 0.5
                orders = np.where(chosen * runs[:, None], self.mirror, np.arange(n))
            elif self.complete:
                orders = np.empty((len(runs), n), np.int64)
                orders[:, np.argsort(self._classes, kind="stable")] = np.argsort(self._unrank(runs) + noise, axis=1)
            else:
                orders = np.argsort(self._block + noise, axis=1) if self.strata is None else self.strata.orders(noise)
                orders[runs == 0] = np.arange(n)
            yield runs, np.ascontiguousarray(orders.T)

    def _noise(self, runs: Ints) -> Floats:
        return np.random.default_rng([self.seed, runs[0]]).random((len(runs), len(self._block)))

    def permuted_term(self, term: Floats, sds: Floats, runs: Ints, orders: Ints) -> tuple[Floats, Floats]:
        """Return samples x runs of a tested term's residual in a batch of orders, and of the SDs that go with it.

        Orders within strata cannot move the strata's means, which are all there is of an interaction of two factors.
        Those are permuted among all samples.
        """
        places = inverse_of(orders)
        if self.strata is None or self.complete:
            return term[places], sds[places]
        means, freely = self.strata.means(term), inverse_of(self.strata.merged().orders(self._noise(runs)).T)
        freely[:, runs == 0] = places[:, runs == 0]
        within, between = (term - means)[places], means[freely]
        share = between**2 / (within**2 + between**2).clip(1e-300)
        return within + between, sds[places] + share * (sds[freely] - sds[places])

    def _unrank(self, runs: Ints) -> Ints:
        """Return arrangements x samples of class labels, counting through each subject in lexical order."""
        labels = np.empty((len(runs), len(self._classes)), np.int64)
        every = np.arange(len(runs))
        for part in self._blocks:
            classes, sizes = np.unique(self._classes[part], return_counts=True)
            total = np.full(len(runs), count_arrangements(self._classes[part]))
            runs, rank = np.divmod(runs, total)
            left = np.tile(sizes, (len(runs), 1))
            for sample in range(part.start, part.stop):
                starting_with = total[:, None] * left // (part.stop - sample)
                ends = starting_with.cumsum(axis=1)
                chosen = (ends <= rank[:, None]).sum(axis=1)
                total = starting_with[every, chosen]
                rank -= ends[every, chosen] - total
                left[every, chosen] -= 1
                labels[:, sample] = classes[chosen]
        return labels

    @cached_property
    def repeats(self) -> Bools:
        """Which arrangements tie with the observed one whatever the data, as its mirror image does."""
        columns = self.model.columns[-self.model.n_tested :]
        if not len(self.model.subjects) and count_arrangements(row_classes(columns)) > 10**6 * len(self):
            return np.arange(len(self)) == 0
        tested = complete_basis(self.model).q[-self.model.n_tested :]
        perfect = np.sqrt(np.arange(1, len(tested) + 1)) @ tested
        permuted = (self.permuted_term(perfect, self.model.relative_sds, *batch)[0] for batch in self)
        return np.concatenate([((tested @ x) ** 2).sum(axis=0) >= TIE * (x**2).sum(axis=0) for x in permuted])

    @property
    def smallest_p(self) -> float:
        """The share of those among all."""
        return float(self.repeats.mean())


@dataclass
class Null:
    """Statistics of permuted genomes: the best of each run, and counts of all of them in narrow bins."""

    best: Floats
    histogram: Ints
    """A row for the other arrangements, and one for those that repeat the observed one."""
    repeats: Bools

    @classmethod
    def empty(cls, permutations: Permutations) -> Self:
        """Return a summary of nothing yet."""
        return cls(np.zeros(len(permutations)), np.zeros((2, _N_BINS), np.int64), permutations.repeats)

    def add(self, statistics: Floats, runs: Ints) -> None:
        """Count statistics on the scale of |z|, whose columns belong to ``runs``."""
        tally(statistics, runs, self.repeats, _BIN_WIDTH, self.best, self.histogram)

    def merge(self, other: Self) -> None:
        """Take in another part of the genome; the order of the parts makes no difference."""
        np.maximum(self.best, other.best, out=self.best)
        self.histogram += other.histogram

    def familywise(self, observed: Floats) -> Floats:
        """Return the share of runs whose best statistic reaches each observed one."""
        reaching = len(self.best) - np.searchsorted(np.sort(self.best), observed * TIE)
        return np.maximum(reaching, 1) / len(self.best)

    def quantile(self, share: float) -> float:
        """Return the statistic that this share of all of them stays below."""
        below = self.histogram.sum(axis=0).cumsum()
        return float(np.searchsorted(below, share * below[-1]) + 0.5) * _BIN_WIDTH

    def pooled(self, observed: Floats, n_tests: int) -> tuple[Floats, Floats]:
        """Return the share of all tests that reach each observed statistic: in all runs, and in the other ones.

        The other runs count one statistic more than they have, as often as each arrangement recurs. So a lone
        one beyond a few of them is no discovery.
        """
        bins = np.minimum(observed * TIE / _BIN_WIDTH, _N_BINS - 1).astype(np.int64)
        others, repeated = self.histogram[:, ::-1].cumsum(axis=1)[:, ::-1][:, bins]
        pooled = np.minimum(np.maximum(others + repeated, 1) / (len(self.best) * n_tests), 1.0)
        n_others, one = np.count_nonzero(~self.repeats), np.count_nonzero(self.repeats)
        return np.where(observed > 0, pooled, 1.0), (others + one) / (n_others * n_tests) if n_others else pooled
