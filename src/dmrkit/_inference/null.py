"""What permuted genomes show, and the p-values and error rates that follow (docs/formulas.md, section 6)."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Self

import numpy as np

from dmrkit._core.tables import PValues
from dmrkit._inference import tails
from dmrkit._kernels.histogram import count_statistics
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._tuning import engine as tuning

type TailFit = Literal["nominal", "free", "none"]
"""Beyond the permutations: a fit that stays above the normal tail, for a statistic that is a z; any fit; or none."""

TIE = 1 - 1e-5
"""A permuted statistic of at least this share of the observed one counts as reaching it."""
# The histogram of permuted statistics. Those beyond its ends are counted in the first and last bins.
_BIN_WIDTH = 0.005
_LOWEST = -5.0
_HIGHEST = 20.0


@cache
def _bin_edges(n_terms: int) -> Floats:
    """Return the bins' lower edges. The root of a chi-squared is centred near the root of its degrees of freedom."""
    return np.arange(_LOWEST, _HIGHEST + np.sqrt(n_terms), _BIN_WIDTH)


class Resolution(NamedTuple):
    """How small a p-value the permutations of a design can show."""

    n_repeats: int
    """r: the arrangements that tie with the observed one, itself included. They are counted, not tested."""
    share_drawn: float
    """E: 1 if no arrangement is left to draw, and otherwise the share of the random draws that were duplicates."""


class _Exceedances(NamedTuple):
    """C(z): how many permuted statistics reach z, at the lower edge of each bin that has any."""

    z: Floats
    counts: Floats

    def at(self, z: Floats) -> Floats:
        """Return C(z), interpolated in logs between the bins.

        A bin's statistics may all tie, as many do at the limit of the check for outliers. So each bin counts whole up
        to its upper edge.
        """
        upper_edges = self.z + _BIN_WIDTH
        counts = np.exp(np.interp(z, upper_edges, np.log(self.counts)))
        counts[z > upper_edges[-1]] = 0
        return counts

    def last_reached_by(self, count: float) -> tuple[float, float]:
        """Return the largest z that so many statistics reach, or a tenth of all if those are fewer, and its C(z)."""
        count = min(count, self.counts[0] / tuning.TAIL_AT_MOST_ONE_IN)
        last = np.count_nonzero(self.counts >= count) - 1
        return self.z[last] + _BIN_WIDTH, self.counts[last]


class _FarTail(NamedTuple):
    """A normal tail Q that is widened to fit the permutations. It takes over where their counts become too few."""

    start: float
    """z_1."""
    log_p_at_start: float
    """log p(z_1)."""
    theta: float
    """One over the tail's width, and at most 1."""
    n_terms: int

    def log_decay(self, z: Floats, origin: float) -> Floats:
        """Return log(Q(theta z) / Q(theta origin)): how much rarer each z is than ``origin``."""
        log_tails = tails.log_chi2_tail((self.theta * np.r_[origin, z].clip(0)) ** 2, self.n_terms)
        return np.asarray(log_tails[1:] - log_tails[0])

    def log_p(self, z: Floats, counted_tail: Floats, *, nominal: bool) -> Floats:
        """Return log p(z) beyond the start: the largest of three estimates, and at most p(z_1)."""
        widened = self.log_p_at_start + self.log_decay(z, self.start)

        # A fit must not claim less than the permutations have shown.
        with np.errstate(divide="ignore"):
            floor = np.log(counted_tail)
        if nominal:
            # Nor less than normal data would give. A few samples cut the permutations' tail short.
            floor = np.maximum(floor, tails.log_chi2_tail(z.clip(0) ** 2, self.n_terms))
        return np.maximum(widened, np.minimum(floor, self.log_p_at_start))


@dataclass
class Null:
    """The statistics of permuted genomes, on the scale of |z|."""

    best: Floats
    """The largest statistic of each permutation."""
    counts: Floats
    """The histogram of the statistics of all permutations."""
    resolution: Resolution
    n_terms: int
    """A statistic's square is about chi-squared on this many degrees of freedom."""
    n_small: Floats
    """How many single tests have a nominal p-value above a half, each by its weight: as observed, and then permuted."""

    @classmethod
    def empty(cls, n_perms: int, resolution: Resolution, n_terms: int = 1) -> Self:
        """Return a null distribution to which no statistic has been added yet."""
        counts = np.zeros(len(_bin_edges(n_terms)))
        return cls(np.full(n_perms, -np.inf), counts, resolution, n_terms, n_small=np.zeros(1 + n_perms))

    @property
    def null_shares(self) -> Floats:
        """pi_b: Storey's estimate of the share of true nulls in each draw, or 1 if no single tests have been counted.

        Real effects seldom have a small z, so the small ones are the true nulls' (Storey et al. 2004,
        doi:10.1111/j.1467-9868.2004.00439.x).
        """
        by_chance = self.n_small[1:].sum() / max(len(self.best), 1)
        return np.minimum((self.n_small + 1) / max(by_chance, 1), 1.0)

    def add(
        self, statistics: Floats, perms: Ints, linked: Bools | None = None, least: float = -np.inf, reach: int = 1
    ) -> None:
        """Count the statistics from ``least`` up, whose columns belong to the permutations ``perms``.

        Rows that are ``linked`` to the next show the same region, so only their peaks count, within ``reach`` rows.
        """
        joins_previous = np.zeros(len(statistics) + 1, bool) if linked is None else np.r_[False, linked, False]
        edges = _bin_edges(self.n_terms)
        count_statistics(statistics, perms, joins_previous, reach, least, edges, self.best, self.counts)

    def add_weighted(self, statistics: Floats, weights: Floats) -> None:
        """Count rows of statistics, each by its weight. That gives p-values, but no family-wise rate."""
        bins = ((statistics - _LOWEST) / _BIN_WIDTH).astype(np.int64).clip(0, len(self.counts) - 1)
        self.counts += np.bincount(bins.ravel(), weights.repeat(statistics.shape[1]), len(self.counts))

    def merge(self, other: Self) -> None:
        """Take in another part of the genome; the order of the parts makes no difference."""
        np.maximum(self.best, other.best, out=self.best)
        self.counts += other.counts
        self.n_small += other.n_small

    def quantile(self, share: float) -> float:
        """Return the statistic that this share of all of them stays below, as the middle of its bin."""
        cumulative = self.counts.cumsum()
        bin_number = np.searchsorted(cumulative, share * cumulative[-1])
        return float(_bin_edges(self.n_terms)[bin_number] + _BIN_WIDTH / 2)

    def p_values(
        self,
        observed: Floats,
        correction: tails.Correction,
        n_places: int | None = None,
        *,
        tail_fit: TailFit = "nominal",
    ) -> PValues:
        """Return the p-values, ``fdr`` and ``fwer`` of section 6 for statistics that are NaN where there is no test.

        If a search chose the statistics, ``n_places`` is the number of places at which it looked.
        """
        tested = ~np.isnan(observed)
        z = observed[tested]
        n_repeats = self.resolution.n_repeats  # r

        # N = B m. A search reports a statistic at only some of its m places, so fewer than N may have been counted.
        n_counted = max(round(self.counts.sum()), 1)
        n_chances = max(len(self.best) * (n_places or len(z)), n_counted)

        # p(z) = (C(z) + r) / (N + r): the share of all chances, the observed one included, that reach z.
        exceedances = self._exceedances()
        n_reaching = exceedances.at(z)
        log_tail = np.log((n_reaching + n_repeats) / (n_chances + n_repeats))

        # Beyond z_1 the counts are too few, and the far tail takes over.
        tail = self._fit_tail(exceedances, n_chances)
        in_tail = (z > tail.start) & (tail_fit != "none")
        n_strays = min(tuning.STRAYS_PER_PERMUTATION * len(self.best), tuning.MOST_STRAYS)
        counted_tail = (n_reaching[in_tail] - n_strays).clip(0) / n_chances
        log_tail[in_tail] = tail.log_p(z[in_tail], counted_tail, nominal=tail_fit == "nominal")

        # The p-value of what a search found is its share of what the search finds by chance. For single tests, that
        # is the same share.
        log_p = np.minimum(log_tail + np.log((n_chances + n_repeats) / (n_counted + n_repeats)), 0.0)

        n_perms = max(len(self.best), 1)  # B
        chances_per_perm = n_chances / n_perms  # m
        fdr = np.exp(np.maximum(self._log_fdr(log_tail, chances_per_perm), log_p))
        fwer = self._fwer(z, tail, in_tail, expected_hits=np.exp(log_tail) * chances_per_perm)

        extrapolated = np.zeros(len(observed), bool)
        extrapolated[tested] = in_tail & (n_reaching < tuning.TAIL_START_COUNT)
        return PValues(
            log_p=_with_untested(log_p, tested),
            fwer=_with_untested(fwer, tested),
            fdr=_with_untested(fdr, tested),
            correction=correction,
            n_tests=max(round(n_counted / n_perms), len(z)),
            extrapolated=extrapolated,
            null_share=float(self.null_shares[0]),
        )

    def _exceedances(self) -> _Exceedances:
        """Return C(z), by summing the histogram from the top."""
        filled = np.flatnonzero(self.counts)
        if not len(filled):
            # Where the permutations found nothing, one statistic of zero stands in.
            return _Exceedances(np.zeros(1), np.ones(1))
        return _Exceedances(_bin_edges(self.n_terms)[filled], self.counts[filled][::-1].cumsum()[::-1])

    def _fit_tail(self, exceedances: _Exceedances, n_chances: int) -> _FarTail:
        """Return the far tail: z_1, p(z_1) and theta."""
        n_repeats = self.resolution.n_repeats
        start_count = max(tuning.TAIL_START_COUNT, tuning.TAIL_START_PER_PERMUTATION * len(self.best))
        z_1, reaching_z_1 = exceedances.last_reached_by(start_count)
        log_p_at_start = min(np.log((reaching_z_1 + n_repeats) / (n_chances + n_repeats)), 0.0)

        # The width is measured further in, where the count is surer: theta = min(Q^-1(C(z_2) / N) / (0.985 z_2), 1).
        # The share is kept to a half, at which the normal quantile is still well above zero.
        z_2, reaching_z_2 = exceedances.last_reached_by(tuning.TAIL_WIDTH_COUNT_FACTOR * start_count)
        normal_z_2 = np.sqrt(tails.chi2_critical(min(reaching_z_2 / n_chances, 0.5), self.n_terms))
        theta = normal_z_2 / max(tuning.TAIL_WIDTH_TOLERANCE * z_2, normal_z_2)
        return _FarTail(z_1, log_p_at_start, theta, self.n_terms)

    def _log_fdr(self, log_tail: Floats, chances_per_perm: float) -> Floats:
        """Return the log of Benjamini and Hochberg's FDR, for m (pi_0 + 3 E r / B) tests."""
        n_repeats, share_drawn = self.resolution
        # A design has B / r arrangements that differ. If those are few, they do not show how much one can stand out.
        # One that does makes pi_0 small too, so this part is not discounted by it.
        unseen_share = tuning.UNSEEN_ARRANGEMENTS * share_drawn * n_repeats / max(len(self.best), 1)
        return tails.log_fdr(log_tail, chances_per_perm * (self.null_shares[0] + unseen_share))

    def _fwer(self, z: Floats, tail: _FarTail, in_tail: Bools, expected_hits: Floats) -> Floats:
        """Return the family-wise error rate by max-T. ``expected_hits`` is m p: how many reach z by chance."""
        n_repeats, share_drawn = self.resolution
        n_perms = len(self.best)

        # Only true nulls can be false hits, so each draw's statistics are weighted by one over its share of those. The
        # permutations get that gain too, since correlated probes can make a share look small by chance.
        gains = np.sqrt(-2 * np.log(self.null_shares))
        z = np.copysign(np.hypot(z, gains[0]), z)
        best = np.copysign(np.hypot(self.best, gains[1:]), self.best)

        # (M + r) / (B + r), where M permutations have a statistic that reaches z.
        z_less_rounding = z - (1 - TIE) * np.abs(z)
        n_perms_reaching = n_perms - np.searchsorted(np.sort(best), z_less_rounding)
        fwer = (n_perms_reaching + n_repeats) / (n_perms + n_repeats)

        # Beyond the best of all perms, the rate falls as the tail does, and is no more than Bonferroni's m p. It
        # falls by no more than the factor E, so not at all if the design's arrangements have all been drawn.
        unreached = in_tail & (n_perms_reaching == 0)
        decay = np.exp(tail.log_decay(z[unreached], origin=best.max(initial=0)))
        decay = np.minimum(decay, expected_hits[unreached] / fwer[unreached])
        fwer[unreached] *= decay.clip(share_drawn, 1)
        return fwer


def _with_untested(values: Floats, tested: Bools) -> Floats:
    """Return the values of the tests that were made in their places, with NaN for the others."""
    column = np.full(len(tested), np.nan)
    column[tested] = values
    return column
